"""Calls from the journal, brought back to tools that may have changed since."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from callsheet.errors import ToolError, UsageError
from callsheet.journal.calls import CallState
from callsheet.journal.state import RunState
from callsheet.runtime.roles import inner_of
from callsheet.text import JsonObject
from callsheet.tools.arguments import Arguments, as_arguments
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool


class Restored(NamedTuple):
    given: JsonObject
    arguments: Arguments
    is_approved: bool


def restore(tool: Tool, call: CallState) -> Restored:
    """Validate a held or started call again. An approval holds only for the same arguments."""
    binding, decided = call.binding, call.decided
    assert binding is not None
    is_approved = decided is not None and decided.approved
    edited = decided.arguments if decided and not call.started else None
    shown = binding.arguments if edited is None else edited
    if (migrated := migrate(tool, binding.version, shown)) != shown:
        return Restored(migrated, tool.validate(migrated), is_approved=False)
    if edited is not None:
        return Restored(edited, tool.validate(edited), is_approved)
    given = shown if binding.given is None else binding.given
    arguments = tool.validate(given)
    if arguments.json == shown:
        return Restored(given, arguments, is_approved)
    # A default is generated anew, or has changed: spell out the one that was shown.
    with suppress(ToolError):
        spelled_out = tool.validate(shown)
        if spelled_out.json == shown:
            return Restored(shown, spelled_out, is_approved)
    return Restored(given, arguments, is_approved=False)


def migrate(tool: Tool, version: int, arguments: JsonObject) -> JsonObject:
    current, function = tool.options.version, tool.options.migrate
    if version == current:
        return arguments
    if function is None or version > current:
        remedy = "Give the tool a `migrate=` function." if version < current else "Use newer code."
        raise UsageError(
            f"it was made for version {version}, and the tool is at {current}. {remedy}"
        )
    try:
        return as_arguments(function(version, deepcopy(arguments)))
    except Exception as error:
        raise UsageError(f"`migrate` failed on it with {error!r}. Correct the function.") from error


def is_same_call(earlier: CallState, tool: Tool, arguments: Arguments, catalog: Catalog) -> bool:
    """Whether `earlier` ran this tool with these arguments, under whatever name and version."""
    return arguments.json in spellings(earlier, tool, catalog)


def spellings(earlier: CallState, tool: Tool, catalog: Catalog) -> Iterator[JsonObject]:
    """If `earlier` ran this tool, its arguments as they were then and as they would be now."""
    if earlier.started and catalog.find(earlier.tool_name) is tool:
        yield earlier.started.binding.arguments
        with suppress(UsageError, ToolError):
            yield restore(tool, earlier).arguments.json


async def check_resumable(state: RunState, catalog: Catalog, *, withdrawing: bool) -> None:
    """Raise, before anything is recorded, if an open call can no longer be run as it was meant."""
    for call in state.batch:
        tool, scope = catalog.find(call.tool_name), state.scopes.get(call.proposal.id)
        if tool and (inner := inner_of(tool)) and scope:
            await check_resumable(scope, await inner.catalog(), withdrawing=withdrawing)
        if _may_run(call) and (call.decided or not withdrawing):
            try:
                _check(call, catalog)
            except UsageError as error:
                raise UsageError(
                    f"Call {call.proposal.id} of {call.tool_name} cannot be resumed: {error} "
                    "The run is unchanged."
                ) from error.__cause__


def check_needs_no_deps(state: RunState, catalog: Catalog, authorizes_all: bool) -> None:
    """Without the `deps` that it reads, an open call would fail for good, even if approved."""
    for call in state.batch if state.has_deps else ():
        tool = None if call.finished else catalog.find(call.tool_name)
        if tool and (authorizes_all or _may_read_deps(tool)):
            raise UsageError(
                f"This run began with deps, and its open call {call.proposal.id} of "
                f"{call.tool_name} may need them. They are never stored, so resume it from your "
                "program with `deps=`. The run is unchanged."
            )


def _may_read_deps(tool: Tool) -> bool:
    options = tool.options
    templates = (*options.resource, str(options.once))
    is_checked = options.authorize or options.reconcile
    return bool(tool.invoker.signature.takes_context or is_checked) or any(
        "{deps" in text for text in templates
    )


def _may_run(call: CallState) -> bool:
    is_denied = call.decided is not None and not call.decided.approved
    is_spent = call.started is not None and call.started.effect == "write"
    return not (call.finished or call.refusal or is_denied or is_spent)


def _check(call: CallState, catalog: Catalog) -> None:
    tool = catalog.find(call.tool_name)
    if tool is None:
        if call.binding or not catalog.tools:
            raise UsageError(
                "the agent has no such tool. Give it the tool or start the tool's server, list the "
                "name in another's `former_names=`, or deny the call."
            )
    elif call.binding is None:
        migrate(tool, call.version, call.proposal.arguments)
    else:
        try:
            restore(tool, call)
        except ToolError as error:
            # A reviewer's invalid edit is final, so it can only be reported to the model.
            is_edit = call.decided and call.decided.arguments is not None
            if not (is_edit and call.binding.version == tool.options.version):
                raise UsageError(
                    "its arguments no longer fit the tool. Raise the tool's `version=` and give it "
                    f"a `migrate=` function that makes them fit.\n{error}\n"
                ) from None
