"""Shows pending calls at the terminal and records the user's decisions."""

import getpass
import json
import sys
from contextlib import suppress

from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.cli.formatting import exact_json, one_line
from callsheet.cli.output import Output
from callsheet.errors import UsageError
from callsheet.journal.run import Run
from callsheet.text import JsonObject


def can_ask(output: Output) -> bool:
    """Whether a person is at the terminal to answer a question."""
    return sys.stdin.isatty() and sys.stderr.isatty() and not output.as_json


def request_text(call: Call) -> str:
    """Describe a pending call. Pass one loaded from the store: an approval binds to that form."""
    return (
        f"{one_line(call.name)} ({one_line(call.id)}) needs approval: "
        f"{one_line(call.reason or '')}\n  {exact_json(call.arguments)}"
    )


def ask(agent: Agent, run: Run, output: Output) -> bool:
    """Ask for a decision on each pending call. Return False if the user leaves one for later."""
    try:
        for call in run.pending:
            output.note((f"\n{request_text(call)}", "bold"))
            while not _decide(agent, run, call, output):
                pass
    except EOFError:
        output.note()
        return False
    return True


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


def only_pending(run: Run) -> str:
    """Return the id of the run's only pending call, for a command that names no call."""
    if not run.pending:
        raise UsageError(f"No call of run {run.id} waits for approval.")
    if len(run.pending) > 1:
        listed = ", ".join(f"{call.id} ({call.name})" for call in run.pending)
        raise UsageError(f"Several calls wait for approval. Name one of: {listed}.")
    return run.pending[0].id


def user_name() -> str | None:
    """Return the login name, which a decision is recorded under by default."""
    with suppress(KeyError, OSError):  # a container's user may have no name
        return getpass.getuser()
    return None
