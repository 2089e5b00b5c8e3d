"""Parameters typed `Iterable`, `Iterator` or `Generator`, at any depth.

For these, pydantic returns a one-shot iterator that validates each item as it is read. A call must
be valid before it runs, and is read many times: to record it, to check it, and on each attempt.
So the items are read once, during validation, and kept.
"""

import operator
from collections.abc import Generator, Iterator
from functools import reduce
from types import GeneratorType, UnionType
from typing import TYPE_CHECKING, Annotated, Any, Union, get_args, get_origin

from callsheet.tools.containers import IteratorItems, members, with_members
from callsheet.tools.wording import Path, place

if TYPE_CHECKING:
    from pydantic_core import ErrorDetails


class ConsumedByValidator(Exception):
    """One of the tool's own validators read items from an iterator, so they are lost."""


def iterators_as_generators(annotation: Any) -> Any:
    """The annotation with `Generator` in place of `Iterator`, which pydantic does not support."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    converted = tuple(map(iterators_as_generators, arguments))
    generic: Any = origin
    if (origin or annotation) is Iterator:
        generic, converted = Generator, (converted[0] if converted else Any, None, None)
    elif all(map(operator.is_, converted, arguments)):
        return annotation
    elif origin in (Union, UnionType):
        return reduce(operator.or_, converted)
    elif origin is Annotated:
        converted = (converted[0], *arguments[1:])
    return generic[converted]


def read_iterators(value: Any, path: Path, errors: list["ErrorDetails"]) -> Any:
    """`value` with each iterator replaced by its items. Invalid items are added to `errors`."""
    if type(value).__name__ == "ValidatorIterator":  # pydantic does not export the class
        if value.index:
            raise ConsumedByValidator(
                f"This tool cannot be used, because its own validator consumes {place(path)}. "
                "Its author must declare that as a list."
            )
    elif not isinstance(value, GeneratorType | map | filter):  # what a validator may wrap it in
        read = {
            name: result
            for name, item in members(value).items()
            if (result := read_iterators(item, (*path, name), errors)) is not item
        }
        return with_members(value, read) if read else value
    return _read(value, path, errors)


def _read(iterator: Iterator[Any], path: Path, errors: list["ErrorDetails"]) -> IteratorItems:
    from pydantic import ValidationError

    items = IteratorItems()
    try:
        for position, item in enumerate(iterator):
            items.append(read_iterators(item, (*path, position), errors))
    except ValidationError as invalid:
        errors.extend({**error, "loc": (*path, *error["loc"])} for error in invalid.errors())
    return items
