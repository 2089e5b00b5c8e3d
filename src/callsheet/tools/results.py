"""Converting what a tool returns into JSON and images that a model can read."""

import dataclasses
import json
import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from itertools import islice
from os import PathLike, fspath
from types import SimpleNamespace
from typing import Any, TypeAlias

from callsheet.messages import Image
from callsheet.text import clean_text

JsonValue: TypeAlias = dict[str, "JsonValue"] | list["JsonValue"] | str | int | float | bool | None

MAX_DEPTH = 100
MAX_VALUES = 2_000_000
MAX_CHARS = 64 * 2**20  # with each byte of an image counted as one
MAX_YIELDED = 10_000

_MATERIALIZE_DEPTH = 4  # deeper iterators are read later, when the result is encoded
_REMEDY = "return a page or a summary"
_SCALARS = frozenset({str, int, float, bool, type(None)})
_IMAGE = re.compile(
    rb"(?P<png>\x89PNG\r\n\x1a\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF.{4}WEBP)",
    re.DOTALL,
)
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode


@dataclass(frozen=True, slots=True)
class Result:
    """Return this from a tool to give the application something that the model does not see.

    Attributes:
        content: The result that the model reads.
        data: Kept for the application, and never sent to the model.
    """

    content: Any
    data: Any = None


def simplify(value: Any) -> tuple[JsonValue, tuple[Image, ...]]:
    """Convert any ordinary value to JSON data, and extract the images in it.

    Raises:
        ValueError: Some part has no JSON form or contains itself, or the whole is past a limit.
    """
    simplifier = _Simplifier()
    return simplifier.visit(value, 0), tuple(simplifier.images)


def as_text(plain: JsonValue) -> str:
    """A string as it is, and anything else as JSON. A blank string is quoted, so it shows."""
    return plain if isinstance(plain, str) and plain.strip() else _encode(plain)


def drain(items: Iterator[Any]) -> list[Any]:
    """Read an iterator into a list. It may never end, so it is cut at a limit with a note."""
    taken = list(islice(items, MAX_YIELDED + 1))
    if len(taken) > MAX_YIELDED:
        taken[-1] = f"[stopped after {MAX_YIELDED} items; there are more]"
    return taken


def materialize(value: Any) -> Any:
    """`value` with the iterators in it drained. It is the same object if it holds none."""
    return _materialize(value, 0, {})


def _materialize(value: Any, depth: int, seen: dict[int, Any]) -> Any:
    """`seen` maps each container's id to its result, so that a shared one is walked once."""
    if isinstance(value, Iterator):
        return drain(value)
    if isinstance(value, Result):
        content = _materialize(value.content, depth, seen)
        return value if content is value.content else Result(content, value.data)
    if type(value) not in (dict, list) or depth >= _MATERIALIZE_DEPTH:
        return value
    if (identity := id(value)) not in seen:
        seen[identity] = value
        for key, item in value.items() if type(value) is dict else enumerate(value):
            if type(item) in _SCALARS or (whole := _materialize(item, depth + 1, seen)) is item:
                continue
            if seen[identity] is value:
                seen[identity] = value.copy()
            seen[identity][key] = whole
    return seen[identity]


class _Simplifier:
    """Converts one value to JSON data while enforcing the size limits.

    A shared part counts each time it occurs, since it is written out each time.
    """

    def __init__(self) -> None:
        self.images: list[Image] = []
        self._values = 0
        self._chars = 0

    def visit(self, value: Any, depth: int) -> JsonValue:
        kind = type(value)
        if kind is str:
            self._chars += len(value)
            if self._chars > MAX_CHARS:
                raise ValueError(f"it is over {MAX_CHARS // 2**20} MiB; {_REMEDY}")
            return clean_text(value)
        if kind is int or kind is bool or value is None:
            return value  # type: ignore[no-any-return]
        if kind is float:
            return value if math.isfinite(value) else _encode(value)
        if depth >= MAX_DEPTH:
            raise ValueError(
                f"a {kind.__name__} contains itself or is nested over {MAX_DEPTH} levels deep"
            )
        if kind is list:
            self._count(len(value))
            return [self.visit(item, depth + 1) for item in value]
        if kind is dict or isinstance(value, Mapping):
            return self._object(value, depth + 1)
        if isinstance(value, set | frozenset):
            self._count(len(value))
            return _sorted([self.visit(item, depth + 1) for item in value])
        if isinstance(value, Image):
            self._chars += len(value.data)  # checked with the text that stands for it
            self.images.append(value)
            return self.visit(f"[image {len(self.images)}: {value.media_type}]", depth)
        return self.visit(_simpler(value), depth + 1)

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise ValueError(f"it has over {MAX_VALUES:,} values; {_REMEDY}")

    def _object(self, value: Mapping[Any, Any], depth: int) -> JsonValue:
        self._count(len(value))
        plain: dict[str, JsonValue] = {}
        for key, item in value.items():
            name = self.visit(key, depth)
            name = name if isinstance(name, str) else _encode(name)
            while name in plain:  # 1 and "1" are different keys, and neither may be lost
                name += "_"
            plain[name] = self.visit(item, depth)
        return plain


def _simpler(value: Any) -> Any:
    """Convert a value by one step towards JSON data. The caller repeats this as needed."""
    if isinstance(value, Result):
        return value.content
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Decimal | Fraction):
        return str(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return _from_bytes(bytes(value))
    if isinstance(value, type):
        raise ValueError(f"the class {value.__name__} has no JSON form")
    if (fields := _fields(value)) is not None:
        return fields
    if hasattr(value, "tolist"):  # numpy's arrays and scalars, and their like
        return value.tolist()
    if hasattr(value, "to_dict"):  # a data frame, whose iteration gives only the column names
        return value.to_dict()
    if isinstance(value, Iterator | range):
        return drain(iter(value))
    if isinstance(value, Collection):
        return list(value)
    return _from_scalar(value)


def _fields(value: Any) -> Any:
    """The fields of a model, dataclass or similar record, or `None` for anything else."""
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(value, "_asdict"):
        return value._asdict()
    if isinstance(value, SimpleNamespace):
        return vars(value)
    if hasattr(value, "keys") and hasattr(value, "__getitem__") and not hasattr(value, "to_dict"):
        return dict(value)  # a database row
    return None


def _from_bytes(data: bytes) -> Image | str:
    if match := _IMAGE.match(data):
        return Image(data, f"image/{match.lastgroup}")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"[{len(data)} bytes of binary data]"


def _from_scalar(value: Any) -> Any:
    """Dates, paths, ids, addresses and masked secrets, as pydantic writes them."""
    from pydantic_core import to_jsonable_python

    if isinstance(value, PathLike):
        return fspath(value)
    try:
        return to_jsonable_python(value)
    except ValueError:
        raise ValueError(f"a value of type {type(value).__name__} has no JSON form") from None


def _sorted(items: list[Any]) -> list[JsonValue]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=_encode)
