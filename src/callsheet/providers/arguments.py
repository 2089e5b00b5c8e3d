"""Parses the argument text that a model wrote into a `ToolCall`.

Broken JSON is never completed, since a guess could run a call that the model did not mean.
"""

import json
import math
import re
from collections.abc import Iterable
from typing import Any

from pydantic_core import to_json

from callsheet.messages import ToolCall
from callsheet.providers.backend import CallFragment
from callsheet.text import clean_json, clean_text
from callsheet.tools.schemas import oversize

MAX_DEPTH = 64

_MAYBE_UNSENDABLE = re.compile(r"\\u(?:0000|[dD][89a-fA-F])")


def parse_call(call_id: str, name: str, text: str, *, cut_off: bool = False) -> ToolCall:
    """A call with its arguments, or with a `fault`. Text that was `cut_off` is not parsed."""
    call_id, name, sendable = clean_text(call_id), _bare_name(name), clean_text(text)
    if cut_off:
        return ToolCall(call_id, name, {}, fault="cut_off", raw=sendable)
    repairs: tuple[str, ...] = ()
    try:
        value = _load(sendable)
        if isinstance(value, str):
            value = _load(value)
            repairs = ("decoded the arguments from a JSON string",)
        if not isinstance(value, dict):
            raise ValueError("the arguments are not an object")
    except (ValueError, RecursionError):
        return ToolCall(call_id, name, {}, fault="malformed", raw=sendable)
    arguments = clean_json(value) if _MAYBE_UNSENDABLE.search(sendable) else value
    if arguments != value or sendable != text:
        repairs += ("replaced characters that cannot be encoded",)
    return ToolCall(call_id, name, arguments, repairs=repairs)


def call_fragment(position: int, call_id: str, name: str, text: str) -> CallFragment:
    """A piece of a call's argument text, safe to display."""
    return CallFragment(position, clean_text(call_id), _bare_name(name), clean_text(text))


def argument_text(arguments: Any) -> str:
    """Arguments as text, from a server that may have sent them as a value or left them out."""
    if isinstance(arguments, str):
        return arguments
    return "" if arguments is None else json.dumps(arguments)


def join_fragments(fragments: Iterable[str]) -> str:
    """Join streamed text, repairing any surrogate pair that was split between fragments."""
    text = "".join(fragments)
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "surrogatepass")


def sendable_json(value: Any) -> Any:
    """`clean_json` with a fast path for a reply that has nothing to clean, as nearly all do."""
    try:
        is_clean = b"\\u0000" not in to_json(value)
    except ValueError:  # a lone surrogate
        is_clean = False
    return value if is_clean else clean_json(value)


def _bare_name(name: str) -> str:
    """A name without what servers' parsers leave on it: white space, or a `<|channel|>` token."""
    return clean_text(name).partition("<|")[0].strip()


def _load(text: str) -> Any:
    value = _DECODER.decode(text) if text.strip() else None
    may_be_deep = text.count("{") + text.count("[") > MAX_DEPTH
    if may_be_deep and oversize([value], depth=MAX_DEPTH + 1, values=len(text)):
        raise ValueError("the arguments are nested too deeply")
    return {} if value is None else value


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError(f"{literal} is not a finite number")
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
