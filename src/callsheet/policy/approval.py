"""When a call needs approval, and what may be recorded about a call from outside its run."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from callsheet.errors import RunBusy, UsageError
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Binding, Decided, Finished, Held, Settled
from callsheet.messages import Taint
from callsheet.policy.origin import NOWHERE, Provenance
from callsheet.text import JsonObject, digest
from callsheet.tools.arguments import as_arguments
from callsheet.tools.tool import Tool
from callsheet.tools.wording import quote

_NAMED_PATHS = 5
_ADVICE = "To be asked less, declare"


def taint_reason(tool: Tool, taint: Taint) -> str | None:
    """Why a call whose author had received `taint` cannot be trusted, if it cannot."""
    options = tool.options
    if taint.untrusted is None or options.allow_tainted:
        return None
    if options.effect != "read":
        return f"it has a side effect and follows untrusted content from {taint.untrusted}"
    if options.untrusted and taint.private:
        return (
            f"it could carry out private data from {taint.private} "
            f"and follows untrusted content from {taint.untrusted}"
        )
    return None


def explained(reason: str, tool: Tool, taint: Taint, provenance: Provenance) -> str:
    """A reason from `taint_reason`, with where each argument came from and how to hold fewer."""
    sentences = [reason]
    if provenance.unknown:
        values = _values_of(provenance.unknown[:_NAMED_PATHS])
        sentences.append(f"Neither the user nor a result vouched for the {values}")
    sentences += _source_sentences(provenance.sources)
    if provenance.unknown is None:
        sentences.append(_how_to_declare(tool, taint.untrusted or ""))
    return ". ".join(sentences)


def without_advice(reason: str) -> str:
    """A reason from `explained`, for a reviewer who does not write the program."""
    return reason.rpartition(f". {_ADVICE} ")[0] or reason


def _source_sentences(sources: Mapping[str, str]) -> Iterator[str]:
    """One sentence for each source, which names all the arguments that came from it."""
    for source in dict.fromkeys(sources.values()):
        paths = [path for path in sources if sources[path] == source]
        if source == NOWHERE:
            verb = "appears" if len(paths) == 1 else "appear"
            yield f"The {_values_of(paths)} {verb} nowhere earlier in the run"
        else:
            yield f"The {_values_of(paths)} came {source}"


def _values_of(paths: Sequence[str]) -> str:
    # Paths are quoted, as the model chooses some of their keys, and could word one as a source.
    *others, last = map(quote, paths)
    return f"values of {', '.join(others)} and {last}" if others else f"value of {last}"


def _how_to_declare(tool: Tool, source: str) -> str:
    """The declarations that would replace the defaults behind a hold."""
    ways = ['effect="read" if the tool only reads'] if tool.options.effect == "write" else []
    ways += ["origin= for its arguments", "untrusted=False on a tool or Document that is safe"]
    advice = f"{_ADVICE} {', or '.join(ways)}"
    if tool.namespace or "." in source:  # as every tool of an MCP server has
        advice += '. For an MCP server, use trusted="hints" or overrides='
    return advice


def has_expired(held: Held) -> bool:
    """Whether the time to approve and run the call is over."""
    return held.expires is not None and time.time() > held.expires


def decision(
    call: CallState,
    *,
    approved: bool,
    by: str | None,
    reason: str | None = None,
    edits: Mapping[str, Any] | None = None,
) -> Decided | None:
    """The record of a decision, or `None` if the same one was delivered before."""
    call_id, held = call.id, call.held
    if held is None:
        raise UsageError(f"Call {call_id!r} does not wait for approval. See `run.pending`.")
    arguments = _unedited(held.binding) | as_arguments(edits, generated=True) if edits else None
    if earlier := call.decided:
        if (earlier.approved, earlier.arguments) == (approved, arguments):
            return None
        verdict = "approved" if earlier.approved else "denied"
        raise UsageError(
            f"Call {call_id!r} was already {verdict} by {earlier.by or 'someone'}, "
            "and a decision is final."
        )
    if call.phase is not Phase.AWAITING_APPROVAL or (approved and has_expired(held)):
        raise UsageError(
            f"The request to approve call {call_id!r} has expired or was withdrawn. "
            "Resume the run, and the model can ask again."
        )
    return Decided(call_id, call.holds, approved, by, reason, arguments)


def changes_in(edited: JsonObject, binding: Binding) -> JsonObject:
    """The arguments of an edited decision that the reviewer set."""
    before = _unedited(binding)
    # Digests are compared because Python counts 1 and True as equal.
    return {
        name: value
        for name, value in edited.items()
        if name not in before or digest(value) != digest(before[name])
    }


def settlement(
    call: CallState, result: Finished, by: str | None, *, is_running: bool
) -> Settled | None:
    """The record of an outcome from outside, or `None` if the same one was delivered before.

    `is_running` says that some process has the call's run.
    """
    if earlier := call.settled:
        if _content(earlier.result) == _content(result):
            return None
        raise UsageError(
            f"Call {call.id!r} was already settled as {earlier.result.outcome!r} by "
            f"{earlier.by or 'someone'}, with another result, and the first one stands."
        )
    if call.phase is Phase.RUNNING and is_running:
        raise RunBusy(f"Call {call.id!r} is still running. Settle it once it waits or is unknown.")
    was_cut_off = call.phase is Phase.RUNNING and call.is_write
    if not (was_cut_off or call.phase in (Phase.AWAITING_RESULT, Phase.UNKNOWN)):
        how = f"has ended as {call.result.outcome!r}" if call.result else f"is {call.phase.value}"
        raise UsageError(
            f"Call {call.id!r} {how}. Only a call that waits for a result, or whose outcome is "
            "unknown, can be settled."
        )
    return Settled(call.id, result, by)


def _content(result: Finished) -> object:
    # A judge is not given the files' bytes.
    images = [image.media_type for image in result.images]
    documents = [document.media_type for document in result.documents]
    return result.outcome, result.text, images, documents, result.value


def _unedited(binding: Binding) -> JsonObject:
    """Defaults are spelled out as they were shown, since they may come out differently later."""
    given = binding.given or {}
    defaults = {name: value for name, value in binding.arguments.items() if given.get(name) is None}
    return given | defaults
