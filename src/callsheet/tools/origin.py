"""`origin=` and `vouches=`: dotted paths into a tool's arguments and results, each with a kind.

A path has no step for an array and applies to each of its items. `*` is any one key,
and `""` is the whole value.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias

from callsheet.errors import UsageError
from callsheet.text import JsonObject
from callsheet.tools.schemas import is_closed, shapes, takes
from callsheet.tools.wording import listing, suggestion

Path: TypeAlias = tuple[str, ...]

_NO_FREE_TEXT = ("date", "date-time", "time", "duration")
_DATE_OR_TIME = re.compile(r"[\d:.,+ TZPYMWDHS-]{1,40}")
_MAX_ARRAY_DEPTH = 12  # a schema can refer to itself


class Value(NamedTuple):
    """One value in a call's arguments. With no `kind`, only the user can make it known."""

    path: str
    text: str
    kind: str | None = None


class OriginRules:
    """A tool's `origin` and `vouches`, checked against its schema."""

    def __init__(
        self, origin: Mapping[str, str | None], vouches: Mapping[str, str], schema: JsonObject
    ) -> None:
        self._kinds = {_steps(path): kind for path, kind in origin.items()}
        self._vouches = {_steps(path): kind for path, kind in vouches.items()}
        self._schema = schema
        for path in self._kinds:
            self._check_path(path)
        if unlisted := sorted(set(self._unlisted_text(schema, (), set()))):
            raise UsageError(
                f"{listing(unlisted)} can carry free text. In origin=, give each the kind of value "
                'that it must be, like {"order_id": "order"}, or waive it with None.'
            )

    def listed(self, arguments: JsonObject) -> Iterator[Value]:
        """The values of a call that have to be known."""
        return self._listed(arguments, [self._schema], ())

    def vouched(self, result: Any) -> Iterator[tuple[str, str]]:
        """The kinds and the values that a result vouches for."""
        for path, kind in self._vouches.items():
            for value in _at(result, path):
                yield kind, _text(value)

    def _rule(self, path: Path) -> tuple[Path, str | None] | None:
        """The longest listed path that covers this one, and its kind. A name outranks a `*`."""
        covering = [
            listed
            for listed in self._kinds
            if len(listed) <= len(path)
            and all(step in ("*", key) for step, key in zip(listed, path, strict=False))
        ]
        best = max(covering, key=lambda each: (len(each), -each.count("*")), default=None)
        return None if best is None else (best, self._kinds[best])

    def _listed(self, value: Any, schemas: list[Any], path: Path) -> Iterator[Value]:
        if value in (None, "") or any(_is_default(value, schema) for schema in schemas):
            return
        if isinstance(value, list):
            inside = self._items(schemas)
            for item in value:
                yield from self._listed(item, inside, path)
        elif isinstance(value, dict):
            declared = self._properties(schemas)
            for key, item in value.items():
                rule = self._rule((*path, key))
                # A key that the schema does not name is the model's text, as much as a value is.
                if key not in declared and not (rule and rule[1] is None):
                    yield Value(".".join((*path, "*")), key, rule[1] if rule else None)
                inside = declared.get(key) or self._others(schemas)
                yield from self._listed(item, inside, (*path, key))
        elif rule := self._rule(path):
            is_flag = isinstance(value, bool) and len(rule[0]) < len(path)
            if rule[1] and not is_flag:
                yield Value(".".join(path), _text(value), rule[1])
        elif isinstance(value, str) and not self._is_fixed(value, schemas):
            # The schema may allow more text than it seems to, since `format` is not enforced.
            yield Value(".".join(path), value)

    def _is_fixed(self, text: str, schemas: list[Any]) -> bool:
        return any(
            text in shape.get("enum", [shape.get("const")])
            or (shape.get("format") in _NO_FREE_TEXT and _DATE_OR_TIME.fullmatch(text))
            for shape in self._shapes(schemas, "string")
        )

    def _check_path(self, path: Path) -> None:
        schemas: list[Any] = [self._schema]
        for position, step in enumerate(path):
            schemas = self._without_arrays(schemas)
            declared, others = self._properties(schemas), self._others(schemas)
            if step == "*":
                schemas = [*others, *(each for group in declared.values() for each in group)]
            else:
                schemas = declared.get(step) or others
            if not schemas:
                within = f" of {'.'.join(path[:position])}" if position else ""
                raise UsageError(
                    f"origin= has the path {'.'.join(path)!r}, but {step!r} is not a parameter"
                    f"{within}.{suggestion(step, declared)}"
                )

    def _unlisted_text(self, schema: Any, path: Path, visited: set[str]) -> Iterator[str]:
        """`visited` has the schemas that were searched with nothing inside them listed."""
        if self._rule(path):
            return
        choices = shapes(schema, self._schema)
        if path and any(map(_is_free_text, choices)):
            yield ".".join(path)
            return
        # A schema can refer to itself, so each is searched once for each path that is listed.
        visit = repr((self._lists_below(path) and path, schema))
        if visit in visited:
            return
        visited.add(visit)
        for shape in choices:
            for name, inner in (shape.get("properties") or {}).items():
                yield from self._unlisted_text(inner, (*path, name), visited)
            for inner in self._others([shape]):
                # The keys are text too, so the path must be listed whatever the values are.
                if not self._rule((*path, "*")) and not self._lists_below((*path, "*")):
                    yield ".".join((*path, "*"))
                yield from self._unlisted_text(inner, (*path, "*"), visited)
            for inner in self._items([shape]):
                yield from self._unlisted_text(inner, path, visited)

    def _lists_below(self, path: Path) -> bool:
        return any(listed[: len(path)] == path for listed in self._kinds)

    def _shapes(self, schemas: list[Any], kind: str) -> list[JsonObject]:
        found = (shape for schema in schemas for shape in shapes(schema, self._schema))
        return [shape for shape in found if takes([shape], kind)]

    def _properties(self, schemas: list[Any]) -> dict[str, list[Any]]:
        declared: dict[str, list[Any]] = {}
        for shape in self._shapes(schemas, "object"):
            for name, inner in (shape.get("properties") or {}).items():
                declared.setdefault(name, []).append(inner)
        return declared

    def _others(self, schemas: list[Any]) -> list[Any]:
        """The schemas of the values under keys that are not declared."""
        open_shapes = filter(_takes_other_keys, self._shapes(schemas, "object"))
        return [shape.get("additionalProperties") or {} for shape in open_shapes]

    def _items(self, schemas: list[Any]) -> list[Any]:
        found: list[Any] = []
        for shape in self._shapes(schemas, "array"):
            fixed = shape.get("prefixItems") or []
            is_tuple = bool(fixed) and shape.get("maxItems") == len(fixed)
            found += [*fixed, *([] if is_tuple else [shape.get("items", {})])]
        return found

    def _without_arrays(self, schemas: list[Any]) -> list[Any]:
        found, level = list(schemas), schemas
        for _ in range(_MAX_ARRAY_DEPTH):
            found += (level := self._items(level))
        return found


