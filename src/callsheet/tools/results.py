"""Converting what a tool returns into JSON and files that a model can read."""

import dataclasses
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

from callsheet.messages import File, Image, as_file, media_type_of
from callsheet.text import clean_text
from callsheet.tools.containers import SCALARS, members, with_members
from callsheet.tools.conversions import convert_once
from callsheet.tools.lazy_values import (
    MAX_CHARS,
    class_names,
    is_lazy,
    per_class,
    read_lazy,
    reload_expired,
)

JsonValue: TypeAlias = dict[str, "JsonValue"] | list["JsonValue"] | str | int | float | bool | None

MAX_DEPTH = 100
MAX_VALUES = 2_000_000

_MATERIALIZE_DEPTH = 4  # deeper iterators are read later, when the result is encoded
_REMEDY = "return a page or a summary"
_TOO_LONG = f"it is over {MAX_CHARS // 2**20} MiB; {_REMEDY}"
_ARRAYS = frozenset({"numpy.ndarray", "pandas.DataFrame", "pandas.Series"})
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


def simplify(value: Any, *, strict: bool = False) -> tuple[JsonValue, tuple[File, ...]]:
    """Convert any ordinary value to JSON data, and extract the images and documents in it.

    A part that has no JSON form becomes a note that names its type, unless `strict` is set.

    Raises:
        ValueError: The value itself has no JSON form, is past a limit, or has a list or a dict
            that contains itself.
    """
    simplifier = _Simplifier(strict)
    return simplifier.visit(value, 0), tuple(simplifier.files)


def as_text(plain: JsonValue) -> str:
    """A string as it is, and anything else as JSON. A blank string is quoted, so it shows."""
    return plain if isinstance(plain, str) and plain.strip() else _encode(plain)


def materialize(value: Any) -> Any:
    """`value` with its iterators, files and queries read. It is the same object if it has none."""
    return value if type(value) in SCALARS else _materialize(value, 0, {})


def _materialize(value: Any, depth: int, seen: dict[int, Any]) -> Any:
    """`seen` maps each container's id to its result, so that a shared one is walked once."""
    kind: type = type(value)
    if kind is not dict and kind is not list and kind is not tuple:
        if is_lazy(kind):
            return read_lazy(value)
        if isinstance(value, Result):
            content = _materialize(value.content, depth, seen)
            return value if content is value.content else Result(content, value.data)
        if hasattr(kind, "__mapper__"):
            reload_expired(value)
            return value
        if not _holds_values(kind):
            return value
    if depth >= _MATERIALIZE_DEPTH:
        return value
    if (identity := id(value)) not in seen:
        seen[identity] = value
        read = {}
        items = enumerate(value) if kind is list or kind is tuple else members(value).items()
        for key, item in items:
            if type(item) in SCALARS or (whole := _materialize(item, depth + 1, seen)) is item:
                continue
            read[key] = whole
        if read:
            seen[identity] = with_members(value, read)
    return seen[identity]


@per_class
def _holds_values(kind: type) -> bool:
    return issubclass(kind, tuple | dict | list) or dataclasses.is_dataclass(kind)


class _PastLimit(ValueError):
    """The whole result is too large or too deep, so replacing one part with a note cannot help."""


class _Simplifier:
    """Converts one value to JSON data while enforcing the size limits.

    A shared part counts each time it occurs, since it is written out each time.
    """

    def __init__(self, strict: bool) -> None:
        self.files: list[File] = []
        self._numbers = {"image": 0, "document": 0}
        self._values = 0
        self._chars = 0
        self._strict = strict
        self._converting: set[int] = set()

    def visit(self, value: Any, depth: int) -> JsonValue:
        kind = type(value)
        if kind is str:
            self._chars += len(value)
            if self._chars > MAX_CHARS:
                raise _PastLimit(_TOO_LONG)
            return clean_text(value)
        if kind is int or kind is bool or value is None:
            return value  # type: ignore[no-any-return]
        if kind is float:
            return value if math.isfinite(value) else _encode(value)
        if depth >= MAX_DEPTH:
            raise _PastLimit(
                f"a {kind.__name__} contains itself or is nested over {MAX_DEPTH} levels deep"
            )
        if kind is list or kind is tuple:
            self._count(len(value))
            return [self.visit(item, depth + 1) for item in value]
        if isinstance(value, dict):
            return self._object(value, depth + 1)
        if isinstance(value, set | frozenset):
            self._count(len(value))
            return _sorted([self.visit(item, depth + 1) for item in value])
        if isinstance(value, File):
            return self.visit(self._placeholder(as_file(value)), depth)
        if isinstance(value, bytes | bytearray | memoryview):
            if len(value) > MAX_CHARS:
                raise _PastLimit(_TOO_LONG)
            return self.visit(_from_bytes(bytes(value)), depth + 1)
        if isinstance(value, Result):
            return self.visit(value.content, depth)
        return self._convert(value, depth)

    def _placeholder(self, file: File) -> str:
        self._chars += len(file.data)  # checked with the text that stands for it
        self.files.append(file)
        kind = "image" if isinstance(file, Image) else "document"
        self._numbers[kind] += 1
        return f"[{kind} {self._numbers[kind]}: {file.media_type}]"

    def _convert(self, value: Any, depth: int) -> JsonValue:
        """Any other object. If it cannot be shown, the values around it still are."""
        name = type(value).__name__
        if id(value) in self._converting and not self._strict:  # as with a link to a parent
            return f"[the {name} that contains this]"
        if not _ARRAYS.isdisjoint(class_names(type(value))) and value.size > MAX_VALUES:
            self._count(value.size)  # refuses it before a copy is made
        self._converting.add(id(value))
        try:
            if isinstance(value, Mapping):
                return self._object(value, depth + 1)
            return self.visit(convert_once(value), depth + 1)
        except Exception as error:
            if self._strict or not depth or isinstance(error, _PastLimit):
                raise
            return f"[a value of type {name}, which cannot be shown]"
        finally:
            self._converting.discard(id(value))

    def _count(self, values: int) -> None:
        self._values += values
        if self._values > MAX_VALUES:
            raise _PastLimit(f"it has over {MAX_VALUES:,} values; {_REMEDY}")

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


def _from_bytes(data: bytes) -> File | str:
    if media_type := media_type_of(data):
        return as_file(Image(data, media_type))
    try:
        return data.decode()
    except UnicodeDecodeError:
        return f"[{len(data)} bytes of binary data]"


def _sorted(items: list[Any]) -> list[JsonValue]:
    try:
        return sorted(items)
    except TypeError:
        return sorted(items, key=_encode)
