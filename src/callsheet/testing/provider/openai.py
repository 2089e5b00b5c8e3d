"""What OpenAI's two protocols have in common."""

from collections.abc import Sequence

from callsheet.testing.provider import schemas
from callsheet.testing.provider.protocol import check_declared, check_pattern, check_unique
from callsheet.text import JsonObject

_NAME = r"[a-zA-Z0-9_-]{1,64}"


class OpenAI:
    base_path = "/v1"

    def error(self, message: str) -> JsonObject:
        error = {"message": message, "type": "invalid_request_error", "param": None, "code": None}
        return {"error": error}


def check_functions(functions: Sequence[JsonObject], chosen: Sequence[str]) -> None:
    names = [function["name"] for function in functions]
    check_pattern(names, _NAME, "tool name")
    check_unique(names, "tool name")
    check_declared(chosen, names)
    for function in functions:
        if schema := function.get("parameters"):
            schemas.check_openai(schema, strict=bool(function.get("strict")))


def check_calls(ids: Sequence[str], names: Sequence[str], *, longest_id: int) -> None:
    check_pattern(ids, f".{{1,{longest_id}}}", "call id")
    check_unique(ids, "call id")
    check_pattern(names, _NAME, "tool name")
