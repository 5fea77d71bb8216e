"""Portable levels, bundles, the size limit, and who may write to the cache."""

import json
import os
import random
import shutil
import stat
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from click.testing import CliRunner

from flowjit.cli import main
from flowjit.core.modes import dispatch_mode
from flowjit.ir import dtypes
from flowjit.lowering.target import LEVEL_NAMES, find_target, missing_features
from flowjit.runtime import native_library, object_code
from flowjit.runtime.cache import eviction, keys, lookup, store
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cache.store import Entry
from flowjit.tools import precompile
from tests.support import FULL, is_running, python, registered

RUNNABLE = [name for name in LEVEL_NAMES if not missing_features(find_target(name))]


def run(*arguments, cache, code=0):
    outcome = CliRunner().invoke(
        main,
        list(map(str, arguments)),
        env={"FLOWJIT_CACHE_DIR": str(cache)},
        catch_exceptions=False,
    )
    assert outcome.exit_code == code, outcome.output
    return outcome.output


def contents(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


TRAINING = """
import sys, flowjit as flow
from flowjit.utils.data import DataLoader
class Lines:
    def __len__(self): return 2 * int(sys.argv[1])
    def __getitem__(self, k): return flow.full((8,), k % 2 - 0.5).tanh()
weight = flow.zeros(8, requires_grad=True)
optimizer = flow.optim.SGD([weight], 0.5)
@flow.compile
def step(x):
    optimizer.zero_grad()
    (x * weight - x).square().sum(0).sum().div(len(x)).backward()
    optimizer.step()
for _ in range(3):
    for x in DataLoader(Lines(), int(sys.argv[1]), num_workers=1):
        step(x)
print(round(weight[0].item(), 4), flow.cache.stats().compiled, "numba" in sys.modules)
"""


def test_the_container_recipe(tmp_path):
    (script := tmp_path / "train.py").write_text(TRAINING)
    level, built, served = (
        RUNNABLE[min(1, len(RUNNABLE) - 1)],
        tmp_path / "built",
        tmp_path / "served",
    )
    python(
        "-m",
        "flowjit",
        "precompile",
        "--script",
        script,
        "--arg=32",
        "--target",
        level,
        cache=built,
    )
    run("cache", "export", tmp_path / "lookup.zip", cache=built)
    shutil.rmtree(built)
    assert f"for {level}" in run("cache", "import", tmp_path / "lookup.zip", cache=served)
    assert stat.S_IMODE(served.stat().st_mode) == 0o700
    before = contents(served)
    for path in [served, *served.rglob("*")]:
        path.chmod(0o555)
    # Each of six steps takes the weight tanh(0.5)² of the rest of the way to 1.
    expected = f"{round(1 - (1 - 0.46211716**2) ** 6, 4)} 0 False\n"
    for forbidden in ("1", "0"):
        done = python(script, 32, cache=served, FLOWJIT_NO_COMPILE=forbidden)
        assert (done.stdout, done.stderr) == (expected, "")
    assert contents(served) == before


CHOICE = """
import sys, llvmlite.binding as llvm
features = llvm.get_host_cpu_features()
features.update({name: False for name in sys.argv[1:]})
llvm.get_host_cpu_features = lambda: features
import flowjit as flow
from flowjit.runtime.cache import lookup
print(flow.tensor([1.0, 2.0]).neg().tolist(), *{x.target.name for x in lookup._by_variant})
"""


def test_a_process_takes_the_best_level_that_it_can_run(tmp_path, monkeypatch):
    monkeypatch.setenv("FLOWJIT_CACHE_DIR", str(tmp_path))
    levels = ["cpu:x86-64-v2", "cpu:x86-64-v3", "cpu:x86-64-v4", "cpu:aarch64"]
    with dispatch_mode(mode := precompile.FakeMode()):
        precompile.FakeSamples(dtypes.F32)(2).neg()
    for target in map(find_target, levels):
        native_library.runtime_entry(target, PrecompileHint("runtime", ""))
        for variant in precompile.variants_of(mode.log, target):
            lookup.entry_for(variant, PrecompileHint("neg", ""))
    store.mark_shipped(levels)
    for without in ([], ["avx512vl"], ["avx512vl", "fma"]):
        fit = [x for x in RUNNABLE if not find_target(x).enabled & {*without}]
        assert python("-c", CHOICE, *without).stdout == f"[-1.0, -2.0] {fit[-1]}\n"
    refused = python("-c", CHOICE, "sse4.2", "neon", check=False, FLOWJIT_NO_COMPILE="1")
    assert "lacks a kernel" in refused.stderr


@pytest.mark.parametrize(("name", "dtype"), registered(take=6)[:: 4 if FULL else 1])
def test_kernels_compile_for_aarch64(name, dtype):
    target = find_target("cpu:aarch64")
    own = precompile.variants_for([name], [dtypes.by_name(dtype)], target)
    # Every op's list has the copies, and the list of an op that only copies has nothing else.
    variants = [x for x, op in own.items() if op != "copy"] or list(own)
    for variant in random.Random(0).choices(variants, k=2):
        code = lookup.entry_for(variant, PrecompileHint(name, "")).code
        assert code[:4] == b"\x7fELF" and code[18] == 183 and object_code.check_symbols(code)


def entry(number, size=100, toolchain=None):
    code = random.Random(number).randbytes(size)
    return Entry(f"{number:064x}", "add", "cpu:x86-64-v2", toolchain or keys.toolchain(False), code)


@pytest.fixture
def source(tmp_path, monkeypatch):
    """A cache of two entries with an alias, and one from another toolchain."""
    monkeypatch.setenv("FLOWJIT_CACHE_DIR", str(tmp_path / "source"))
    for made in (entry(1), entry(2), entry(3, toolchain="old")):
        store.write(made)
    store.write_alias("a" * 64, entry(1).key), store.write_alias("b" * 64, entry(3).key)
    return tmp_path / "source"


@pytest.fixture
def bundle(source, tmp_path):
    assert "Exported 2 kernels" in run("cache", "export", tmp_path / "my ñ.zip", cache=source)
    return tmp_path / "my ñ.zip"


def test_bundle_format_1_as_documented(tmp_path, monkeypatch):
    one, old = entry(1), entry(2, toolchain="old")
    manifest = {"format": "flowjit cache bundle", "version": 1, "kernels": [one.key, old.key]}
    with zipfile.ZipFile(tmp_path / "b.zip", "w") as archive:
        archive.writestr("manifest.json", json.dumps(manifest | {"aliases": {"a" * 64: one.key}}))
        for made in (one, old):
            archive.writestr(f"kernels/{made.key}.kernel", store.encode(made))
    said = run("cache", "import", tmp_path / "b.zip", cache=tmp_path / "to")
    assert "Imported 2 kernels" in said and "another toolchain, not used: 1" in said
    monkeypatch.setenv("FLOWJIT_CACHE_DIR", str(tmp_path / "to"))
    assert (store.read_alias("a" * 64), store.read(old.key)) == (one, old)
    assert store.shipped_levels() == ["cpu:x86-64-v2"]


def _in_manifest(**changes):
    return lambda files: (
        files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | changes)}
    )


