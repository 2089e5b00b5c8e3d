"""Bringing back the arguments of a call that was held or started earlier."""

from contextlib import suppress
from typing import NamedTuple

from callsheet.errors import ToolError
from callsheet.journal.state import CallState
from callsheet.text import JsonObject
from callsheet.tools.arguments import Arguments
from callsheet.tools.tool import Tool


class Restored(NamedTuple):
    given: JsonObject
    arguments: Arguments
    is_approved: bool


def restore(tool: Tool, call: CallState) -> Restored:
    """Validate a stored call again. Its approval holds only if the same arguments come out."""
    binding, decided = call.binding, call.decided
    assert binding is not None
    is_approved = decided is not None and decided.approved
    if decided and decided.arguments is not None and not call.started:
        return Restored(decided.arguments, tool.validate(decided.arguments), is_approved)
    given = binding.arguments if binding.given is None else binding.given
    arguments = tool.validate(given)
    if arguments.json == binding.arguments:
        return Restored(given, arguments, is_approved)
    # A default is generated anew, or has changed: spell out the one that was shown.
    with suppress(ToolError):
        spelled_out = tool.validate(binding.arguments)
        if spelled_out.json == binding.arguments:
            return Restored(binding.arguments, spelled_out, is_approved)
    return Restored(given, arguments, is_approved=False)
