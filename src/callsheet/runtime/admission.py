"""From a proposal to a valid call: resolve, parse, validate, hooks."""

import json
from collections.abc import Mapping
from contextlib import suppress

from callsheet.concurrency.callbacks import call_quick
from callsheet.errors import ToolError, UsageError
from callsheet.messages import ToolCall
from callsheet.providers.arguments import MAX_DEPTH
from callsheet.runtime.bindings import migrate, restore
from callsheet.runtime.failures import Failure, blocked
from callsheet.runtime.job import Job
from callsheet.runtime.roles import is_builtin
from callsheet.tools.arguments import Arguments, as_arguments
from callsheet.tools.tool import Tool

_QUOTED_CHARS = 200


async def admit(job: Job) -> None:
    """Set the job's arguments and resources, or raise `Failure`."""
    tool = await _resolve(job)
    try:
        if job.history.binding:
            # Hooks have had their say: what was approved or begun is what runs.
            job.given, job.arguments, job.is_approved = restore(tool, job.history)
        else:
            _check_parsed(job.history.proposal)
            job.given = migrate(tool, job.history.version, job.given)
            job.arguments = tool.validate(job.given)
            if not is_builtin(tool):
                await _apply_hooks(job, tool)
    except ToolError as error:
        raise Failure("error", "invalid_arguments", str(error), error) from None
    _, arguments = job.valid
    try:
        job.ticket.resources = tool.invoker.resources(arguments.values, job.session.deps)
    except UsageError as error:
        raise blocked(error) from None


def guess_resources(job: Job) -> None:
    """A write that was never admitted still holds back later ones, if it names its resource."""
    if job.tool and not job.ticket.resources:
        with suppress(UsageError):
            job.ticket.resources = job.tool.invoker.resources(
                job.call().arguments, job.session.deps
            )


async def _resolve(job: Job) -> Tool:
    if job.tool is None:
        menu = job.session.menu
        hidden = await job.session.unavailable(menu.gated)
        offered = [tool for tool in menu.given.tools if tool not in hidden]
        error = menu.catalog.unknown(job.history.proposal.name, offered)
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
    for before in job.session.rules.before:
        try:
            rewritten = await call_quick(before, job.call(), job.context)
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
    job.given = as_arguments(rewritten)
    try:
        return tool.validate(job.given)
    except ToolError as error:
        raise UsageError(f"A `before` hook returned invalid arguments. {error}") from None
