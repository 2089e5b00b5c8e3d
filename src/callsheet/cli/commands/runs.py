"""`callsheet runs`."""

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Option

from callsheet.cli.options import Json, StoreName
from callsheet.cli.terminal import one_line


def runs(
    status: Annotated[
        Literal["done", "waiting", "stopped", "running"] | None,
        Option("--status", help="List only these runs."),
    ] = None,
    limit: Annotated[int, Option("--limit", metavar="N", min=1, help="List at most N.")] = 20,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.documents import timestamp
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store

        with Store(locate_store(store)) as opened:
            found = opened.runs(status=status, limit=limit)
        if not found:
            output.note((f"There are no {status or 'stored'} runs.", "dim"))
        rows = [
            asdict(run) | {"created": timestamp(run.created), "updated": timestamp(run.updated)}
            for run in found
        ]
        width = max((len(run.id) for run in found), default=0)
        for run in found:
            columns = f"{one_line(run.id):<{width}}  {run.status:<7}  {timestamp(run.created)}"
            output.write(f"{columns}  {one_line(run.prompt, 60)}\n")
        output.write_json({"runs": rows})
