"""`callsheet copy`."""

from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit

from callsheet.cli import exits
from callsheet.cli.options import Json

_LEFT_OVER = {
    "running": "Skipped {}: it is running. Copy again when it has ended.",
    "different": "Skipped {}: the target has a different run with that id.",
    "contested": "A once= key of {} was left with the call that has it in the target.",
}


def copy(
    source: Annotated[str, Argument(metavar="SOURCE", help="A SQLite file or a PostgreSQL URL.")],
    target: Annotated[str, Argument(metavar="TARGET", help="Another. It is made if need be.")],
    as_json: Json = False,
) -> None:
    """Copy runs and their once= keys to another store."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.store import Store

        with Store(source) as opened:
            report = asdict(opened.copy_to(target))
        for kind, note in _LEFT_OVER.items():
            for run_id in report[kind]:
                output.note((note.format(run_id), "yellow"))
        output.write(f"Copied: {len(report['copied'])}. Already there: {len(report['present'])}.\n")
        output.write_json(report)
    if any(report[kind] for kind in _LEFT_OVER):
        raise Exit(exits.Exit.FAILED)
