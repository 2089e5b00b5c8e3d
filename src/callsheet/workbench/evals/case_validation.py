"""Finds expected arguments that the tool's schema rules out.

These are errors in the case. Left in, they would be scored as the model's mistakes.
"""

from collections.abc import Iterator
from typing import Any

from callsheet.text import JsonObject
from callsheet.tools.schemas import is_closed, shapes, takes
from callsheet.tools.wording import listing, place, quote


def case_errors(
    wanted: Any, schemas: list[Any], root: JsonObject, path: tuple[str | int, ...]
) -> Iterator[str]:
    """Yield misspelt names and wrongly quoted values. `wanted` must fit one of `schemas`."""
    choices = [s for s in shapes({"anyOf": schemas}, root) if s.get("type") != "null"]
    match wanted:
        case {"$one_of": options}:
            for option in options:
                yield from case_errors(option, schemas, root, path)
        case {"$contains": str()} | str():
            if not takes(choices, "string"):
                yield f"{place(path)} is never text. Write its value without quotes."
        case int() | float():
            if choices and all(shape.get("type") == "string" for shape in choices):
                yield f"{place(path)} is text. Put {quote(wanted)} in quotes."
        case list():
            inner = [None if "prefixItems" in shape else shape.get("items") for shape in choices]
            for index, item in enumerate(wanted):
                yield from case_errors(item, inner, root, (*path, index))
        case dict():
            known = {name: None for shape in choices for name in shape.get("properties", {})}
            for name, item in wanted.items():
                if name not in known and all(map(is_closed, choices)):
                    yield f"{place(path)} has no {quote(name)}. It has {listing(known) or 'none'}."
                inner = [shape.get("properties", {}).get(name) for shape in choices]
                yield from case_errors(item, inner, root, (*path, name))
