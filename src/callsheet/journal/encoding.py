"""Records as JSON, derived from their dataclasses.

Each object names its class under `$kind` and leaves out the fields that have their default. So
class names, field names and defaults are all part of the format.
"""

import json
from base64 import b64decode, b64encode
from dataclasses import Field, fields, is_dataclass
from functools import cache
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

from callsheet.errors import StoreError

FORMAT = 2

_KIND = "$kind"


def encode(value: object) -> str:
    try:
        return _encoder.encode(value)
    except (TypeError, ValueError) as error:
        raise StoreError(
            f"A {type(value).__name__} record cannot be stored: {error}. Give it JSON values only."
        ) from error


def decode(text: str, hint: Any) -> Any:
    """The value of type `hint` that `text` encodes."""
    try:
        return _build(json.loads(text), hint)
    except (TypeError, ValueError, KeyError) as error:
        raise StoreError(
            f"The store holds a damaged record ({error}). Restore the store from a backup."
        ) from error


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return b64encode(value).decode()
    if not is_dataclass(value):
        raise TypeError(f"a {type(value).__name__} is not JSON")
    plain = {_KIND: type(value).__name__}
    for name, default in _defaults(value.__class__).items():
        item = getattr(value, name)
        if type(item) is not type(default) or item != default:
            plain[name] = item
    return plain


_encoder = json.JSONEncoder(separators=(",", ":"), default=_plain)


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    """The fields that are stored. A `live` one holds Python values, which are not."""
    return {field.name: _default(field) for field in fields(kind) if field.name != "live"}


def _default(field: Field[Any]) -> Any:
    # Any other factory, such as the clock, would give another value when the record is read.
    return {} if field.default_factory is dict else field.default


def _build(plain: Any, hint: Any) -> Any:
    if plain is None:
        return None
    kinds, containers = _options(hint)
    if kinds:
        return _build_object(plain, kinds)
    if hint is bytes:
        return b64decode(plain, validate=True)
    if isinstance(plain, list) and tuple in containers:
        return tuple(_build(item, containers[tuple][0]) for item in plain)
    if isinstance(plain, dict) and dict in containers:
        return {key: _build(item, containers[dict][1]) for key, item in plain.items()}
    return plain


def _build_object(plain: Any, kinds: dict[str, Any]) -> Any:
    name = plain[_KIND]
    if name not in kinds:
        raise _from_newer_version(f"a record of the unknown kind {name!r}")
    del plain[_KIND]
    hints = _hints(kinds[name])
    if unknown := plain.keys() - hints.keys():
        raise _from_newer_version(f"a {name} with the unknown field {min(unknown)!r}")
    return kinds[name](**{key: _build(item, hints[key]) for key, item in plain.items()})


@cache
def _options(hint: Any) -> tuple[dict[str, Any], dict[Any, tuple[Any, ...]]]:
    """What a type allows: dataclasses by name, and the type arguments of each container."""
    options = get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)
    kinds = {kind.__name__: kind for kind in options if hasattr(kind, "__dataclass_fields__")}
    return kinds, {get_origin(option): get_args(option) for option in options}


@cache
def _hints(kind: Any) -> dict[str, Any]:
    hints = get_type_hints(kind)
    return {name: hints[name] for name in _defaults(kind)}


def _from_newer_version(what: str) -> StoreError:
    return StoreError(f"The store holds {what}, from a newer callsheet. Upgrade callsheet.")
