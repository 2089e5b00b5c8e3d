"""Tools as the Python functions that a script sees."""

import inspect
import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, get_args

from callsheet.journal.records import Callee
from callsheet.messages import Document, Image
from callsheet.text import JsonObject
from callsheet.tools.conversions import field_aliases
from callsheet.tools.names import with_name
from callsheet.tools.results import Result
from callsheet.tools.tool import Tool
from callsheet.toolsets.code.annotations import (
    Annotations,
    comment,
    fields,
    identifier,
    is_required,
)

if TYPE_CHECKING:
    from pydantic.json_schema import GenerateJsonSchema

_HEADER = """\
from typing import Any, Literal, NotRequired, TypedDict

ToolError = RuntimeError"""


@dataclass(frozen=True, slots=True)
class Function:
    """A tool as a script calls it. `keys` has the schema's name for each parameter, in order."""

    callee: Callee
    keys: dict[str, str]

    @classmethod
    def of(cls, callee: Callee) -> "Function":
        names = _identifiers(callee.parameters, set())
        return cls(callee, {names[key]: key for key in callee.parameters})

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
        self.functions = {names[tool.full_name]: Function.of(_callee(tool)) for tool in tools}
        definitions = [self._define(names[tool.full_name], tool) for tool in tools]
        self.text = "\n\n".join([_HEADER, *self._types.classes, *definitions])

    def named_in(self, code: object) -> dict[str, Callee]:
        """The tools whose names occur in a script."""
        words = set(re.findall(r"\w+", code)) if isinstance(code, str) else set()
        return {name: self.functions[name].callee for name in sorted(words & self.functions.keys())}

    def _define(self, name: str, tool: Tool) -> str:
        function, schema, lines = self.functions[name], tool.parameters, []
        for parameter, key in function.keys.items():
            field = fields(schema).get(key, {})
            described = field | {"description": with_name(key, str(field.get("description") or ""))}
            kind = self._types.of(field, schema, key)
            default = "" if is_required(key, schema) else " = ..."
            lines.append(f"    {parameter}: {kind}{default},{comment(described)}\n")
        if _takes_others(schema):
            lines.append(f"    **{identifier('others', set(function.keys))}: Any,\n")
        result = _result_schema(tool)
        returns = self._types.of(result, result, f"{name}_result")
        parameters = "\n" + "".join(lines) if lines else ""
        return f"async def {name}({parameters}) -> {returns}:\n{_body(tool)}"


def _callee(tool: Tool) -> Callee:
    schema = tool.parameters
    keys = sorted(fields(schema), key=lambda key: not is_required(key, schema))
    return Callee(tool.full_name, tool.options.version, tuple(keys))


def _identifiers(names: Sequence[str], taken: set[str]) -> dict[str, str]:
    """A Python name for each. Names that are already legal go first, so that they stay as is."""
    ranked = sorted(names, key=lambda name: (identifier(name, set()) != name, name))
    return {name: identifier(name, taken) for name in ranked}


def _takes_others(schema: JsonObject) -> bool:
    if "patternProperties" in schema:
        return True
    return schema.get("additionalProperties", not fields(schema)) is not False


def _body(tool: Tool) -> str:
    text = with_name(tool.full_name, tool.description)
    text = text.replace("\\", "\\\\").replace('"""', r"\"\"\"")
    end = "\n" if "\n" in text or text.endswith('"') else ""
    return textwrap.indent(f'"""{text}{end}"""' if text else "...", "    ")


def _result_schema(tool: Tool) -> JsonObject:
    """The schema of the JSON that a script receives, if the function's return type gives it."""
    from pydantic import TypeAdapter

    try:
        declared = inspect.signature(tool.__wrapped__, eval_str=True).return_annotation
        if tool.options.concise or _is_reshaped(declared):
            return {}
        return TypeAdapter(declared).json_schema(
            mode="serialization", by_alias=False, schema_generator=_result_generator()
        )
    except Exception:  # a tool may return any type, and need not name one
        return {}


@cache
def _result_generator() -> type["GenerateJsonSchema"]:
    """Names each field as a result does."""
    from pydantic.json_schema import GenerateJsonSchema

    class ResultGenerator(GenerateJsonSchema):
        def model_schema(self, schema: Any) -> JsonObject:
            return _renamed(super().model_schema(schema), field_aliases(schema["cls"]))

        def dataclass_schema(self, schema: Any) -> JsonObject:
            return _renamed(super().dataclass_schema(schema), field_aliases(schema["cls"]))

    return ResultGenerator


def _renamed(schema: JsonObject, aliases: dict[str, str]) -> JsonObject:
    if aliases and "properties" in schema:
        schema["properties"] = {aliases.get(k, k): field for k, field in fields(schema).items()}
        schema["required"] = [aliases.get(key, key) for key in schema.get("required", ())]
    return schema


def _is_reshaped(declared: Any) -> bool:
    """Whether a result of this type has another JSON form than pydantic would give it."""
    if declared in (Result, Image, Document) or hasattr(declared, "_asdict"):
        return True
    return any(map(_is_reshaped, get_args(declared)))
