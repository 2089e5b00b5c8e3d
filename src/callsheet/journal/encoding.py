"""Records as JSON, derived from their dataclasses.

Each object names its class under `$kind` and leaves out the fields that have their default. So
class names, field names and defaults are all part of the format. A store keeps large files
apart, so that they are stored once and read only where they are needed.
"""

import hashlib
import json
import re
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from dataclasses import Field, fields, is_dataclass
from functools import cache, partial
from types import UnionType
from typing import Any, TypeAlias, Union, get_args, get_origin, get_type_hints

from callsheet.errors import StoreError

FORMAT = 2

# The contents of files, by their digests.
Files: TypeAlias = dict[str, bytes]

_KIND = "$kind"
_FILE = re.compile(r'"sha256:([0-9a-f]{64})"')
_INLINE_BYTES = 2048


def encode(value: object, files: Files | None = None) -> str:
    """With `files`, each large file goes there, and the text has only its digest."""
    try:
        return json.dumps(value, separators=(",", ":"), default=partial(_plain, files))
    except (TypeError, ValueError) as error:
        raise StoreError(
            f"A {type(value).__name__} record cannot be stored: {error}. Give it JSON values only."
        ) from error


def decode(text: str, hint: Any, files: Files | None = None) -> Any:
    """The value of type `hint` that `text` encodes. Without `files`, those kept apart are empty."""
    try:
        return _builder(hint)(json.loads(text), files)
    except (TypeError, ValueError, KeyError, AttributeError) as error:
        raise StoreError(
            f"The store holds a damaged record ({error}). Restore the store from a backup."
        ) from error


def stored_file(data: bytes, files: Files | None) -> str:
    """A small file in base64, or the digest of a large one, which is added to `files`."""
    if files is None or len(data) <= _INLINE_BYTES:
        return b64encode(data).decode()
    files[digest := hashlib.sha256(data).hexdigest()] = data
    return f"sha256:{digest}"


def stored_bytes(stored: str, files: Files | None) -> bytes:
    """The reverse of `stored_file`."""
    _, is_apart, digest = stored.partition("sha256:")
    if is_apart:
        return b"" if files is None else files[digest]
    return b64decode(stored, validate=True)


def files_named_in(texts: Iterable[str]) -> set[str]:
    """The digests of the files that encoded values may refer to."""
    return {digest for text in texts for digest in _FILE.findall(text)}


def _plain(files: Files | None, value: Any) -> Any:
    if isinstance(value, bytes):
        return stored_file(value, files)
    kind: Any = type(value)
    plain = {_KIND: kind.__name__}
    for name, default in _defaults(kind).items():
        item = getattr(value, name)
        if item is not default and (type(item) is not type(default) or item != default):
            plain[name] = item
    return plain


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """The fields that are stored. A `live` one holds Python values, which are not."""
    if not is_dataclass(kind):
        raise TypeError(f"a {kind.__name__} is not JSON")
    return {field.name: _default(field) for field in fields(kind) if field.name != "live"}


def _default(field: Field[Any]) -> Any:
    # Any other factory, such as the clock, would give another value when the record is read.
    return {} if field.default_factory is dict else field.default


_Builder: TypeAlias = Callable[[Any, Files | None], Any]


@cache
def _builder(hint: Any) -> _Builder:
    """What turns JSON into a value of the type. It is worked out once for each type."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {kind.__name__: kind for kind in options if hasattr(kind, "__dataclass_fields__")}
    items = {get_origin(option): get_args(option) for option in options}
    if kinds:
        return partial(_build_object, kinds)
    if hint is bytes:
        return stored_bytes
    if tuple in items:
        return partial(_build_tuple, _builder(items[tuple][0]))
    if dict in items and (build := _builder(items[dict][1])) is not _as_is:
        return lambda plain, files: plain and {k: build(v, files) for k, v in plain.items()}
    return _as_is


def _as_is(plain: Any, _: Files | None) -> Any:
    return plain


def _build_tuple(build: _Builder, plain: Any, files: Files | None) -> Any:
    return tuple([build(item, files) for item in plain]) if isinstance(plain, list) else plain


def _build_object(kinds: dict[str, Any], plain: Any, files: Files | None) -> Any:
    if plain is None:
        return None
    name = plain[_KIND]
    if name not in kinds:
        raise _from_newer_version(f"a record of the unknown kind {name!r}")
    del plain[_KIND]
    builders = _field_builders(kinds[name])
    for key, item in plain.items():
        if key not in builders:
            raise _from_newer_version(f"a {name} with the unknown field {key!r}")
        if builders[key] is not _as_is:
            plain[key] = builders[key](item, files)
    return kinds[name](**plain)


@cache
def _field_builders(kind: Any) -> dict[str, _Builder]:
    hints = get_type_hints(kind)
    return {name: _builder(hints[name]) for name in _defaults(kind)}


def _from_newer_version(what: str) -> StoreError:
    return StoreError(f"The store holds {what}, from a newer callsheet. Upgrade callsheet.")
