"""Detects calls that a model wrote as text, as when the server's parser does not suit it."""

import json
import logging
import re
from collections.abc import Sequence, Set
from dataclasses import replace

from callsheet.messages import Message, Prompt, Reply, Results, ToolCall
from callsheet.providers.arguments import argument_text, parse_call

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_MARKUP = re.compile(r"<tool_call>|\[TOOL_CALLS\]|<function=|<\|python_tag\|>")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)
_LAYOUT = re.compile(r"\\[nrt]|[\s\\]")


log = logging.getLogger("callsheet")


class TextCallDetector:
    """Checks one model's replies that have no calls, and warns at most once."""

    def __init__(self, model: str, *, recover: bool) -> None:
        self._model = model
        self._recover = recover
        self._warned = False

    def review(self, reply: Reply, offered: Set[str], history: Sequence[Message]) -> Reply:
        """The reply as it is or, if recovery is on and safe, with its text turned into calls."""
        if not (offered and reply.stop == "end" and _looks_like_call(reply.text, offered)):
            return reply
        if not self._warned:
            self._warned = True
            log.warning(
                "%s wrote a tool call as text. The server's tool-call parser or chat template "
                "probably does not suit the model. Mend that, or see Model(recover_calls=True).",
                self._model,
            )
        return _recovered(reply, offered, history) if self._recover else reply


def _looks_like_call(text: str, offered: Set[str]) -> bool:
    """Whether the text has a call's markup outside code, or is a call and nothing else."""
    if _MARKUP.search(text):
        return bool(_MARKUP.search(_CODE.sub("", text)))
    return text.lstrip().startswith("{") and _call(text, offered) is not None


def _recovered(reply: Reply, offered: Set[str], history: Sequence[Message]) -> Reply:
    """The reply as calls, if its text is nothing but calls to offered tools.

    A call with other text around it may be only an example. A call that also appears in a prompt or
    a result may be a prompt injection that the model is quoting. Neither is recovered.
    """
    bodies = _bodies(reply.text.strip())
    calls = tuple(call for body in bodies if (call := _call(body, offered)))
    if not calls or len(calls) < len(bodies) or _copied_from_history(bodies, history):
        return reply
    return replace(reply, text="", calls=calls, native=None)


def _bodies(text: str) -> list[str]:
    if not (text.startswith(_OPEN) and text.endswith(_CLOSE)):
        return [text]
    return re.split(rf"{_CLOSE}\s*{_OPEN}", text.removeprefix(_OPEN).removesuffix(_CLOSE))


def _call(body: str, offered: Set[str]) -> ToolCall | None:
    try:
        written = json.loads(body)
    except (ValueError, RecursionError):
        return None
    match written:
        case {"name": str(name), "arguments": given} | {"name": str(name), "parameters": given}:
            call = parse_call("", name, argument_text(given))
            if name in offered and len(written) == 2 and not call.fault:
                return replace(call, repairs=(*call.repairs, "recovered the call from text"))
    return None


def _copied_from_history(bodies: list[str], history: Sequence[Message]) -> bool:
    texts = [message.text for message in history if isinstance(message, Prompt)]
    texts += [
        r.text for message in history if isinstance(message, Results) for r in message.results
    ]
    read = _LAYOUT.sub("", "".join(texts))
    return any(_LAYOUT.sub("", body) in read for body in bodies)
