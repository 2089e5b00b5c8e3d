"""`callsheet show`."""

from typing import Annotated

from typer import Option

from callsheet.cli.options import Json, RunId, StoreName


def show(
    run_id: RunId,
    export: Annotated[bool, Option("--export", help="Print the whole journal as JSON.")] = False,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Show what happened in a run, and who decided what."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json or export) as output:
        from callsheet.cli.approvals import request_text
        from callsheet.cli.documents import run_document
        from callsheet.cli.stores import locate_store
        from callsheet.cli.terminal import one_line
        from callsheet.cli.transcript import decisions, transcript
        from callsheet.concurrency.blocking import block
        from callsheet.store import Store, storage_behind

        with Store(locate_store(store)) as opened:
            if export:
                output.write_json(opened.export(run_id))
                return
            run, journal = opened.load(run_id), block(storage_behind(opened).read(run_id))
        records = journal.records if journal else ()
        because = f": {run.reason}" if run.reason else ""
        output.write(one_line(f"Run {run.id} is {run.status}{because}") + "\n\n")
        for entry in transcript(records):
            output.write(f"{entry}\n")
        for call in run.pending:
            output.write(f"\n{request_text(call)}\n")
        output.write_json(run_document(run) | {"decisions": decisions(records)})