_LAST = f"kernels/{2:064x}.kernel"


@pytest.mark.parametrize(
    "change, words",
    [
        (lambda files: files | {"../outside.kernel": b""}, "it has '../outside.kernel', which"),
        (lambda files: files | {"/absolute": b""}, "its manifest does not list"),
        (lambda files: {k: x for k, x in files.items() if k != _LAST}, "it lacks kernels/"),
        (lambda files: files | {_LAST: files[_LAST][:-1]}, "checksum does not match"),
        (lambda files: files | {_LAST: store.encode(entry(1))}, "does not match its file name"),
        (lambda files: files | {_LAST: bytes(store.MAX_FILE_BYTES + 1)}, "over 67,108,864"),
        (lambda files: files | {"manifest.json": "[" * 10**5}, "while decoding a JSON array"),
        (lambda files: {"other.txt": b""}, "not from `flowjit cache export`"),
        (_in_manifest(version=2), "format version 2, where this release reads 1"),
        (_in_manifest(aliases={"../../x": "1" * 64}), "a name that is not a key"),
        (_in_manifest(kernels=[["x"]]), "a name that is not a key"),
    ],
)
def test_a_bad_bundle_changes_nothing(bundle, tmp_path, change, words):
    with zipfile.ZipFile(bundle) as archive:
        files = change({name: archive.read(name) for name in archive.namelist()})
    with zipfile.ZipFile(bundle, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    before = contents(tmp_path)
    assert words in run("cache", "import", bundle, cache=tmp_path / "to", code=1)
    assert contents(tmp_path) == before and not (tmp_path / "to").exists()


def test_a_bundle_that_is_damaged_anywhere_is_refused_or_whole(bundle, tmp_path):
    sound, rng, to = bundle.read_bytes(), random.Random(0), tmp_path / "to"
    run("cache", "import", bundle, cache=to)
    expected, refused = contents(to), 0
    for k in range(2000 if FULL else 400):
        shutil.rmtree(to, ignore_errors=True)
        data, at = bytearray(sound), rng.randrange(len(sound))
        data[at : None if k % 8 == 0 else at + 1] = [rng.randrange(256)]
        bundle.write_bytes(data)
        outcome = CliRunner().invoke(
            main, ["cache", "import", str(bundle)], env={"FLOWJIT_CACHE_DIR": str(to)},
            catch_exceptions=False,
        )  # fmt: skip
        refused += outcome.exit_code
        assert contents(to) == ({} if outcome.exit_code else expected)
        assert not outcome.exit_code or "cannot be imported" in outcome.output
    assert refused > 200


def test_a_bundle_must_fit_the_limit(source, tmp_path, monkeypatch):
    store.write(entry(4, 2 * 10**6))
    run("cache", "export", tmp_path / "b.zip", cache=source)
    monkeypatch.setenv("FLOWJIT_CACHE_LIMIT_MB", "1")
    assert "its limit is 1 MB" in run(
        "cache", "import", tmp_path / "b.zip", cache=tmp_path / "to", code=1
    )
    monkeypatch.setenv("FLOWJIT_CACHE_LIMIT_MB", "3")  # What it replaces does not count twice.
    run("cache", "import", tmp_path / "b.zip", cache=source)
    said = run("cache", "export", tmp_path / "c.zip", "--target", "cpu", cache=source, code=1)
    assert "no kernels for cpu" in said and not (tmp_path / "c.zip").exists()


def test_prune_keeps_what_can_be_used_and_was_used_last(source):
    for number, age in ((4, 300), (5, 100), (6, 200)):
        store.write(entry(number, 400_000))
        os.utime(store.entry_path(entry(number).key), (1e9 - age, 1e9 - age))
    store.entry_path(entry(2).key).write_bytes(b"damaged")
    dead, live = (source / "kernels" / f"{'0' * 64}.{k}-1.partial" for k in (1, 2))
    dead.touch(), live.touch(), (source / "index" / "mine.txt").touch(), os.utime(dead, (0, 0))
    assert "Deleted 3 kernels" in run("cache", "prune", "--limit-mb", 1, cache=source)
    kept = [f"{k:064x}.kernel" for k in (1, 5, 6)] + ["a" * 64 + ".alias", live.name, "mine.txt"]
    assert {path.name for path in contents(source)} == set(kept)


def test_a_program_keeps_the_cache_under_its_limit(source):
    for number in range(4, 10):
        store.write(entry(number, 400_000))
    python("-c", "import flowjit; flowjit.ones(1)", FLOWJIT_CACHE_LIMIT_MB="2")
    assert 10**6 < eviction.size() < 2 * 10**6


def test_prune_deletes_junk_before_any_sound_entry(source):
    store.write(entry(4, 2 * 10**6, toolchain="old"))
    store.entry_path(entry(2).key).chmod(0o666)  # It is not loaded, but `chmod` would mend it.
    assert "Deleted 2 kernels, and kept 2" in run("cache", "prune", "--limit-mb", 1, cache=source)


def test_listing_an_entry_does_not_count_as_a_use(source):
    os.utime(path := store.entry_path(entry(1).key), (1e9, 1e9))
    run("cache", "info", cache=source)
    assert path.stat().st_atime == 1e9


def test_precompiling_a_script_deletes_nothing(source, tmp_path):
    store.write(entry(4, 2 * 10**6))
    (script := tmp_path / "one.py").write_text("import flowjit; flowjit.ones(1)")
    command = "-m", "flowjit", "precompile", "--script", script
    assert "its limit is 1 MB" in python(*command, check=False, FLOWJIT_CACHE_LIMIT_MB="1").stderr
    assert store.read(entry(4).key)


def test_a_damaged_cache_is_not_exported(source, tmp_path):
    store.entry_path(entry(2).key).write_bytes(b"")
    assert "cannot be read" in run("cache", "export", tmp_path / "b.zip", cache=source, code=1)


def test_a_bundle_may_have_been_zipped_again(bundle, tmp_path):
    with zipfile.ZipFile(bundle, "a") as archive:
        for name in ("kernels/", "__MACOSX/._manifest.json", "kernels/.DS_Store"):
            archive.writestr(name, b"")
    assert "Imported 2 kernels" in run("cache", "import", bundle, cache=tmp_path / "to")


def test_a_miss_names_the_level_that_was_shipped(source):
    store.mark_shipped(RUNNABLE[:1])
    failed = python("-c", "import flowjit; flowjit.ones(1)", check=False, FLOWJIT_NO_COMPILE="1")
    assert failed.stderr.endswith(f" --target {RUNNABLE[0]}\n")


def test_workers_end_when_precompile_is_killed(source):
    command = [sys.executable, "-m", "flowjit", "precompile", "neg", "--dtype=int8", "-j1"]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as parent:
        while len(list(source.glob("kernels/*.kernel"))) < 4:
            assert parent.poll() is None
            time.sleep(0.05)
        children = Path(f"/proc/{parent.pid}/task/{parent.pid}/children").read_text().split()
        parent.kill()
    deadline = time.monotonic() + 60
    while any(map(is_running, children)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert children and not any(map(is_running, children))
