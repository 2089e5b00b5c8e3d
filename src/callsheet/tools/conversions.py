"""How each kind of object becomes JSON data, one step at a time.

Only what a class offers is read: its declared fields, a method that exports it, or its own
`__str__`. Never `vars()` or `repr()`, which would show a client's key or a connection's password.
"""

import dataclasses
import io
from collections import UserString
from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import partial
from operator import attrgetter, methodcaller
from os import PathLike, fspath
from types import SimpleNamespace
from typing import Any
from uuid import UUID

from callsheet.errors import describe
from callsheet.tools.annotations import sent_as
from callsheet.tools.containers import is_root_model
from callsheet.tools.lazy_values import (
    class_names,
    drain,
    is_lazy,
    orm_columns,
    per_class,
    read_lazy,
)
from callsheet.tools.tables import from_numpy, from_pandas

# Each of these looks like a collection, of characters or of a file's lines.
_TEXT_LIKE = frozenset({"django.Promise", "django.FieldFile"})
_PNG_MODES = ("1", "L", "LA", "I;16", "P", "RGB", "RGBA")


def convert_once(value: Any) -> Any:
    """Convert a value by one step towards JSON data. The caller repeats this as needed."""
    return _converter(type(value))(value)


@per_class
def _converter(kind: type) -> Callable[[Any], Any]:
    names = class_names(kind)
    if issubclass(kind, Enum):
        return attrgetter("value")
    if issubclass(kind, str):
        return str.__str__
    if issubclass(kind, Decimal | Fraction | UserString) or names & _TEXT_LIKE:
        return str
    if kind in (date, datetime, time, timedelta, UUID):
        return _from_scalar
    if is_lazy(kind):
        return read_lazy
    if names & {"numpy.ndarray", "numpy.generic"}:
        return from_numpy
    if "pydantic.BaseModel" in names:
        return _fields if hasattr(kind, "model_dump") else methodcaller("dict", by_alias=True)  # v1
    if known := names & _BY_CLASS.keys():
        return _BY_CLASS[min(known)]
    if any(name.startswith("pandas.") for name in names):
        return partial(from_pandas, otherwise=_from_object)
    return _from_object


def _from_object(value: Any) -> Any:
    if isinstance(value, type):
        raise ValueError(f"the class {value.__name__} has no JSON form")
    if (fields := _fields(value)) is not None:
        return fields
    for export in ("to_pylist", "to_dicts", "tolist", "to_dict"):  # other tables and arrays
        if hasattr(value, export):
            return getattr(value, export)()
    if isinstance(value, range):
        return drain(iter(value))
    if isinstance(value, Collection):
        return list(value)
    return _from_scalar(value)


@per_class
def field_aliases(kind: type) -> dict[str, str]:
    """The key of each pydantic field that a tool takes under another name than its own."""
    config = getattr(kind, "model_config", None) or getattr(kind, "__pydantic_config__", {})
    fields = getattr(kind, "__pydantic_fields__", {})
    if config.get("serialize_by_alias"):  # the class names its own output keys
        keys = {name: field.serialization_alias or name for name, field in fields.items()}
    elif config.get("validate_by_alias", True):
        keys = {name: sent_as(name, field) for name, field in fields.items()}
    else:
        keys = {}
    return {name: key for name, key in keys.items() if key != name}


def _figure_bytes(figure: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()


def _image_bytes(picture: Any) -> bytes:
    buffer = io.BytesIO()
    if picture.format == "JPEG":  # a photograph would be several times as large as a PNG
        picture.convert("RGB").save(buffer, "JPEG", quality=90, exif=picture.getexif())
    else:
        (picture if picture.mode in _PNG_MODES else picture.convert("RGB")).save(buffer, "PNG")
    return buffer.getvalue()


def _xml(element: Any) -> str:
    from xml.etree.ElementTree import tostring

    return tostring(element, encoding="unicode")


def _attributes(*names: str) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {name: getattr(value, name) for name in names}


# Classes that the general rules would refuse or misread. A response's headers may hold cookies, and
# a process's arguments a password, so those are left out.
_BY_CLASS: dict[str, Callable[[Any], Any]] = {
    "PIL.Image": _image_bytes,
    "matplotlib.Figure": _figure_bytes,
    "matplotlib.Axes": attrgetter("figure"),
    "pandas.GroupBy": lambda groups: dict(iter(groups)),
    "msgspec.Struct": lambda value: _public(_attributes(*value.__struct_fields__)(value)),
    "email.Message": str,
    "xml.Element": _xml,
    "subprocess.CompletedProcess": _attributes("returncode", "stdout", "stderr"),
    "requests.Response": _attributes("status_code", "text"),
    "httpx.Response": _attributes("status_code", "text"),
}


def _fields(value: Any) -> Any:
    """The fields of a model, dataclass or similar record, or `None` for anything else."""
    if hasattr(value, "model_dump"):
        return _with_aliases(value, value.model_dump())
    if not hasattr(value, "to_dict") and (columns := orm_columns(value)) is not None:
        return _public(columns)
    if dataclasses.is_dataclass(value):
        return {key: getattr(value, name) for name, key in _dataclass_keys(type(value)).items()}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, SimpleNamespace):
        return _public(vars(value))
    if hasattr(value, "to_dict"):
        return None
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)  # a database row
    if declared := getattr(type(value), "__attrs_attrs__", None):
        return _public({field.name: getattr(value, field.name) for field in declared if field.repr})
    return None


@per_class
def _dataclass_keys(kind: type) -> dict[str, str]:
    aliases = field_aliases(kind)
    return _public({f.name: aliases.get(f.name, f.name) for f in dataclasses.fields(kind)})


def _public(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields without a leading underscore, and `_id`, which is a document database's key."""
    return {name: item for name, item in fields.items() if name[:1] != "_" or name == "_id"}


def _with_aliases(value: Any, dumped: Any) -> Any:
    """A model's dump, under the keys by which a tool would take it back.

    `by_alias=True` would not do, since a field can have one alias for input and another for output.
    """
    if type(dumped) is list:
        value = getattr(value, "root", value)
        if isinstance(value, list) and len(value) == len(dumped):
            return list(map(_with_aliases, value, dumped))
    elif type(dumped) is tuple and isinstance(value, tuple) and len(value) == len(dumped):
        return tuple(map(_with_aliases, value, dumped))
    elif type(dumped) is dict:
        if is_root_model(value):
            return _with_aliases(value.root, dumped)
        held = value if isinstance(value, dict) else getattr(value, "__dict__", {})
        for key, item in dumped.items():
            if type(item) in (dict, list, tuple) and key in held:
                dumped[key] = _with_aliases(held[key], item)
        if aliases := field_aliases(type(value)):
            return {aliases.get(key, key): item for key, item in dumped.items()}
    return dumped


def _from_scalar(value: Any) -> Any:
    """Dates, paths, addresses and masked secrets as pydantic writes them, and ids as their text."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, PathLike):
        return fspath(value)
    if isinstance(value, BaseException):
        return describe(value)
    try:
        return to_jsonable_python(value)
    except ValueError:
        kind: Any = type(value)
        if kind.__str__ is not object.__str__:
            return str(value)
        raise ValueError(f"a value of type {kind.__name__} has no JSON form") from None
