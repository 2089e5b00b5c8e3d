"""A call's arguments: validated when it is new, and restored when it comes from the journal."""

import json
from collections.abc import Mapping
from contextlib import suppress
from copy import deepcopy
from typing import NamedTuple

from callsheet.concurrency.callbacks import call_quick
from callsheet.errors import ToolError, UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Binding
from callsheet.messages import ToolCall
from callsheet.policy.approval import changes_in
from callsheet.policy.scrub.scrubber import has_mask
from callsheet.providers.arguments import MAX_DEPTH
from callsheet.runtime.builtins import is_builtin
from callsheet.runtime.calls.failures import Failure, blocked, holds_mask, invalid_arguments
from callsheet.runtime.calls.job import Job
from callsheet.runtime.config import composite_of
from callsheet.runtime.session import MissingDeps, Session
from callsheet.text import JsonObject
from callsheet.tools.arguments import Arguments, as_arguments
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool

_QUOTED_CHARS = 200


class NeedsNewerCode(UsageError):
    """A call is to a tool that this process lacks, or has in an older version."""


class Restored(NamedTuple):
    """A recorded call's arguments, for the tool as it is now.

    Attributes:
        is_as_shown: They are exactly what the reviewer saw or wrote, or what was started.
        is_edited: A reviewer chose some of them.
        rejected_edit: What is wrong with the reviewer's edit, which was therefore left out.
    """

    arguments: Arguments
    is_as_shown: bool
    is_edited: bool = False
    rejected_edit: str | None = None


async def admit(job: Job) -> None:
    """Set the job's arguments and resources, or raise `Failure`."""
    tool, facts = await _resolve(job), job.facts
    try:
        if job.call.binding:
            # Hooks are not run again: what was approved or started is what runs.
            restored = restore(tool, job.call)
            job.arguments, facts.is_as_shown, job.is_edited, facts.rejected_edit = restored
        else:
            _check_parsed(job.call.proposal)
            given = migrate(tool, job.call.version, job.call.proposal.arguments)
            job.arguments = tool.validate(given)
            if not is_builtin(tool):
                await _apply_hooks(job, tool)
                _check_for_masks(job)
    except ToolError as error:
        raise invalid_arguments(error) from None
    except UsageError as error:  # a script's later call, which no resume could check beforehand
        raise blocked(error) from None
    _, arguments = job.valid
    try:
        job.ticket.resources = tool.invoker.resources(arguments.values, job.session.deps)
    except UsageError as error:
        raise blocked(error) from None


def recall_resources(job: Job) -> None:
    """A call that was not admitted still holds back later ones, if it names its resource."""
    if job.tool and not job.ticket.resources:
        with suppress(UsageError):
            values = job.snapshot().arguments
            job.ticket.resources = job.tool.invoker.resources(values, job.session.deps)


def restore(tool: Tool, call: CallState) -> Restored:
    """Validate a held or started call again.

    Raises:
        ToolError: The arguments no longer fit the tool.
        UsageError: They cannot be migrated to its version.
    """
    binding = call.binding
    assert binding is not None
    if call.phase is Phase.APPROVED and call.decided and call.decided.arguments is not None:
        try:
            return restore_edit(tool, binding, call.decided.arguments)
        except (ToolError, UsageError) as error:  # `migrate` may fail on the edit alone
            unedited = _restore_binding(tool, binding).arguments
            was_edited = call.held is not None and call.held.is_edited
            return Restored(unedited, False, was_edited, str(error))
    return _restore_binding(tool, binding)._replace(is_edited=call.was_edited)


def restore_edit(tool: Tool, binding: Binding, edited: JsonObject) -> Restored:
    """Validate a reviewer's edit of a binding. It raises as `restore` does."""
    if (migrated := migrate(tool, binding.version, edited)) != edited:
        return Restored(tool.validate(migrated), is_as_shown=False, is_edited=True)
    changes, shown = changes_in(edited, binding), binding.arguments
    given = (shown if binding.given is None else binding.given) | changes
    arguments = tool.restore(given, shown | changes)
    for name, value in changes.items():
        # Validation would read `{"amount": True}`, a reviewer's yes, as an amount of 1.
        if isinstance(value, bool) and type(arguments.json.get(name)) in (int, float):
            raise ToolError(f"{name}: must be a number (got {json.dumps(value)}).")
    # Validation may normalise what the reviewer wrote. The rest has to be as shown.
    written = {name: value for name, value in arguments.json.items() if name in changes}
    is_as_shown = arguments.json == shown | written or arguments.matches(shown | changes)
    return Restored(arguments, is_as_shown, is_edited=True)


def _restore_binding(tool: Tool, binding: Binding) -> Restored:
    shown = binding.arguments
    if (migrated := migrate(tool, binding.version, shown)) != shown:
        return Restored(tool.validate(migrated), is_as_shown=False)
    arguments = tool.restore(binding.given, shown)
    return Restored(arguments, is_as_shown=arguments.matches(shown))


def migrate(tool: Tool, version: int, arguments: JsonObject) -> JsonObject:
    """Arguments that were made for `version` of the tool, as its present version takes them."""
    check_version(tool, version)
    if version == tool.options.version or tool.options.migrate is None:
        return arguments
    try:
        return as_arguments(tool.options.migrate(version, deepcopy(arguments)))
    except Exception as error:
        raise UsageError(f"`migrate` failed on it with {error!r}. Correct the function.") from error


