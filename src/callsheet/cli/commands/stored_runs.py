"""Commands that need only a store: to list, show, decide on, settle, delete and copy runs."""

from dataclasses import asdict
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from callsheet.calls import Outcome
from callsheet.cli.exits import Exit
from callsheet.cli.formatting import one_line, run_document, run_line, timestamp
from callsheet.cli.options import By, CallId, Json, Labels, RunId, StoreName, read_labels
from callsheet.errors import UsageError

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
    label: Labels = None,
    outcome: Annotated[
        Outcome | None, Option("--outcome", help="List only runs that have such a call.")
    ] = None,
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="Search prompts and arguments.")
    ] = None,
    before: Annotated[
        str | None, Option("--before", metavar="RUN", help="List the runs older than this one.")
    ] = None,
    limit: Annotated[int, Option("--limit", metavar="N", min=1, help="List at most N.")] = 20,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """List runs, newest first."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store

        labels = read_labels(label)
        with open_store(store) as opened:
            found = opened.runs(
                status, limit + 1, labels=labels, outcome=outcome, text=text, before=before
            )
        found, has_more = found[:limit], len(found) > limit
        if not found:
            kind = "such" if labels or outcome or text or before else status or "stored"
            output.note((f"There are no {kind} runs.", "dim"))
        rows = [
            asdict(run)
            | {at: timestamp(getattr(run, at)) for at in ("created", "updated", "flagged")}
            for run in found
        ]
        width = max((len(run.id) for run in found), default=0)
        for run in found:
            output.write(f"{run_line(run, width)}\n")
        if has_more and not as_json:
            output.note((f"For older runs, add --before {one_line(found[-1].id)}", "dim"))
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
        from callsheet.cli.approvals import needing_attention, request_text
        from callsheet.cli.stores import open_store
        from callsheet.cli.transcript import decisions, heading, transcript
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind

        with open_store(store) as opened:
            if export:
                output.write_json(opened.export(run_id))
                return
            run, journal = opened.load(run_id), block(storage_behind(opened).read(run_id))
        records = journal.records if journal else ()
        output.write(f"{heading(run)}\n\n")
        for entry in transcript(records):
            output.write(f"{entry}\n")
        for call in needing_attention(run):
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
        from callsheet.cli.approvals import call_to_decide, read_edits, user_name
        from callsheet.cli.stores import open_store

        edits = None if arguments is None else read_edits(arguments)
        with open_store(store) as opened:
            call_id = call_to_decide(opened.load(run_id), call_id)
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
        from callsheet.cli.approvals import call_to_decide, user_name
        from callsheet.cli.stores import open_store

        with open_store(store) as opened:
            call_id = call_to_decide(opened.load(run_id), call_id)
            opened.deny(run_id, call_id, by=by or user_name(), reason=reason)
            _report_decision(f"Denied {call_id}.", opened.load(run_id), output)


def settle(
    run_id: RunId,
    call_id: CallId = None,
    value: Annotated[
        str | None, Option("--value", metavar="JSON", help="What the call returned.")
    ] = None,
    error: Annotated[
        str | None, Option("--error", metavar="TEXT", help="Why it had no effect.")
    ] = None,
    by: By = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Record the outcome of a call that waits for its result, or is unknown."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.approvals import call_to_settle, read_value, user_name
        from callsheet.cli.stores import open_store

        if (value is None) == (error is None):
            raise UsageError(
                "Give either --value, what the call returned, or --error, why it failed."
            )
        outcome = {"error": error} if value is None else {"value": read_value(value)}
        with open_store(store) as opened:
            call_id = call_to_settle(opened.load(run_id)) if call_id is None else call_id
            opened.settle(run_id, call_id, by=by or user_name(), **outcome)
            _report_decision(f"Settled {call_id}.", opened.load(run_id), output)


def _report_decision(confirmation: str, run: "Run", output: "Output") -> None:
    from callsheet.cli.approvals import next_step

    waiting = ", ".join(
        call.id if call.waits_for == "approval" else f"{call.id} (for its result)"
        for call in run.pending
    )
    advice = f"Still pending: {waiting}." if waiting else next_step(run)
    output.write(f"{confirmation} {advice}\n")
    output.write_json(run_document(run))


def clear_taint(
    run_id: RunId, by: By = None, store: StoreName = None, as_json: Json = False
) -> None:
    """Have an MCP client's run count as having read nothing untrusted.

    Do this once its model has begun a new conversation.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.approvals import user_name
        from callsheet.cli.stores import open_store

        with open_store(store) as opened:
            opened.clear_taint(run_id, by=by or user_name())
        output.write(f"Cleared the taint of {run_id}.\n")
        output.write_json({"id": run_id, "taint": "cleared"})


def delete(run_id: RunId, store: StoreName = None, as_json: Json = False) -> None:
    """Delete a run for good."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store

        with open_store(store) as opened:
            opened.delete(run_id)
        output.write(f"Deleted {run_id}.\n")
        output.write_json({"id": run_id, "status": "deleted"})


def erase(
    label: Labels = None,
    older_than: Annotated[
        str | None,
        Option("--older-than", metavar="DATE", help="Only runs last active before then."),
    ] = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Delete for good every run that matches, such as one user's."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store

        labels, until = read_labels(label), None if older_than is None else _read_date(older_than)
        if not (labels or until):
            raise UsageError("Give --label or --older-than, to say which runs to erase.")
        with open_store(store) as opened:
            erased = opened.erase(labels=labels, older_than=until)
        output.write(f"Erased: {len(erased)}.\n")
        output.write_json({"erased": erased})


def _read_date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise UsageError(
            f"--older-than takes a date like 2026-01-31 or 2026-01-31T09:00Z, not {text!r}."
        ) from None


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
