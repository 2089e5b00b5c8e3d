"""Our own format of cases, and its rules for arguments."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, JsonValue, field_validator

from callsheet.tools.wording import quote
from callsheet.workbench.evals.calls import MadeCall


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it is blank")
    return text


Text = Annotated[str, AfterValidator(_not_blank)]


class NativeCall(BaseModel):
    """Only the arguments listed are compared, but the tool must accept the whole call."""

    model_config = ConfigDict(extra="forbid")

    name: Text
    arguments: dict[str, JsonValue] = {}

    @field_validator("arguments")
    @classmethod
    def _check(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        _check_matchers(list(arguments.values()))
        return arguments

    def mistake(self, call: MadeCall) -> str | None:
        for key, wanted in self.arguments.items():
            if not _matches(wanted, call.arguments.get(key)):
                given = quote(call.arguments[key]) if key in call.arguments else "missing"
                return f"{key} is {given}, not {quote(wanted)}"
        return call.refusal


class NativeCase(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    id: Text | None = None
    category: Text | None = None
    instructions: str | None = None
    prompt: Text
    tools: list[str | dict[str, JsonValue]] | None = None
    expect: list[NativeCall]

    def expected(self) -> Sequence[NativeCall]:
        return self.expect


def _matches(wanted: Any, given: Any) -> bool:
    match wanted:
        case {"$one_of": options}:
            return any(_matches(option, given) for option in options)
        case {"$contains": part}:
            return isinstance(given, str) and part.casefold() in given.casefold()
        case dict():
            return isinstance(given, dict) and all(
                _matches(item, given.get(key)) for key, item in wanted.items()
            )
        case list():
            return (
                isinstance(given, list)
                and len(given) == len(wanted)
                and all(map(_matches, wanted, given))
            )
    return bool(wanted == given) and isinstance(wanted, bool) == isinstance(given, bool)


def _check_matchers(wanted: Any) -> None:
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