def check_version(tool: Tool, version: int) -> None:
    """Raise unless the tool can take calls that were made for `version` of it."""
    current = tool.options.version
    if version > current or (version < current and tool.options.migrate is None):
        remedy = "Give the tool a `migrate=` function." if version < current else "Use newer code."
        kind = UsageError if version < current else NeedsNewerCode
        raise kind(f"it was made for version {version}, and the tool is at {current}. {remedy}")


async def check_resumable(session: Session, *, is_withdrawing: bool) -> None:
    """Raise, before anything is recorded, if an open call can no longer be run as it was meant."""
    for call in (*session.state.detached, *session.state.batch):
        if call.has_ended:
            continue
        tool = session.catalog.find(call.tool_name)
        if session.lacks_deps_for(call, tool):
            raise MissingDeps(f"its open call {call.id} of {call.tool_name}")
        if composite := composite_of(tool):
            inner = (await composite.config.view()).catalog
            if call.id in session.state.scopes:
                nested = session.nested(call.id, composite)
                await check_resumable(nested, is_withdrawing=is_withdrawing)
        if not _may_run(call, is_withdrawing=is_withdrawing):
            continue
        try:
            _check_call(call, session.catalog)
            for callee in call.callees.values() if composite else ():
                if called := inner.find(callee.tool):
                    _check_callee(called, callee.version)
        except UsageError as error:
            raise _kind_of(error)(
                f"Call {call.id} of {call.tool_name} cannot be resumed: {error} "
                "The run is unchanged."
            ) from error.__cause__


def _may_run(call: CallState, *, is_withdrawing: bool) -> bool:
    if is_withdrawing or call.refusal:
        return call.phase is Phase.APPROVED
    if call.phase is Phase.RUNNING:
        return call.may_run_again
    return call.phase in (Phase.PROPOSED, Phase.AWAITING_APPROVAL, Phase.APPROVED)


def _check_call(call: CallState, catalog: Catalog) -> None:
    tool = catalog.find(call.tool_name)
    if tool is None:
        if call.binding or not catalog.tools:
            raise NeedsNewerCode(
                "the agent has no such tool. Give it the tool or start the tool's server, list the "
                "name in another's `former_names=`, or deny the call."
            )
    elif call.binding is None:
        migrate(tool, call.version, call.proposal.arguments)
    else:
        try:
            restore(tool, call)
        except ToolError as error:
            raise UsageError(
                "its arguments no longer fit the tool. Raise the tool's `version=` and give it "
                f"a `migrate=` function that makes them fit.\n{error}\n"
            ) from None


def _check_callee(tool: Tool, version: int) -> None:
    try:
        check_version(tool, version)
    except UsageError as error:
        raise _kind_of(error)(f"its script calls {tool.full_name}, and {error}") from None


def _kind_of(error: UsageError) -> type[UsageError]:
    return NeedsNewerCode if isinstance(error, NeedsNewerCode) else UsageError


async def _resolve(job: Job) -> Tool:
    if job.tool is None:
        view = job.session.view
        hidden = await job.session.unavailable(view.gated)
        offered = [tool for tool in view.given.tools if tool not in hidden]
        error = view.catalog.unknown(job.call.proposal.name, offered)
        raise Failure("error", "unknown_tool", str(error))
    return job.tool


def _check_parsed(proposal: ToolCall) -> None:
    if proposal.fault == "cut_off":
        raise Failure(
            "error",
            "cut_off",
            "The arguments were cut off before their end, so the tool did not run. "
            "Send less in one call, or split the work over several.",
        )
    if proposal.fault:
        raise Failure(
            "error",
            "malformed",
            f"The arguments are not a JSON object, so the tool did not run. "
            f"{_json_fault(proposal.raw or '')} Call it again with valid JSON.",
        )


def _check_for_masks(job: Job) -> None:
    """The secret is never put back in its place, since injected text could send it anywhere."""
    (tool, arguments), source = job.valid, job.call.taint.masked
    # A script or a sub-agent may mention a mask. The calls inside it are checked one by one.
    if source and not composite_of(tool) and has_mask(arguments.given):
        raise holds_mask(source)


def _json_fault(raw: str) -> str:
    try:
        json.loads(raw)
    except json.JSONDecodeError as error:
        start = max(error.pos - _QUOTED_CHARS // 2, 0)
        return f"{error.msg} at character {error.pos}, in: {raw[start : start + _QUOTED_CHARS]}\n"
    except (ValueError, RecursionError):
        pass
    return (
        f"It may nest {MAX_DEPTH} levels deep, and its numbers must be finite. "
        f"You sent: {raw[:_QUOTED_CHARS]}\n"
    )


async def _apply_hooks(job: Job, tool: Tool) -> None:
    for before in job.session.config.before:
        try:
            rewritten = await call_quick(before, job.snapshot(), job.context())
            if rewritten is not None:
                job.arguments = _rewrite(job, tool, rewritten)
        except Exception as error:
            raise blocked(error) from None


def _rewrite(job: Job, tool: Tool, rewritten: object) -> Arguments:
    if not isinstance(rewritten, Mapping):
        raise UsageError(
            f"A `before` hook returned a {type(rewritten).__name__}. Return None to let the call "
            "pass or a dict of arguments to rewrite it, or raise ToolError to block it."
        )
    _, before = job.valid
    after = as_arguments(rewritten)
    # A generated default that the hook merely passed on must not come to count as sent.
    passed_on = {
        k for k in before.json.keys() - before.identity.keys() if after.get(k) == before.json[k]
    }
    try:
        if not passed_on:
            return tool.validate(after)
        return tool.restore({k: v for k, v in after.items() if k not in passed_on}, after)
    except ToolError as error:
        raise UsageError(f"A `before` hook returned invalid arguments. {error}") from None
