"""The `flowjit cache` commands."""

import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from flowjit.lowering.target import LEVEL_NAMES, NAMES, find_target, missing_features
from flowjit.runtime import settings
from flowjit.runtime.cache import eviction, store
from flowjit.runtime.cache.store import Entry
from flowjit.tools import bundle


@contextmanager
def plain_errors() -> Iterator[None]:
    """Turns the library's errors for bad input into a message and a non-zero exit status."""
    try:
        yield
    except BrokenPipeError:
        raise
    except (TypeError, ValueError, IndexError, OverflowError, RuntimeError, OSError) as error:
        raise click.ClickException(str(error)) from None


def _list_targets(entries: Iterable[Entry]) -> None:
    counts = Counter(
        x.target if eviction.is_current(x) and x.target in NAMES else "" for x in entries
    )
    for name in filter(None, sorted(counts)):
        unfit = name in LEVEL_NAMES and missing_features(find_target(name))
        note = "only for the model of processor that built them" * (name == "cpu")
        note = "not for this processor" if unfit else note
        click.echo(f"  for {name}: {counts[name]}" + f" ({note})" * bool(note))
    if counts[""]:
        click.echo(f"  from another toolchain, not used: {counts['']}")


@click.group("cache")
def cache_command() -> None:
    """Inspect the kernel cache, trim it, or take it to another machine."""


@cache_command.command()
@plain_errors()
def info() -> None:
    """Show where the cache is and what it holds."""
    (entries, errors), size = eviction.scan(), eviction.size()
    click.echo(f"folder: {settings.cache_directory()}\nsize: {size / 1e6:.1f} MB")
    click.echo(f"limit: {settings.cache_limit() // 10**6} MB\nkernels: {len(entries)}")
    _list_targets(entries.values())
    if errors:
        click.echo(f"unreadable: {len(errors)} (see `flowjit cache verify`)")
    store.check_trust()


@cache_command.command()
@plain_errors()
def verify() -> None:
    """Check every entry. Exits with 1 if one is damaged."""
    store.check_trust()
    entries, errors = eviction.scan()
    for path, error in errors.items():
        click.echo(f"{path}: {error}")
    click.echo(f"{len(entries)} sound, {len(errors)} damaged, in {settings.cache_directory()}")
    if errors:
        click.echo(
            "A damaged kernel is compiled again when it is needed, or by `flowjit precompile`."
        )
        sys.exit(1)


@cache_command.command()
@plain_errors()
def clear() -> None:
    """Delete every entry. Other files in the folder are left alone."""
    count = len(store.own_files(".kernel"))
    for path in store.own_files():
        path.unlink(missing_ok=True)
    click.echo(f"Deleted {count} kernels from {settings.cache_directory()}")


@cache_command.command()
@click.option("--limit-mb", type=click.IntRange(0, 10**9), help="By default, the cache's limit.")
@plain_errors()
def prune(limit_mb: int | None) -> None:
    """Delete damaged entries, other toolchains', and the least recently used past the limit."""
    before = len(store.own_files(".kernel"))
    eviction.prune(settings.cache_limit() if limit_mb is None else limit_mb * 10**6)
    left = len(store.own_files(".kernel"))
    click.echo(
        f"Deleted {before - left} kernels, and kept {left} in {eviction.size() / 1e6:.1f} MB"
    )


@cache_command.command()
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@click.option("--target", "targets", multiple=True, type=click.Choice(NAMES), help="Only these.")
@plain_errors()
def export(file: Path, targets: tuple[str, ...]) -> None:
    """Write the cache to FILE, for `flowjit cache import` on another machine."""
    entries = bundle.export(file, targets)
    click.echo(f"Exported {len(entries)} kernels to {file}")
    _list_targets(entries)
    if {x.target for x in entries} == {"cpu"}:
        click.echo("For others, run `flowjit precompile --target cpu:x86-64-v3` first.")


@cache_command.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@plain_errors()
def import_(file: Path) -> None:
    """Add the kernels in FILE to the cache. They are code, so take only files that you trust."""
    entries = bundle.import_(file)
    click.echo(f"Imported {len(entries)} kernels into {settings.cache_directory()}")
    _list_targets(entries)
    if not any(map(eviction.is_current, entries)):
        click.echo(
            "Warning: none can be used. Export them with this flowjit, Numba and llvmlite.",
            err=True,
        )
