"""Asks a host's user about a call that waits for approval."""

from contextlib import suppress

from mcp import types
from mcp.shared.exceptions import MCPError

from callsheet.errors import UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.storage import Storage
from callsheet.mcp.server.exchange import Exchange
from callsheet.policy.approval import without_advice
from callsheet.runtime.runner import decide
from callsheet.text import JsonObject, exact_json, printable

_QUESTION, _ALWAYS = "approval", "always"


async def review(call: CallState, exchange: Exchange, store: Storage, run_id: str) -> bool:
    """Have the user decide on a call. False means that it still waits, as nobody has answered."""
    assert call.held is not None
    hold, tool, connection = call.holds, call.tool_name, exchange.host.connection
    # Leave to use a tool is not leave to do again what may have been done.
    is_routine = call.held.repeats is None
    if is_routine and tool in connection.allowed:
        is_approved, by = True, "the host's user, for the rest of a connection"
    else:
        answer = await _ask(exchange, _question(call, is_routine and exchange.host.is_connected))
        if answer is None or answer.action == "cancel":
            return False
        is_approved, by = answer.action == "accept", "the host's user"
        if is_approved and is_routine and (answer.content or {}).get(_ALWAYS) is True:
            connection.allowed.add(tool)
    reason = None if is_approved else "the user declined it."
    with suppress(UsageError):  # it was decided elsewhere meanwhile, or has changed
        await decide(store, run_id, call.id, is_approved, by=by, reason=reason, hold=hold)
    return True


def reason_of(call: CallState) -> str:
    """Why a call waits for approval, on one line. The model chose some of its words."""
    assert call.held is not None
    return " ".join(printable(without_advice(call.held.reason)).split()).rstrip(".")


async def _ask(exchange: Exchange, question: types.ElicitRequest) -> types.ElicitResult | None:
    try:
        answer = (await exchange.ask({_QUESTION: question}))[_QUESTION]
    except MCPError:
        return None
    return answer if isinstance(answer, types.ElicitResult) else None


def _question(call: CallState, may_remember: bool) -> types.ElicitRequest:
    """A form with nothing to fill in, so that accepting it is the whole answer."""
    tool = exact_json(call.tool_name)
    fields: JsonObject = {}
    if may_remember:
        title = f"Allow {tool} for the rest of this connection"
        fields[_ALWAYS] = {"type": "boolean", "title": title, "default": False}
    return types.ElicitRequest(
        params=types.ElicitRequestFormParams(
            message=f"Allow this call of {tool}?\n\n{exact_json(call.arguments)}\n\n"
            f"You are asked because {reason_of(call)}.",
            requested_schema={"type": "object", "properties": fields},
        )
    )
