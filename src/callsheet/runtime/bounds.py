"""Results that are too large to send: their previews, and the tool that reads the rest."""

import re
from collections.abc import Sequence
from itertools import islice
from typing import Any

from callsheet.errors import ToolError
from callsheet.journal.records import Finished
from callsheet.runtime.job import job_of
from callsheet.runtime.roles import builtin
from callsheet.tools.context import Context
from callsheet.tools.tool import tool

_RESULTS_PER_TURN = 5  # a turn's results together may be this many times `result_chars`
_NOTICE_CHARS = 250  # room for what a preview or a page says about itself
_LEAST_PREVIEW = 50
_MATCH_CONTEXT = 120


def bound(ends: Sequence[Finished], result_chars: int) -> dict[str, str]:
    """By call id, the previews of the results that do not fit their own budget or the turn's."""
    sizes = [len(end.text) for end in ends]
    if sum(sizes) <= result_chars:
        return {}
    share = _fair_share(sizes, result_chars)
    return {end.call_id: _preview(end, share) for end in ends if len(end.text) > share}


def _fair_share(sizes: list[int], result_chars: int) -> int:
    """The largest cap that keeps the sum in budget. Small results leave room for large ones."""
    room = result_chars * _RESULTS_PER_TURN
    for position, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - position)
        if min(size, result_chars) > share:
            return max(share, _LEAST_PREVIEW + _NOTICE_CHARS)
        room -= min(size, result_chars)
    return result_chars


def _preview(end: Finished, share: int) -> str:
    shown = _text_room(share)
    return (
        f"{end.text[:shown]}\n[Showing {shown} of {len(end.text)} characters. For more, call "
        f'read_result with handle "{end.call_id}" and offset {shown}, or with a text to search.]'
    )


def _text_room(chars: int) -> int:
    return max(chars - _NOTICE_CHARS, _LEAST_PREVIEW)


@builtin
@tool(effect="read")
async def read_result(
    ctx: Context[Any], handle: str, offset: int = 0, search: str | None = None
) -> str:
    """Read more of a tool result that was cut short. Use it only with a handle you were given.

    Args:
        handle: The handle named in the shortened result.
        offset: The character to start from.
        search: Show only the passages that contain this text.
    """
    session = job_of(ctx).session
    call = session.state.calls.get(handle)
    # Another conversation's result would come without its taint.
    if call is None or call.finished is None or call.parent != session.state.parent:
        raise ToolError(f"This run has no result with the handle {handle!r}. Use what you have.")
    text = call.finished.text
    if not 0 <= offset < len(text):
        raise ToolError(f"offset must be from 0 to {len(text) - 1}.", fixable=True)
    room = _text_room(session.result_chars)
    return _passages(text, search, offset, room) if search else _page(text, offset, room)


def _page(text: str, offset: int, room: int) -> str:
    stop = min(offset + room, len(text))
    onward = f"Go on from offset {stop}." if stop < len(text) else "That is the end."
    return f"{text[offset:stop]}\n[Characters {offset} to {stop} of {len(text)}. {onward}]"


def _passages(text: str, search: str, offset: int, room: int) -> str:
    around = min(_MATCH_CONTEXT, room // 4)
    most = max(room // (2 * around + len(search) + 20), 1)
    pattern = re.compile(re.escape(search), re.IGNORECASE)
    matches = list(islice(pattern.finditer(text, offset), most + 1))
    lines = [
        f"[at {match.start()}] {text[max(match.start() - around, 0) : match.end() + around]}"
        for match in matches[:most]
    ]
    if len(matches) > most:
        lines.append(f"[There are more matches from offset {matches[most].start()}.]")
    return "\n".join(lines) or f"No match from offset {offset} on."
