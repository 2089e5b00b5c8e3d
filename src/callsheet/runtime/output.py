"""`output=`: a run's answer as a value of the application's type."""

import re
from typing import Any

from pydantic_core import ValidationError, to_json

from callsheet.errors import ToolError, UsageError
from callsheet.journal.state import RunState
from callsheet.runtime.roles import builtin
from callsheet.text import JsonObject
from callsheet.tools.tool import Tool

FINAL_ANSWER = "final_answer"
_FENCE = re.compile(r"\A\s*```\w*\n(.*)```\s*\Z", re.DOTALL)
_PROBLEMS_SHOWN = 20


class Output:
    """The answer is a call of a final tool, so a wrong one is corrected like any other call.

    That works on every provider and beside other tools. JSON written as text is accepted too.
    """

    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = self._adapter.json_schema()
        except PydanticUserError as error:
            raise UsageError(
                f"output={kind!r} has no JSON Schema. Use a pydantic model, a dataclass or a "
                "type made of JSON values."
            ) from error
        self._is_wrapped = "properties" not in schema
        self.tool = builtin(
            Tool.from_schema(
                name=FINAL_ANSWER,
                description="Give your final answer. Call this last, in place of writing text.",
                parameters=_wrapped(schema) if self._is_wrapped else schema,
                handler=self._from_arguments,
                effect="read",
                final=True,
            )
        )

    def correction(self, text: str) -> str | None:
        """What to tell a model that answered in text, unless the text will do."""
        try:
            self._from_text(text)
        except ToolError as error:
            return f"{error}\nGive your answer by calling {FINAL_ANSWER}."
        return None

    def of(self, state: RunState, text: str) -> Any:
        """The typed answer of a run that is done."""
        if state.final is None:
            return self._from_text(text)
        final = state.final.snapshot()
        is_stored = state.final.finished and state.final.finished.live is None
        if final.name == FINAL_ANSWER and is_stored:
            return self._from_arguments(final.arguments)
        return final.value

    def _from_arguments(self, arguments: JsonObject) -> Any:
        return self._parse(to_json(arguments["answer"] if self._is_wrapped else arguments))

    def _from_text(self, text: str) -> Any:
        return self._parse(_FENCE.sub(r"\1", text))

    def _parse(self, json: str | bytes) -> Any:
        try:
            return self._adapter.validate_json(json)
        except ValidationError as error:
            problems = [
                f"- {'.'.join(map(str, problem['loc'])) or 'answer'}: {problem['msg']}"
                for problem in error.errors()[:_PROBLEMS_SHOWN]
            ]
            raise ToolError("\n".join(["The answer is not valid.", *problems])) from None


def _wrapped(schema: JsonObject) -> JsonObject:
    """Arguments are always an object, and references are resolved from its root."""
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {
        "type": "object",
        "properties": {"answer": schema},
        "required": ["answer"],
        **definitions,
    }
