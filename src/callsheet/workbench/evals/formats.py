"""The two formats of eval cases, and how each compares a call with the expected one.

`NativeCase` is callsheet's own format. `BfclCase` is that of the Berkeley Function Calling
Leaderboard (BFCL), whose matching rules are followed here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    JsonValue,
    field_validator,
    model_validator,
)

from callsheet.text import JsonObject
from callsheet.tools.wording import quote

_BFCL_OPTIONAL = ""  # among a parameter's accepted values, this means it may be left out
# BFCL ignores spaces, some punctuation and the kind of quote when it compares strings.
_BFCL_NORMALIZE = str.maketrans("'", '"', " ,./-_*^")


@dataclass(frozen=True, slots=True)
class MadeCall:
    """A call that the model made.

    `unreadable` means that its arguments were not valid JSON. `refusal` is the tool's validation
    error, if it has one.
    """

    name: str
    arguments: JsonObject
    unreadable: bool = False
    refusal: str | None = None


class ExpectedCall(Protocol):
    """A call that a case expects, in either format."""

    @property
    def name(self) -> str:
        """The tool's full name."""
        ...

    def mistake(self, call: MadeCall) -> str | None:
        """Say what is wrong with the arguments of `call`, or return `None` if they match."""
        ...


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]


class NativeCall(BaseModel):
    """An expected call. Only the listed arguments are compared, but all must be valid."""

    model_config = ConfigDict(extra="forbid")

    name: Text
    arguments: dict[str, JsonValue] = {}

    @field_validator("arguments")
    @classmethod
    def _check(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        _check_matchers(list(arguments.values()))
        return arguments

    def mistake(self, call: MadeCall) -> str | None:
        """Describe the first argument that differs, or else the tool's validation error."""
        for key, wanted in self.arguments.items():
            if not _native_matches(wanted, call.arguments.get(key)):
                given = quote(call.arguments[key]) if key in call.arguments else "missing"
                return f"{key} is {given}, not {quote(wanted)}"
        return call.refusal


class NativeCase(BaseModel):
    """A case in callsheet's format: a prompt and the calls that should answer it."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Text | None = None
    category: Text | None = None
    instructions: str | None = None
    prompt: Text
    tools: list[str | dict[str, JsonValue]] | None = None
    expect: list[NativeCall]

    def expected(self) -> Sequence[NativeCall]:
        """Return the calls that a correct reply makes."""
        return self.expect


def _native_matches(wanted: Any, given: Any) -> bool:
    match wanted:
        case {"$one_of": options}:
            return any(_native_matches(option, given) for option in options)
        case {"$contains": part}:
            return isinstance(given, str) and part.casefold() in given.casefold()
        case dict():
            return isinstance(given, dict) and all(
                _native_matches(item, given.get(key)) for key, item in wanted.items()
            )
        case list():
            return (
                isinstance(given, list)
                and len(given) == len(wanted)
                and all(map(_native_matches, wanted, given))
            )
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _check_matchers(wanted: Any) -> None:
    """Reject a malformed or misspelt `$one_of` or `$contains`, which would never match."""
    match wanted:
        case {"$one_of": options, **rest} if rest or not (options and isinstance(options, list)):
            raise ValueError("$one_of stands alone and takes a list of values")
        case {"$contains": part, **rest} if rest or not isinstance(part, str):
            raise ValueError("$contains stands alone and takes a text")
        case dict():
            for key in wanted.keys() - {"$one_of", "$contains"}:
                if key.lower().replace("_", "") in ("$oneof", "$anyof", "$contains"):
                    raise ValueError(f"{key} is no matcher. Write $one_of or $contains")
            _check_matchers(list(wanted.values()))
        case list():
            for item in wanted:
                _check_matchers(item)


@dataclass(frozen=True, slots=True)
class BfclCall:
    """An expected call. `accepted` lists the correct values of each parameter."""

    name: str
    accepted: dict[str, list[Any]]
    schema: JsonObject

    def mistake(self, call: MadeCall) -> str | None:
        """Describe the first argument that BFCL's rules reject, if there is one."""
        for key in self.schema.get("required", ()):
            if key not in call.arguments:
                return f"{key} is missing"
        declared = self.schema.get("properties", {})
        for key, value in call.arguments.items():
            if key not in declared:
                return f"{key} is not a parameter"
            if _is_float_for_integer(value, declared[key]):
                return f"{key} is {quote(value)}, not an integer"
        return _bfcl_object_mistake(self.accepted, call.arguments)


class _BfclMessage(BaseModel):
    role: Literal["system", "user"]
    content: Text


class BfclCase(BaseModel):
    """A case in BFCL's format, with its tools and accepted answers."""

    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: Text | None = None
    category: Text | None = None
    messages: list[_BfclMessage]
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
        """The user message."""
        return self.messages[-1].content

    @property
    def instructions(self) -> str | None:
        """The system message, if there is one."""
        return self.messages[0].content if len(self.messages) > 1 else None

    def expected(self) -> Sequence[BfclCall]:
        """Return the calls that a correct reply makes."""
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


def _bfcl_object_mistake(accepted: JsonObject, given: JsonObject) -> str | None:
    for key in given:
        if key not in accepted:
            return f"{key} is not expected"
    for key, listed in accepted.items():
        options = listed if isinstance(listed, list) else [listed]
        if key not in given:
            if _BFCL_OPTIONAL not in options:
                return f"{key} is missing"
        elif not any(_bfcl_matches(option, given[key]) for option in options):
            return f"{key} is {quote(given[key])}, not one of {quote(options)}"
    return None


def _bfcl_matches(option: Any, given: Any) -> bool:
    match option, given:
        case str(), str():
            return bool(
                option.translate(_BFCL_NORMALIZE).lower()
                == given.translate(_BFCL_NORMALIZE).lower()
            )
        case "", []:  # BFCL accepts an empty list for an optional parameter
            return True
        case dict(), dict():
            return _bfcl_object_mistake(option, given) is None
        case list(), list():
            return len(option) == len(given) and all(map(_bfcl_matches, option, given))
    return bool(option == given) and isinstance(option, bool) == isinstance(given, bool)