def leaves(value: Any, path: Path = ()) -> Iterator[Value]:
    """Every string and number in a JSON value."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from leaves(item, (*path, key))
    elif isinstance(value, list):
        for item in value:
            yield from leaves(item, path)
    elif value not in (None, "") and not isinstance(value, bool):
        yield Value(".".join(path), _text(value))


def _at(value: Any, path: Path) -> Iterator[Any]:
    """The strings and numbers at a path. An object there vouches for nothing."""
    if isinstance(value, list):
        for item in value:
            yield from _at(item, path)
    elif isinstance(value, dict):
        for key, item in value.items() if path else ():
            if path[0] in ("*", key):
                yield from _at(item, path[1:])
    elif not path and value not in (None, ""):
        yield value


def _steps(path: str) -> Path:
    return tuple(path.split(".")) if path else ()


def _text(value: Any) -> str:
    is_whole = isinstance(value, float) and value.is_integer()
    return str(int(value) if is_whole else value)


def _is_default(value: Any, schema: Any) -> bool:
    return isinstance(schema, dict) and "default" in schema and schema["default"] == value


def _takes_other_keys(shape: JsonObject) -> bool:
    """An empty `properties` is how servers say that a tool has no parameters."""
    is_empty = shape.get("properties") == {} and "additionalProperties" not in shape
    return not (is_empty or is_closed(shape))


def _is_free_text(shape: JsonObject) -> bool:
    is_fixed = "enum" in shape or "const" in shape or shape.get("format") in _NO_FREE_TEXT
    return takes([shape], "string") and not is_fixed
