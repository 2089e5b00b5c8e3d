"""A result as plain lines, since a small model echoes or misreads JSON."""

import json
from collections.abc import Iterator
from typing import Any


def outline(text: str) -> str:
    """JSON as `key: value` lines and `- ` items, numbers as written. Other text is unchanged."""
    try:
        return "\n".join(_lines(json.loads(text, parse_float=str, parse_int=str)))
    except (ValueError, RecursionError):
        return text


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            if isinstance(item, dict | list) and item:
                yield f"{key}:"
                yield from (f"  {line}" for line in _lines(item))
            else:
                yield f"{key}: {_inline(item)}"
    elif isinstance(value, list) and value:
        yield from (f"- {_inline(item)}" for item in value)
    else:
        yield _inline(value)


def _inline(value: Any, *, nested: bool = False) -> str:
    if isinstance(value, dict) and value:
        text = ", ".join(f"{key}: {_inline(item, nested=True)}" for key, item in value.items())
    elif isinstance(value, list) and value:
        text = ", ".join(_inline(item, nested=True) for item in value)
    elif isinstance(value, str):
        return value
    else:
        return json.dumps(value) if isinstance(value, bool | float) else "none"
    return f"({text})" if nested else text
