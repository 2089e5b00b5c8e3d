"""Defaults that a `default_factory` makes, such as a new UUID or the time, at any depth.

Validating the same arguments twice gives two different values for these. So they are stored with
the call, put back when it is restored, and left out when two calls are compared.

The methods here walk a validated value beside the JSON that it came from, called `sent`. Where a
validator has changed the structure, the two no longer line up, and `sent` is `None` from there on.
"""

import json
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from callsheet.tools.arguments import EMPTY_FACTORIES, canonical, canonical_text
from callsheet.tools.containers import is_model, is_root_model, members, with_members

_ABSENT: Any = object()


@dataclass(frozen=True, eq=False)
class ConstantFactory:
    """Gives pydantic a function's own default. It is a plain default, not a generated one."""

    value: Any

    def __call__(self) -> Any:
        return self.value


class _Member(NamedTuple):
    name: Any  # its field name, key or position in the value
    key: Any  # its key or position in JSON
    value: Any
    sent: Any
    is_generated: bool


class GeneratedDefaults:
    """Knows which fields of a tool's parameter types have a factory. False if none has."""

    def __init__(self, core_schema: Mapping[str, Any]) -> None:
        # A validated TypedDict is a plain dict, so all their fields are listed under `dict`.
        self._fields: dict[type, set[Any]] = defaultdict(set)
        self._aliases: dict[tuple[type, str], list[str]] = {}
        for node in schema_nodes(core_schema):
            for owner, name, field in _fields_of(node):
                if aliases := _aliases(field):
                    self._aliases[owner, name] = aliases
                if _has_factory(field["schema"]):
                    self._fields[owner].add(name)

    def __bool__(self) -> bool:
        return bool(self._fields)

    def added_to(self, sent: Any, value: Any) -> Any:
        """A copy of `sent` that also holds the defaults generated for `value`."""
        if is_root_model(value):
            return self.added_to(sent, value.root)
        if not isinstance(sent, dict | list) or isinstance(value, set | frozenset):
            return sent
        result = sent.copy()
        for member in self._members(value, sent):
            if member.is_generated:
                with suppress(ValueError):  # it has no JSON form
                    default = canonical(member.value, generated=True)
                    if isinstance(result, dict):
                        result.setdefault(member.key, default)
                    elif member.key == len(result):  # the next field of a named tuple
                        result.append(default)
            elif member.sent is not None:
                result[member.key] = self.added_to(member.sent, member.value)
        return result

    def identity(self, value: Any, sent: Any) -> Any:
        """The JSON of `value`, without generated defaults or a model's fields at their default."""
        found = list(self._members(value, sent))
        if not found:
            return canonical(value)
        kept = {
            member.name: self.identity(member.value, member.sent)
            for member in found
            if not member.is_generated and not _is_at_default(value, member.name, member.value)
        }
        if isinstance(value, set | frozenset):
            return sorted(kept.values(), key=canonical_text)
        if isinstance(value, list | tuple | deque):
            return list(kept.values())
        if is_root_model(value):
            return kept.get("root")
        return {self._keys(value, name)[0]: item for name, item in kept.items()}

    def omitted(self, values: dict[str, Any], sent: Any) -> list[str]:
        """The parameters that took their default, plain or generated."""
        return [name for name in values if sent.keys().isdisjoint(self._keys(values, name))]

    def reuse(self, value: Any, fresh: Any, sent: Any, shown: Any) -> Any:
        """Make `value`, which was validated from `shown`, the same as when it was first validated.

        Being in `shown` made the generated defaults look sent: a model counts them as set, and they
        went through validators that a default skips. This undoes both.

        Args:
            value: The value to correct.
            fresh: The value that `sent` validates to now, which tells what is generated.
            sent: The JSON that was first validated.
            shown: The JSON that was stored, with the generated defaults.
        """
        if type(value) is not type(fresh):
            return value
        current, corrected, unset = members(value), {}, set()
        for member in self._members(fresh, sent):
            if member.name not in current:
                continue
            item = current[member.name]
            stored = shown if is_root_model(value) else self._find(shown, value, member.name)[1]
            if member.is_generated:
                unset.add(member.name)
                if stored is not _ABSENT:
                    item = _as_stored(item, type(member.value), stored)
            corrected[member.name] = self.reuse(item, member.value, member.sent, stored)
        if not unset and all(item is current[name] for name, item in corrected.items()):
            return value
        value = with_members(value, corrected)
        if is_model(value):
            value.model_fields_set.difference_update(unset)
        return value

    def _members(self, value: Any, sent: Any) -> Iterator[_Member]:
        owner = dict if isinstance(value, dict) else type(value)
        with_factory = self._fields.get(owner, ())
        for name, item in members(value).items():
            key, part = (None, sent) if is_root_model(value) else self._find(sent, value, name)
            if is_model(value):
                is_omitted = name not in value.model_fields_set
            else:
                is_omitted = part is _ABSENT and isinstance(sent, dict | list)
            field = value._fields[name] if hasattr(value, "_make") else name  # a named tuple
            is_generated = is_omitted and field in with_factory
            yield _Member(name, key, item, None if part is _ABSENT else part, is_generated)

    def _find(self, container: Any, value: Any, name: Any) -> tuple[Any, Any]:
        """The key of one of `value`'s members in the JSON for `value`, and what is there."""
        if isinstance(value, set | frozenset):  # it has no order
            return None, _ABSENT
        keys = self._keys(value, name)
        if isinstance(container, dict):
            keys = [key for key in keys if isinstance(key, str)] or keys
            key = next((key for key in keys if key in container), keys[0])
            return key, container.get(key, _ABSENT)
        if isinstance(container, list) and isinstance(keys[0], int) and name < len(container):
            return name, container[name]
        return keys[0], _ABSENT

    def _keys(self, value: Any, name: Any) -> list[Any]:
        """Where a member may be in JSON, the usual place first."""
        if isinstance(value, dict):
            return [*self._aliases.get((dict, name), ()), canonical_text(name)]
        if hasattr(value, "_make"):  # a named tuple can also be sent as an object
            return [name, value._fields[name]]
        return [*self._aliases.get((type(value), name), ()), name]


