"""Text and JSON that are safe to store, to send and to print."""

import hashlib
import json
import re
import unicodedata
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]

_SORTED = json.JSONEncoder(sort_keys=True)
_UNSENDABLE = re.compile("[\x00\ud800-\udfff]")
_CONTROLS = [code for code in range(0xA0) if unicodedata.category(chr(code)) == "Cc"]
_DIRECTION_OVERRIDES = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_SURROGATES = range(0xD800, 0xE000)
_ESCAPES = {
    code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *_DIRECTION_OVERRIDES, *_SURROGATES)
} | str.maketrans({"\n": "\n", "\t": "\t", "\r": ""})


def clean_text(text: str) -> str:
    """Replace NULs and lone surrogates, which stores and providers refuse, with U+FFFD."""
    if text.isascii() and "\x00" not in text:
        return text
    return _UNSENDABLE.sub("\ufffd", text)


def clean_json(value: Any) -> Any:
    """`clean_text` for every string and key of a JSON value."""
    if isinstance(value, str):
        return clean_text(value)
    if isinstance(value, dict):
        return {clean_text(key): clean_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [clean_json(item) for item in value]
    return value


def printable(text: str) -> str:
    r"""Escape control characters, as `\x1b`, so that a terminal shows them and does not obey them.

    Each character is escaped by itself, so streamed text can be passed in piece by piece.
    """
    return text.translate(_ESCAPES)


def exact_json(data: object) -> str:
    """Format data as one line of JSON, unmasked, with non-printing characters escaped."""
    text = json.dumps(data, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


def camel_case(name: str) -> str:
    """Turn `snake_case` into `snakeCase`."""
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def digest(*values: Any) -> str:
    """A hash of JSON values that is the same in every process, whatever their key order."""
    return hashlib.sha256(_SORTED.encode(values).encode()).hexdigest()[:32]
