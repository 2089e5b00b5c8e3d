"""Text and JSON that are safe to store and to send."""

import hashlib
import json
import re
from typing import Any, TypeAlias

JsonObject: TypeAlias = dict[str, Any]

_UNSENDABLE = re.compile("[\x00\ud800-\udfff]")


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


def camel_case(name: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), name)


def digest(*values: Any) -> str:
    """A name for some JSON values that is the same in every process, whatever their key order."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]
