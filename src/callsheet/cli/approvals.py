"""Shows the calls that wait or are unknown, and records the user's decisions."""

import getpass
import json
import sys
from contextlib import suppress
from typing import Any, NoReturn

from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.cli.formatting import one_line, scrubbed, scrubbed_arguments
from callsheet.cli.output import Output
from callsheet.errors import UsageError
from callsheet.journal.run import Run
from callsheet.journal.summary import CLIENT_LABEL
from callsheet.text import JsonObject, exact_json


def can_ask(output: Output) -> bool:
    """Whether a person is at the terminal to answer a question."""
    return sys.stdin.isatty() and sys.stderr.isatty() and not output.as_json


def needing_attention(run: Run) -> list[Call]:
    """The calls that wait for a decision or a result, then those whose outcome is unknown."""
    return [*run.pending, *(call for call in run.calls if call.outcome == "unknown")]


def request_text(call: Call) -> str:
    """Describe such a call. Pass one loaded from the store: an approval binds to that form."""
    subject = f"{one_line(call.name)} ({one_line(call.id)})"
    if call.waits_for == "approval":
        reason = one_line(call.reason or "")
        return f"{subject} needs approval: {reason}\n  {exact_json(call.arguments)}"
    state = "waits for its result" if call.waits_for else "may or may not have taken effect"
    data = "" if call.data is None else f": {exact_json(scrubbed(call.data))}"
    return f"{subject} {state}{data}\n  {exact_json(scrubbed_arguments(call))}"


def next_step(run: Run) -> str:
    """Say who will act on a decision, a result or a message that has just been stored."""
    if run.status == "running":
        return "The process that has the run will act on it."
    if CLIENT_LABEL in run.labels:
        return "It takes effect when the host makes the same call again."
    return "Resume the run to go on, unless a fleet's workers have it."


def ask(agent: Agent, run: Run, output: Output) -> bool:
    """Ask for a decision on each call that needs one. Return False if none does, or one is left."""
    held = _held(run)
    try:
        for call in held:
            output.note((f"\n{request_text(call)}", "bold"))
            while not _decide(agent, run, call, output):
                pass
    except EOFError:
        output.note()
        return False
    return bool(held)


def _decide(agent: Agent, run: Run, call: Call, output: Output) -> bool:
    """Ask once, and return whether the call is now decided.

    There is no default answer, so a stray Enter decides nothing.
    """
    try:
        match input("[a]pprove, [e]dit or [d]eny (Ctrl-D for later)? ").strip().lower():
            case "a" | "approve":
                agent.approve(run, call.id, by=user_name())
            case "e" | "edit":
                edits = read_edits(input("Approve with these arguments changed (JSON): "))
                agent.approve(run, call.id, by=user_name(), arguments=edits)
            case "d" | "deny":
                reason = input("Reason, for the model: ").strip()
                agent.deny(run, call.id, by=user_name(), reason=reason or None)
    except UsageError as error:
        output.note((str(error), "red"))
    return call not in agent.load(run).pending


def read_edits(text: str) -> JsonObject:
    """Parse a reviewer's changes to a call's arguments."""
    try:
        edits = json.loads(text)
    except ValueError as error:
        raise UsageError(f'The arguments are not JSON, like {{"amount": 20}}: {error}.') from None
    if not isinstance(edits, dict):
        raise UsageError('The arguments must be a JSON object, like {"amount": 20}.')
    return edits


def read_value(text: str) -> Any:
    """Parse what a call is said to have returned."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise UsageError(
            f"""The value is not JSON, like '{{"id": 7}}' or, for text, '"Paid."': {error}."""
        ) from None


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a number")


def call_to_decide(run: Run, call_id: str | None) -> str:
    """Return `call_id` or, without one, the id of the only call that waits for approval."""
    if call_id is not None:
        return call_id
    if not _held(run) and (others := needing_attention(run)):
        raise UsageError(
            f"No call of run {run.id} waits for approval. Call {others[0].id} needs its outcome: "
            "give that with `callsheet settle`."
        )
    return _only(run, _held(run), "approval")


def call_to_settle(run: Run) -> str:
    """Return the id of the only call that waits for its result or is unknown."""
    calls = [call for call in needing_attention(run) if call.waits_for != "approval"]
    return _only(run, calls, "a result")


def _held(run: Run) -> list[Call]:
    return [call for call in run.pending if call.waits_for == "approval"]


def _only(run: Run, calls: list[Call], what: str) -> str:
    if not calls:
        raise UsageError(f"No call of run {run.id} waits for {what}.")
    if len(calls) > 1:
        listed = ", ".join(f"{call.id} ({call.name})" for call in calls)
        raise UsageError(f"Several calls wait for {what}. Name one of: {listed}.")
    return calls[0].id


def user_name() -> str | None:
    """Return the login name, which a decision is recorded under by default."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
