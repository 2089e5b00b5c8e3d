"""Collects the secret values that the application gave us, directly or inside its deps."""

import itertools
import json
import sys
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from types import MappingProxyType, ModuleType
from typing import Any
from urllib.parse import quote, quote_plus

from callsheet.errors import UsageError

SHORTEST_SECRET = 6
# Deps may hold a whole application, so the search for secrets in them is bounded.
_MAX_DEPTH = 4
_MAX_OBJECTS = 2000
_LEAVES = (str, bytes, int, float, type(None), type, ModuleType)


def given_secrets(secrets: Iterable[object]) -> frozenset[str]:
    """Check `Scrubber(secrets=)`, and return every encoding of each value."""
    if isinstance(secrets, (str, bytes, Mapping, *_secret_types())):
        raise UsageError("secrets= takes a list of values: write secrets=[value].")
    values = [_plain_value(secret) for secret in secrets]
    for position, value in enumerate(values):
        if len(value) < SHORTEST_SECRET:
            raise UsageError(
                f"secrets[{position}] has under {SHORTEST_SECRET} characters, so masking it "
                "would damage ordinary text. Use a longer secret, or leave it out."
            )
    return _encodings(values)


def secrets_inside(holders: Iterable[object]) -> frozenset[str]:
    """Every encoding of each SecretStr and SecretBytes inside these objects.

    The search is breadth-first, so that it misses only the deepest objects when it hits its limits.
    """
    queue = deque((holder, 0) for holder in holders if not isinstance(holder, _LEAVES))
    secret_types = _secret_types()
    values: list[str] = []
    budget = _MAX_OBJECTS
    while queue and secret_types:
        holder, depth = queue.popleft()
        if isinstance(holder, secret_types):
            values.append(_plain_value(holder))
        elif depth < _MAX_DEPTH:
            parts = list(itertools.islice(_parts(holder), min(budget, _MAX_OBJECTS // 4)))
            budget -= len(parts)
            queue.extend((part, depth + 1) for part in parts if not isinstance(part, _LEAVES))
    return _encodings(value for value in values if len(value) >= SHORTEST_SECRET)


def _parts(holder: object) -> Iterator[object]:
    """The objects that `holder` contains. Properties are not read, as one may query a database."""
    with suppress(Exception):  # a proxy may raise anything, and another thread may change a dict
        if isinstance(holder, dict | MappingProxyType):
            yield from holder.values()
        elif isinstance(holder, list | tuple | set | frozenset):
            yield from holder
        else:
            state: Any = object.__getstate__(holder)  # `__dict__`, paired with slots if any
            for attributes in state if isinstance(state, tuple) else [state]:
                yield from (attributes or {}).values()


def _secret_types() -> tuple[type, ...]:
    """Pydantic's secret types, without the slow import. Until it is imported, none can exist."""
    types = sys.modules.get("pydantic.types")
    return (types.SecretStr, types.SecretBytes) if types else ()


def _plain_value(secret: object) -> str:
    value = secret.get_secret_value() if hasattr(secret, "get_secret_value") else secret
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if not isinstance(value, str):
        raise UsageError(
            f"A secret must be a str or SecretStr, not {type(value).__name__}. "
            "If it comes from the environment, check that the variable is set."
        )
    return value.strip()  # a secret read from a file ends in a newline that is never sent


def _encodings(values: Iterable[str]) -> frozenset[str]:
    """Each value as it would appear in a URL, in JSON or in a repr."""
    forms: set[str] = set()
    for value in values:
        raw = value.encode(errors="backslashreplace")
        escaped = json.dumps(value)[1:-1]
        forms |= {value, repr(value)[1:-1], quote(raw), quote(raw, safe=""), quote_plus(raw)}
        forms |= {escaped, escaped.replace("/", "\\/"), json.dumps(escaped)[1:-1]}
        forms.add(json.dumps(value, ensure_ascii=False)[1:-1])
    return frozenset(forms)
