"""Tool names that every provider accepts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable

from callsheet.text import digest

_MAX_CHARS = 64
_DIGEST_CHARS = 8
_PORTABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_ILLEGAL = re.compile(r"[^A-Za-z0-9_-]+")


def legal_name(name: str) -> str:
    """`name` if every provider accepts it, or else a similar name that they do."""
    if _PORTABLE.fullmatch(name):
        return name
    spelling = _transliterate(name)
    return spelling if len(spelling) <= _MAX_CHARS else _with_digest(name)


def wire_names(full_names: Iterable[str]) -> dict[str, str]:
    """Map each name to a distinct legal one, regardless of order. Legal names are unchanged."""
    names = {name: legal_name(name) for name in sorted(full_names)}
    uses = Counter(names.values())
    for name, legal in names.items():
        if legal == name or uses[legal] == 1:
            continue
        attempt = 0
        while (distinct := _with_digest(name, attempt)) in uses:
            attempt += 1
        names[name] = distinct
        uses[distinct] = 1
    return names


def with_name(name: str, description: str) -> str:
    """The description, after the name if its ASCII spelling loses letters, as in Chinese."""
    if name.isascii() or _without_accents(name).isascii():
        return description
    return f"{name}: {description}" if description else name


def _without_accents(name: str) -> str:
    return "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))


def _transliterate(name: str) -> str:
    spelling = _ILLEGAL.sub("_", _without_accents(name))
    return spelling if _PORTABLE.match(spelling) else f"_{spelling}"


def _with_digest(name: str, attempt: int = 0) -> str:
    stem = _transliterate(name)[: _MAX_CHARS - _DIGEST_CHARS - 1]
    return f"{stem}_{digest(name, attempt)[:_DIGEST_CHARS]}"
