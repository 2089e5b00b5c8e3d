"""A held call's arguments as the fields of a form, and a reviewer's edits of them.

Fields travel as text, since JavaScript would round a large integer. A string is edited as it is.
Any other value is edited as JSON, and so is a string with invisible characters, to show them.
"""

from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from typing import Any, Final
from uuid import UUID

from pydantic_core import from_json

from callsheet.errors import ToolError, UsageError
from callsheet.journal.records import Held
from callsheet.text import JsonObject, clean_text, digest
from callsheet.tools.problems import Problem
from callsheet.tools.raw_signature import RawSignature
from callsheet.tools.schemas import shapes, takes
from callsheet.tools.wording import place, quote
from callsheet.viewer.display import escape_invisible, escaped_json

_ABSENT: Final[Any] = object()
_TYPES = {bool: "boolean", int: "number", float: "number", str: "string", list: "array"}
_IN_WORDS = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a JSON array",
    "object": "a JSON object",
    "null": "null",
}
# A JSON Schema validator takes `format` as a mere hint, but a function's annotation enforces it.
_FORMATS: dict[str, tuple[Callable[[str], object], str]] = {
    "date": (date.fromisoformat, "a date like 2030-12-31"),
    "date-time": (datetime.fromisoformat, "a date and time like 2030-12-31T09:30:00Z"),
    "time": (time.fromisoformat, "a time like 09:30:00"),
    "uuid": (UUID, "a UUID"),
}


class InvalidEdit(UsageError):
    """An edit does not fit the schema. `problems` explains each fault, by the name of its field."""

    def __init__(self, problems: dict[str, str]) -> None:
        super().__init__("The edit is not valid, so the request is still open.")
        self.problems = problems


class Form:
    """The arguments that were put to a reviewer, and the optional ones that could be added."""

    def __init__(self, held: Held) -> None:
        self._shown = held.binding.arguments
        self._schema = held.parameters or _schema_like(self._shown)
        declared = shapes(self._schema, self._schema)[0].get("properties", {})
        self._fields = {
            name: _Field(name, self._shown.get(name, _ABSENT), declared.get(name), self._schema)
            for name in {**self._shown, **declared}
        }

    def describe(self) -> list[JsonObject]:
        """Each field, for the page."""
        return [field.describe() for field in self._fields.values()]

    def read(self, texts: Mapping[str, str]) -> JsonObject:
        """The arguments that these texts change, by field. It raises `InvalidEdit`."""
        edits, problems = {}, {}
        for name, text in texts.items():
            try:
                if name not in self._fields:
                    raise ValueError("The tool has no such parameter.")
                edits[name] = self._fields[name].read(clean_text(text))
            except ValueError as error:
                problems[name] = str(error)
        # What was shown may break the schema too, with a default that is not valid input.
        before = self._problems(self._shown) if edits else []
        for problem in self._problems(self._shown | edits) if edits else ():
            if problem not in before:
                name = str(problem.path[0]) if problem.path else next(iter(edits))
                problems.setdefault(name, self._explained(problem, edits))
        if problems:
            raise InvalidEdit(problems)
        # Digests are compared because Python counts 1 and True as equal.
        return {
            name: value
            for name, value in edits.items()
            if name not in self._shown or digest(value) != digest(self._shown[name])
        }

    def _problems(self, arguments: JsonObject) -> list[Problem]:
        try:
            # The handler is never invoked. Repairs are for models: a person can just be told.
            return RawSignature(self._schema, lambda _: None).problems(arguments)
        except ToolError as error:
            raise UsageError(f"The edit cannot be checked. {error}") from None

    def _explained(self, problem: Problem, edits: JsonObject) -> str:
        match problem.path:
            case [str(name)] if name in edits and problem.kind == "wrong type":
                return self._fields[name].refusal(quote(edits[name]))
            case [_]:
                return problem.explanation
        return f"{place(problem.path)}: {problem.explanation}"


class _Field:
    def __init__(self, name: str, value: Any, schema: Any, root: JsonObject) -> None:
        self._name, self._value = name, value
        self._shapes = shapes(schema, root)
        self._description = schema.get("description", "") if isinstance(schema, dict) else ""
        declared = [shape.get("type", []) for shape in self._shapes]
        listed = [each if isinstance(each, list) else [each] for each in declared]
        self._types = [kind for kind in _IN_WORDS if any(kind in each for each in listed)]
        is_plain = isinstance(value, str) and escape_invisible(value) == value
        self._is_text = is_plain or (value is _ABSENT and self._types == ["string"])

    def describe(self) -> JsonObject:
        text = "" if self._value is _ABSENT else self._text_of(self._value)
        choices = [self._text_of(choice) for choice in self._choices()]
        return {
            "name": self._name,
            "label": escape_invisible(self._name),
            "text": text,
            "is_absent": self._value is _ABSENT,
            "hint": self._expected(),
            "description": str(self._description),
            "choices": list(dict.fromkeys([text, *choices])) if choices else [],
        }

    def read(self, text: str) -> Any:
        """The value that a reviewer's text stands for. It raises `ValueError`."""
        try:
            value = text if self._is_text else from_json(text, allow_inf_nan=False)
        except ValueError:
            # Where there was no value, nothing shows that a string would need quotes.
            if self._value not in (None, _ABSENT) or not takes(self._shapes, "string"):
                raise ValueError(self.refusal(quote(text))) from None
            value = text
        if isinstance(value, str):
            self._check_format(value)
        return value

    def refusal(self, got: str) -> str:
        return f"This must be {self._expected()}, not {got}."

    def _expected(self) -> str:
        words = _IN_WORDS if self._is_text else _IN_WORDS | {"string": "text in double quotes"}
        kinds = ["string"] if self._is_text else self._types
        return " or ".join(words[kind] for kind in kinds) or "JSON"

    def _text_of(self, value: Any) -> str:
        return value if self._is_text else escaped_json(value)

    def _choices(self) -> list[Any]:
        """All the values that the field allows, if they can be listed in its notation."""
        choices: list[Any] = []
        for shape in self._shapes:
            by_type = {"boolean": [True, False], "null": [None]}.get(str(shape.get("type")))
            if not (listed := shape.get("enum", by_type)):
                return []
            choices += listed
        return [choice for choice in choices if isinstance(choice, str) or not self._is_text]

    def _check_format(self, text: str) -> None:
        formats = [str(shape.get("format")) for shape in self._shapes if takes([shape], "string")]
        if len(formats) == 1 and formats[0] in _FORMATS:
            parse, expected = _FORMATS[formats[0]]
            try:
                parse(text)
            except ValueError:
                raise ValueError(f"This must be {expected}, not {quote(text)}.") from None


def _schema_like(arguments: JsonObject) -> JsonObject:
    """For a hold that an earlier release recorded, with no schema: each value keeps its type."""
    types = {name: _TYPES.get(type(value)) for name, value in arguments.items()}
    return {"properties": {name: {"type": kind} if kind else {} for name, kind in types.items()}}
