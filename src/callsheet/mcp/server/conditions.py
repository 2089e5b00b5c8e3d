"""A policy's conditions on a call's arguments, in CEL, the Common Expression Language."""

import re
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from callsheet.errors import UsageError
from callsheet.tools.wording import shorten

if TYPE_CHECKING:
    from cel_expr_python import cel

_STRING_OR_ARGUMENT = re.compile(
    r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|(?<![\w.])args\.(\w+)\b(?!\()"""
)
_CAUSE_CHARS = 200


class Undecided(Exception):
    """A condition has no answer for these arguments, as when it reads one that is absent."""


class Condition:
    """An expression over `args` that is true or false.

    Attributes:
        arguments: The names that it reads as `args.NAME`.

    Raises:
        UsageError: The text is not such an expression.
    """

    def __init__(self, text: str) -> None:
        environment = _environment()
        from cel_expr_python import cel

        self._text = " ".join(text.split())
        self.arguments = {name for name in _STRING_OR_ARGUMENT.findall(text) if name}
        try:
            self._expression = environment.compile(text)
        except RuntimeError as error:
            cause = str(error).splitlines()[0].rpartition("<input>:")[2].partition(" ")[2]
            raise UsageError(f"`{self}` is not valid CEL: {cause or error}.") from None
        if self._expression.return_type() not in (cel.Type.BOOL, cel.Type.DYN):
            raise UsageError(f'`{self}` must be true or false, like args.branch == "main".')

    def __str__(self) -> str:
        return self._text

    def holds(self, arguments: Mapping[str, Any]) -> bool:
        """Whether it is true of these arguments. Raises `Undecided` if it is neither."""
        # An evaluation that fails gives the message as its value.
        value = self._expression.eval(data={"args": dict(arguments)}).value()
        if not isinstance(value, bool):
            raise Undecided(shorten(str(value), _CAUSE_CHARS))
        return value


@cache
def _environment() -> "cel.Env":
    if find_spec("cel_expr_python") is None:
        raise UsageError('a condition needs the cel extra. In a clone, run: pip install ".[cel]"')
    from cel_expr_python import cel
    from cel_expr_python.ext import ext_strings

    arguments = cel.Type.Map(cel.Type.STRING, cel.Type.DYN)
    return cel.NewEnv(variables={"args": arguments}, extensions=[ext_strings.ExtStrings()])
