"""Templates like "order:{order_id}", which name a call's resources and its `once` key."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import product
from string import Formatter
from typing import Any

from callsheet.errors import UsageError
from callsheet.tools.arguments import canonical_text
from callsheet.tools.wording import listing, suggestion

_STEP = r"[^.\[\]]+"
_FIELD = re.compile(rf"{_STEP}(\.{_STEP}|\[{_STEP}\])*")
_COLLECTIONS = (list, tuple, set, frozenset)


@dataclass(frozen=True, slots=True)
class _Field:
    """A value to read, and the literal text that follows it."""

    path: tuple[str, ...]
    after: str


class Template:
    """A parsed template. Its fields name parameters or `deps`, and their attributes or keys.

    Values are rendered canonically, so `10.50` and `10.5` name the same resource.
    """

    def __init__(self, text: str, parameters: Collection[str]) -> None:
        self._text = text
        literals, paths = [""], []
        try:
            for literal, field, spec, conversion in Formatter().parse(text):
                literals[-1] += literal
                if field is None:
                    continue
                if spec or conversion or not _FIELD.fullmatch(field):
                    raise ValueError("a field is {name}, {name.attribute} or {name[key]}")
                paths.append(tuple(re.findall(_STEP, field)))
                literals.append("")
        except ValueError as error:
            raise UsageError(f"the template {text!r} is malformed: {error}.") from None
        self._prefix = literals[0]
        self._fields = [_Field(*pair) for pair in zip(paths, literals[1:], strict=True)]
        for root, *_ in paths:
            self._check_root(root, parameters)

    def each(self, values: Mapping[str, Any], deps: Any) -> set[str]:
        """Render resource names. A field that holds a list or a set gives one for each item."""
        columns = [
            [text + field.after for text in self._read(field, values, deps, spread=True)]
            for field in self._fields
        ]
        return {self._prefix + "".join(row) for row in product(*columns)}

    def key(self, values: Mapping[str, Any], deps: Any) -> str:
        """Render a `once` key. Separators are escaped inside values, to keep keys distinct."""
        key = self._prefix
        for field in self._fields:
            (text,) = self._read(field, values, deps, spread=False)
            if field is not self._fields[-1] and (separator := field.after[:1]):
                text = re.sub(rf"[\\{re.escape(separator)}]", r"\\\g<0>", text)
            key += text + field.after
        return key

    def _check_root(self, root: str, parameters: Collection[str]) -> None:
        if root == "deps" and root in parameters:
            raise UsageError(
                f"in the template {self._text!r}, 'deps' is also a parameter. Rename the parameter."
            )
        if root != "deps" and root not in parameters:
            raise UsageError(
                f"the template {self._text!r} names {root!r}, which is not a parameter."
                f"{suggestion(root, parameters)} It can read {listing([*parameters, 'deps'])}."
            )

    def _read(
        self, field: _Field, values: Mapping[str, Any], deps: Any, *, spread: bool
    ) -> list[str]:
        root, *steps = field.path
        try:
            if root == "deps" and deps is None:
                raise LookupError("no deps were passed")
            value = deps if root == "deps" else values[root]
            for step in steps:
                value = _step(value, step)
            items = value if spread and isinstance(value, _COLLECTIONS) else [value]
            return [canonical_text(item) for item in items]
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise UsageError(
                f"The template {self._text!r} cannot read {'.'.join(field.path)} "
                f"({type(error).__name__}: {error}). Name a value that every call has."
            ) from error


def _step(value: Any, step: str) -> Any:
    if isinstance(value, Mapping):
        return value[step]
    return value[int(step)] if step.isdecimal() else getattr(value, step)
