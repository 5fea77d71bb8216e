import click

from benchmarks import compare, layers, loading, models, startup
from benchmarks.suites import SUITES

_CHOICES = [
    *SUITES,
    "models",
    "compiled-models",
    "layers",
    "loader",
    "two-ranks",
    "startup",
    "precompile",
]


@click.command()
@click.argument("suites", nargs=-1, type=click.Choice(_CHOICES))
@click.option("-k", "pattern", default="", help="Only the cases whose name matches this pattern.")
@click.option("--rounds", default=3, show_default=True, help="Processes for each library.")
@click.option("--budget", default=0.3, show_default=True, help="Seconds for each case in a round.")
@click.option("--vision-python", help="A Python that has torchvision and timm, for the loader.")
def main(
    suites: tuple[str, ...], pattern: str, rounds: int, budget: float, vision_python: str | None
) -> None:
    """Print Markdown tables of flowjit's speed beside its peers'."""
    suites = suites or tuple(name for name in _CHOICES if not name.startswith("cuda"))
    for suite in filter(SUITES.__contains__, suites):
        times = compare.measure(suite, pattern, rounds, budget)
        click.echo(f"## {suite}\n\n{compare.table(suite, times)}\n")
    if {"models", "compiled-models"} & set(suites):
        click.echo(f"## models\n\n{models.table(with_compile='compiled-models' in suites)}\n")
    if "layers" in suites:
        click.echo(f"## layers\n\n{layers.table(batch=8)}\n")
    if "loader" in suites:
        click.echo(f"## loader\n\n{loading.table(vision_python, rounds)}\n")
    if "two-ranks" in suites:
        click.echo(f"## two-ranks\n\n{models.two_ranks_table()}\n")
    if {"startup", "precompile"} & set(suites):
        click.echo(f"## startup\n\n{startup.table(with_precompile='precompile' in suites)}")


main()
