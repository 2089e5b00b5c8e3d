"""`callsheet compare`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from callsheet.cli.options import Json


def compare(
    before: Annotated[Path, Argument(metavar="BEFORE", help="A file that eval wrote.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="Another, for the same prompts.")],
    as_json: Json = False,
) -> None:
    """Compare two evals, case by case."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.scores import comparison_text
        from callsheet.workbench.evals import comparison
        from callsheet.workbench.evals.results import ResultsFile

        found = comparison.compare(ResultsFile.read(before), ResultsFile.read(after))
        output.write(comparison_text(found))
        output.write_json(asdict(found))
