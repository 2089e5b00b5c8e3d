"""Commands that need only a store: `runs`, `show`, `approve`, `deny`, `delete` and `copy`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from callsheet.cli.exits import Exit
from callsheet.cli.formatting import one_line, run_document, timestamp
from callsheet.cli.options import By, CallId, Json, RunId, StoreName

if TYPE_CHECKING:
    from callsheet.cli.output import Output
    from callsheet.journal.run import Run

_COPY_PROBLEMS = {
    "running": "Skipped {}: it is running. Copy again when it has ended.",
    "different": "Skipped {}: the target has a different run with that id.",
    "contested": "A once= key of {} was left with the call that has it in the target.",
}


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
        from callsheet.cli.stores import locate_store
        from callsheet.cli.transcript import decisions, transcript
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind
        from callsheet.store import Store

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


def approve(
    run_id: RunId,
    call_id: CallId = None,
    by: By = None,
    arguments: Annotated[
        str | None, Option("--arguments", metavar="JSON", help="The arguments to change.")
    ] = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Allow a pending call. It runs when the run is resumed."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.approvals import only_pending, read_edits, user_name
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store

        edits = None if arguments is None else read_edits(arguments)
        with Store(locate_store(store)) as opened:
            call_id = only_pending(opened.load(run_id)) if call_id is None else call_id
            opened.approve(run_id, call_id, by=by or user_name(), arguments=edits)
            _report_decision(f"Approved {call_id}.", opened.load(run_id), output)


def deny(
    run_id: RunId,
    call_id: CallId = None,
    by: By = None,
    reason: Annotated[
        str | None, Option("--reason", metavar="TEXT", help="Why. The model is told.")
    ] = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Refuse a pending call."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.approvals import only_pending, user_name
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store

        with Store(locate_store(store)) as opened:
            call_id = only_pending(opened.load(run_id)) if call_id is None else call_id
            opened.deny(run_id, call_id, by=by or user_name(), reason=reason)
            _report_decision(f"Denied {call_id}.", opened.load(run_id), output)


def _report_decision(confirmation: str, run: "Run", output: "Output") -> None:

    waiting = ", ".join(call.id for call in run.pending)
    next_step = "Resume the run to go on, unless a fleet's workers have it."
    advice = f"Still pending: {waiting}." if waiting else next_step
    output.write(f"{confirmation} {advice}\n")
    output.write_json(run_document(run))


def delete(run_id: RunId, store: StoreName = None, as_json: Json = False) -> None:
    """Delete a run for good."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store

        with Store(locate_store(store)) as opened:
            opened.delete(run_id)
        output.write(f"Deleted {run_id}.\n")
        output.write_json({"id": run_id, "status": "deleted"})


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
        for kind, note in _COPY_PROBLEMS.items():
            for run_id in report[kind]:
                output.note((note.format(run_id), "yellow"))
        output.write(f"Copied: {len(report['copied'])}. Already there: {len(report['present'])}.\n")
        output.write_json(report)
    if any(report[kind] for kind in _COPY_PROBLEMS):
        raise typer.Exit(Exit.FAILED)