def schema_nodes(node: Any) -> Iterator[Mapping[str, Any]]:
    """Every dict in a pydantic core schema, except those inside default values."""
    if isinstance(node, dict):
        yield node
        is_default = node.get("type") == "default"
        for child in [node["schema"]] if is_default else node.values():
            yield from schema_nodes(child)
    elif isinstance(node, list | tuple):
        for child in node:
            yield from schema_nodes(child)


def _fields_of(node: Mapping[str, Any]) -> Iterator[tuple[type, str, Mapping[str, Any]]]:
    """The class, name and schema of each field, if this node describes a class with fields."""
    match node:
        case {"type": "typed-dict", "fields": fields}:
            owner: type = dict
        case {"type": "named-tuple", "cls": owner, "fields": fields}:
            pass
        case {"type": "call", "function": owner, "arguments_schema": {"arguments_schema": fields}}:
            pass  # a named tuple, in older versions of pydantic
        case {"type": "model" | "dataclass", "cls": owner, "schema": inner}:
            while "fields" not in inner and "schema" in inner:  # inside the class's validators
                inner = inner["schema"]
            fields = () if node.get("root_model") else inner.get("fields", ())
        case _:
            return
    named = fields.items() if isinstance(fields, dict) else ((f["name"], f) for f in fields)
    yield from ((owner, name, field) for name, field in named)


def _aliases(field: Mapping[str, Any]) -> list[str]:
    """The single keys that a field can be sent under, in place of its name."""
    alias = field.get("validation_alias") or []
    paths = [[alias]] if isinstance(alias, str) else alias
    return [path[0] for path in paths if isinstance(path, list) and len(path) == 1]


def _has_factory(schema: Mapping[str, Any]) -> bool:
    factory = schema.get("default_factory")
    return not (
        factory is None or factory in EMPTY_FACTORIES or isinstance(factory, ConstantFactory)
    )


def _is_at_default(holder: Any, name: Any, item: Any) -> bool:
    """Whether this is a model's field that was omitted, or might as well have been.

    A null that was sent is not: in a patch, it clears the field.
    """
    field = type(holder).model_fields.get(name) if is_model(holder) else None
    if field is None:
        return False
    if name not in holder.model_fields_set:
        return True
    factory = field.default_factory
    default = factory() if factory in EMPTY_FACTORIES else field.default
    return item is not None and bool(item == default)


def _as_stored(item: Any, kind: type, stored: Any) -> Any:
    """The generated default that was stored, as the type that its factory returns."""
    from pydantic import PydanticUserError, TypeAdapter

    with suppress(ValueError, PydanticUserError):
        if type(item) is kind and canonical(item, generated=True) == stored:
            return item
        decoded: Any = TypeAdapter(kind).validate_json(json.dumps(stored))
        if canonical(decoded, generated=True) == stored:
            return decoded
    return item
