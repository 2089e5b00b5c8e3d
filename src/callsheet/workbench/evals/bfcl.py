"""Cases of the Berkeley Function Calling Leaderboard, and its rules for arguments."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, JsonValue, model_validator

from callsheet.text import JsonObject
from callsheet.tools.wording import quote
from callsheet.workbench.evals.calls import MadeCall
from callsheet.workbench.evals.native import Text

_OPTIONAL = ""
_PLAIN = str.maketrans("'", '"', " ,./-_*^")


@dataclass(frozen=True, slots=True)
class BfclCall:
    """`accepted` lists the right values of each parameter."""

    name: str
    accepted: dict[str, list[Any]]
    schema: JsonObject

    def mistake(self, call: MadeCall) -> str | None:
        for key in self.schema.get("required", ()):
            if key not in call.arguments:
                return f"{key} is missing"
        declared = self.schema.get("properties", {})
        for key, value in call.arguments.items():
            if key not in declared:
                return f"{key} is not a parameter"
            if _is_float_for_integer(value, declared[key]):
                return f"{key} is {quote(value)}, not an integer"
        return _object_mistake(self.accepted, call.arguments)


class _Message(BaseModel):
    role: Literal["system", "user"]
    content: Text


class BfclCase(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Text | None = None
    category: Text | None = None
    messages: list[_Message]
    tools: list[dict[str, JsonValue]]
    answers: list[dict[str, dict[str, list[JsonValue]]]]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if [message.role for message in self.messages] not in (["user"], ["system", "user"]):
            raise ValueError("messages must be one user message, after at most one system message")
        if any(len(answer) != 1 for answer in self.answers):
            raise ValueError("each of the answers must name one tool")
        return self

    @property
    def prompt(self) -> str:
        return self.messages[-1].content

    @property
    def instructions(self) -> str | None:
        return self.messages[0].content if len(self.messages) > 1 else None

    def expected(self) -> Sequence[BfclCall]:
        schemas: JsonObject = {str(tool.get("name")): tool.get("parameters") for tool in self.tools}
        return [
            BfclCall(name, accepted, schemas.get(name) or {})
            for answer in self.answers
            for name, accepted in answer.items()
        ]


def _is_float_for_integer(value: Any, schema: Any) -> bool:
    if not isinstance(schema, dict):
        return False
    if isinstance(value, list):
        return any(_is_float_for_integer(item, schema.get("items")) for item in value)
    return isinstance(value, float) and schema.get("type") == "integer"


def _object_mistake(accepted: JsonObject, given: JsonObject) -> str | None:
    for key in given:
        if key not in accepted:
            return f"{key} is not expected"
    for key, listed in accepted.items():
        options = listed if isinstance(listed, list) else [listed]
        if key not in given:
            if _OPTIONAL not in options:
                return f"{key} is missing"
        elif not any(_matches(option, given[key]) for option in options):
            return f"{key} is {quote(given[key])}, not one of {quote(options)}"
    return None


def _matches(option: Any, given: Any) -> bool:
    match option, given:
        case str(), str():
            return bool(option.translate(_PLAIN).lower() == given.translate(_PLAIN).lower())
        case "", []:  # the leaderboard takes an empty list for one that may be left out
            return True
        case dict(), dict():
            return _object_mistake(option, given) is None
        case list(), list():
            return len(option) == len(given) and all(map(_matches, option, given))
    return bool(option == given) and isinstance(option, bool) == isinstance(given, bool)
