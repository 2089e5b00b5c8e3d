"""Tools as the Python functions that a script sees."""

import inspect
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from callsheet.messages import Image
from callsheet.text import JsonObject
from callsheet.tools.results import Result
from callsheet.tools.tool import Tool
from callsheet.toolsets.code.annotations import (
    Annotations,
    comment,
    fields,
    identifier,
    is_required,
)

_HEADER = """\
from typing import Any, Literal, NotRequired, TypedDict

ToolError = RuntimeError"""


@dataclass(frozen=True, slots=True)
class Function:
    """`keys` has the schema's name for each parameter, in the order of the stub."""

    tool: Tool
    keys: dict[str, str]

    def arguments(self, positional: Sequence[Any], named: Mapping[str, Any]) -> JsonObject:
        bound = dict(zip(self.keys.values(), positional, strict=False))
        bound |= {self.keys.get(name, name): value for name, value in named.items()}
        if len(bound) < len(positional) + len(named):
            raise ValueError("there are too many arguments, or one is given twice")
        return bound


class Stubs:
    """`text` declares the `functions`, for the model and the type checker alike."""

    def __init__(self, tools: Sequence[Tool]) -> None:
        self._types = Annotations()
        names = _identifiers([tool.full_name for tool in tools], self._types.taken)
        self.functions = {names[tool.full_name]: _function(tool) for tool in tools}
        definitions = [self._define(name, function) for name, function in self.functions.items()]
        self.text = "\n\n".join([_HEADER, *self._types.classes, *definitions])

    def _define(self, name: str, function: Function) -> str:
        schema, lines = function.tool.parameters, []
        for parameter, key in function.keys.items():
            field = fields(schema).get(key, {})
            kind = self._types.of(field, schema, key)
            default = "" if is_required(key, schema) else " = ..."
            lines.append(f"    {parameter}: {kind}{default},{comment(field)}\n")
        if _takes_others(schema):
            lines.append(f"    **{identifier('others', set(function.keys))}: Any,\n")
        result = _result_schema(function.tool)
        returns = self._types.of(result, result, f"{name}_result")
        parameters = "\n" + "".join(lines) if lines else ""
        return f"async def {name}({parameters}) -> {returns}:\n{_body(function.tool)}"


def _function(tool: Tool) -> Function:
    schema = tool.parameters
    keys = sorted(fields(schema), key=lambda key: not is_required(key, schema))
    names = _identifiers(keys, set())
    return Function(tool, {names[key]: key for key in keys})


def _identifiers(names: Sequence[str], taken: set[str]) -> dict[str, str]:
    """Legal names choose first, so that each keeps its own."""
    ranked = sorted(names, key=lambda name: (identifier(name, set()) != name, name))
    return {name: identifier(name, taken) for name in ranked}


def _takes_others(schema: JsonObject) -> bool:
    if "patternProperties" in schema:
        return True
    return schema.get("additionalProperties", not fields(schema)) is not False


def _body(tool: Tool) -> str:
    text = tool.description.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    end = "\n" if "\n" in text or text.endswith('"') else ""
    return textwrap.indent(f'"""{text}{end}"""' if text else "...", "    ")


def _result_schema(tool: Tool) -> JsonObject:
    """The schema of the JSON that a script receives, if the function's return type gives it."""
    from pydantic import TypeAdapter

    try:
        declared = inspect.signature(tool.__wrapped__, eval_str=True).return_annotation
        if tool.options.concise or _is_reshaped(declared):
            return {}
        return TypeAdapter(declared).json_schema(mode="serialization", by_alias=False)
    except Exception:  # a tool may return any type, and need not name one
        return {}


def _is_reshaped(declared: Any) -> bool:
    """Whether a result of this type has another JSON form than pydantic would give it."""
    if declared in (Result, Image) or hasattr(declared, "_asdict"):
        return True
    return any(map(_is_reshaped, get_args(declared)))
