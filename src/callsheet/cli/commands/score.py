"""`callsheet score`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument

from callsheet.cli.options import Json


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="A file that eval wrote.")],
    as_json: Json = False,
) -> None:
    """Report on an eval, finished or not, without asking the model."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.scores import report_text
        from callsheet.workbench.evals.report import report
        from callsheet.workbench.evals.results import ResultsFile

        figures = report(ResultsFile.read(results))
        output.write(report_text(figures))
        output.write_json(asdict(figures))
