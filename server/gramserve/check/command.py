"""The command's arguments."""

from typing import Annotated

import typer


def check(
    schema: Annotated[str | None, typer.Option(help="A JSON Schema, or a file with one.")] = None,
    regex: Annotated[str | None, typer.Option(help="A regex for the whole text.")] = None,
    grammar: Annotated[str | None, typer.Option(help="A GBNF grammar, or a file with one.")] = None,
    text: Annotated[str | None, typer.Option(help="A text to check against it.")] = None,
    samples: Annotated[int, typer.Option(min=0, max=1000, help="Sample outputs to print.")] = 3,
    seed: Annotated[int, typer.Option(help="For the samples.")] = 0,
) -> None:
    """Say whether a constraint can be enforced, and what it allows. Needs no model."""
    # Imported here, so that --help and other commands do not wait for Numba.
    from gramserve.check import report, sources

    if [schema, regex, grammar].count(None) != 2:
        raise typer.BadParameter("give exactly one of --schema, --regex and --grammar")
    if not report.print_report(sources.constraint(schema, regex, grammar), text, samples, seed):
        raise typer.Exit(1)
