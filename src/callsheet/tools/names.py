"""Tool names that every provider accepts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from callsheet.text import digest

_LIMIT = 64
_DIGEST_CHARS = 8
_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]+")


def legal_name(name: str) -> str:
    """`name` itself if it is portable, or else a readable name that is."""
    if _PORTABLE.fullmatch(name):
        return name
    spelling = _spell(name)
    return spelling if len(spelling) <= _LIMIT else _with_digest(name)


def wire_names(full_names: Iterable[str]) -> dict[str, str]:
    """A distinct legal name for each name, whatever their order. Portable names are kept."""
    names = {name: legal_name(name) for name in sorted(full_names)}
    claims = Counter(names.values())
    for name, legal in names.items():
        if legal == name or claims[legal] == 1:
            continue
        attempt = 0
        while (distinct := _with_digest(name, attempt)) in claims:
            attempt += 1
        names[name] = distinct
        claims[distinct] = 1
    return names


def _spell(name: str) -> str:
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spelling = _ILLEGAL.sub("_", "".join(letters))
    return spelling if _PORTABLE.match(spelling) else f"_{spelling}"


def _with_digest(name: str, attempt: int = 0) -> str:
    stem = _spell(name)[: _LIMIT - _DIGEST_CHARS - 1]
    return f"{stem}_{digest(name, attempt)[:_DIGEST_CHARS]}"
