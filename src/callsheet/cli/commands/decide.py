"""`callsheet approve` and `callsheet deny`."""

from typing import TYPE_CHECKING, Annotated

from typer import Option

from callsheet.cli.options import By, CallId, Json, RunId, StoreName

if TYPE_CHECKING:
    from callsheet.cli.output import Output
    from callsheet.journal.run import Run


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
            _confirm(f"Approved {call_id}.", opened.load(run_id), output)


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
            _confirm(f"Denied {call_id}.", opened.load(run_id), output)


def _confirm(verdict: str, run: "Run", output: "Output") -> None:
    from callsheet.cli.documents import run_document

    waiting = ", ".join(call.id for call in run.pending)
    onward = "Resume the run to go on, unless a fleet's workers have it."
    advice = f"Still pending: {waiting}." if waiting else onward
    output.write(f"{verdict} {advice}\n")
    output.write_json(run_document(run))
