"""The annotations that are understood without pydantic, and for which it cannot fail."""

from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

SCALARS = (str, int, float, bool, NoneType)


def is_plain(parameter: Parameter) -> bool:
    default = parameter.default
    plain_default = default is parameter.empty or type(default) in SCALARS
    return plain_default and is_plain_type(parameter.annotation)


def is_plain_type(annotation: Any) -> bool:
    if annotation in (*SCALARS, list, dict, Any):
        return True
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return all(type(value) in SCALARS for value in arguments)
    return origin in (list, dict, Union, UnionType) and all(map(is_plain_type, arguments))


def literals(annotation: Any) -> list[Any]:
    """The values that a plain type lists, at any depth."""
    arguments = get_args(annotation)
    if get_origin(annotation) is Literal:
        return list(arguments)
    return [value for argument in arguments for value in literals(argument)]
