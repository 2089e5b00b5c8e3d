"""Undoes the ways in which gateways repeat a streaming call, or its arguments.

Only an exact repeat or an empty placeholder is ever dropped. Two versions that disagree are left
side by side, which is not JSON, so the call is malformed and does not run.
"""

import json
import re
from collections.abc import Hashable, Sequence

from callsheet.messages import ToolCall
from callsheet.providers.arguments import join_fragments
from callsheet.providers.errors import ProviderError

_DECODER = json.JSONDecoder()
_SPACE = re.compile(r"\s*")
_PLACEHOLDER = re.compile(r"\s*(?:\{\s*\}\s*|null\s*)?")


def is_placeholder(text: str) -> bool:
    """Whether argument text says nothing, so that the real arguments may be yet to come."""
    return _PLACEHOLDER.fullmatch(text) is not None


def streamed_arguments(fragments: Sequence[str]) -> str:
    """A call's argument text, with what its fragments repeat left out."""
    pieces = list(filter(None, fragments))
    text = join_fragments(pieces)
    if len(pieces) < 2 or (text.count("{") < 2 and "null" not in text):
        return text
    if versions := _versions(text):
        meant = [version for version in versions if not is_placeholder(version)] or ["{}"]
        return meant[0] if len(meant) == 1 or len(set(map(_canonical, meant))) == 1 else text
    # Some servers send all of the text so far each time, or start again from the beginning.
    if is_placeholder(pieces[0]):
        del pieces[0]
    *earlier, last = pieces
    restates = all(map(last.startswith, earlier)) or last.startswith("".join(earlier))
    return last if restates else text


def repeated(calls: Sequence[ToolCall], keys: Sequence[Hashable] | None = None) -> set[int]:
    """The positions of the streamed calls that are only a copy or a placeholder of another.

    Two calls can be one if they have the same name and key. The key is the id, unless `keys` are
    given, and an empty key matches nothing.
    """
    groups: dict[Hashable, list[int]] = {}
    for position, call in enumerate(calls):
        if key := keys[position] if keys else call.id:
            groups.setdefault((key, call.name), []).append(position)
    dropped: set[int] = set()
    for group in groups.values():
        if len(group) > 1:
            meant = [n for n in group if calls[n].arguments or calls[n].fault] or group
            first = {_content(calls[n]): n for n in reversed(meant)}
            dropped |= set(group) - set(first.values())
    return dropped


def check_announced(calls: Sequence[ToolCall], announced: Sequence[ToolCall]) -> None:
    """Refuse a reply that does not begin with the calls that may already have started."""
    if list(calls[: len(announced)]) != list(announced):
        raise ProviderError(
            "The stream went back to a call that was complete", kind="bad_reply", retryable=True
        )


def _versions(text: str) -> list[str]:
    """The JSON values that stand side by side in the text; none if it holds anything else."""
    versions, start = [], 0
    while (space := _SPACE.match(text, start)) and space.end() < len(text):
        try:
            _, end = _DECODER.raw_decode(text, space.end())
        except (ValueError, RecursionError):
            return []
        versions.append(text[start:end])
        start = end
    return [text] if len(versions) == 1 else versions


def _canonical(version: str) -> str:
    return json.dumps(json.loads(version), sort_keys=True)


def _content(call: ToolCall) -> Hashable:
    return call.fault, call.raw, json.dumps(call.arguments, sort_keys=True)
