import click

from benchmarks import compare, startup
from benchmarks.suites import SUITES

_CHOICES = [*SUITES, "startup", "precompile"]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(_CHOICES))
@click.option("-k", "pattern", default="", help="Only the cases whose name matches this pattern.")
@click.option("--rounds", default=3, show_default=True, help="Processes for each library.")
@click.option("--budget", default=0.3, show_default=True, help="Seconds for each case in a round.")
def main(suites: tuple[str, ...], pattern: str, rounds: int, budget: float) -> None:
    """Print Markdown tables of flowjit's speed beside its peers'."""
    suites = suites or tuple(name for name in _CHOICES if not name.startswith("cuda"))
    for suite in filter(SUITES.__contains__, suites):
        times = compare.measure(suite, pattern, rounds, budget)
        click.echo(f"## {suite}\n\n{compare.table(suite, times)}\n")
    if {"startup", "precompile"} & set(suites):
        click.echo(f"## startup\n\n{startup.table(with_precompile='precompile' in suites)}")


main()
