"""Puts a server's questions to the application, and checks the answers."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

from callsheet.concurrency.callbacks import call_slow
from callsheet.errors import UsageError, describe
from callsheet.mcp.background_loop import on_this_loop
from callsheet.mcp.endpoint import Endpoint
from callsheet.text import JsonObject
from callsheet.tools.context import accepts
from callsheet.tools.tool import Tool

if TYPE_CHECKING:
    import mcp_types as types


@dataclass(frozen=True, slots=True)
class Elicitation:
    """A server's question for the user: a form to fill in, or a page to visit.

    Answer with a dict of the form's fields, with `True` to accept it as it is, or with `False` or
    `None` to decline.

    Attributes:
        server: The name of the server that asks. Show it to the user.
        message: The server's own words, which may be anyone's.
        schema: The JSON Schema of the form, or `None` for a page.
        url: The page, or `None` for a form. Show it whole, and open it only if the user agrees.
    """

    server: str
    message: str
    schema: JsonObject | None = None
    url: str | None = None


_Answer: TypeAlias = Mapping[str, Any] | bool | None
ElicitCallback: TypeAlias = Callable[[Elicitation], _Answer | Awaitable[_Answer]]

# Runs the application's callback. A call sets it, so that an async one runs on the caller's loop.
_invoke = ContextVar[Callable[..., Awaitable[Any]]]("invoke", default=call_slow)


@contextmanager
def asking_on_this_loop() -> Iterator[None]:
    """Questions caused by a request in this block are asked on the loop that is running now."""
    token = _invoke.set(on_this_loop(call_slow))
    try:
        yield
    finally:
        _invoke.reset(token)


class Elicitor:
    """Answers `elicitation/create` by calling the application's `elicit`."""

    def __init__(self, endpoint: Endpoint, callback: ElicitCallback) -> None:
        if not accepts(callback, 1):
            raise UsageError("elicit must be a function of one argument, the Elicitation.")
        self._endpoint = endpoint
        self._callback = callback

    async def __call__(self, params: "types.ElicitRequestParams") -> "types.ElicitResult":
        from mcp_types import ElicitResult  # the SDK takes a second to import

        try:
            question = self._question(params)
            answer = await _invoke.get()(self._callback, question)
            if answer is None or answer is False:
                return ElicitResult(action="decline")
            return ElicitResult(action="accept", content=_content(question, answer))
        except Exception as error:
            # The server hears only that there is no answer, since the error may hold private data.
            self._endpoint.warn(f"asked a question that was cancelled: {describe(error)}")
            return ElicitResult(action="cancel")

    def _question(self, params: "types.ElicitRequestParams") -> Elicitation:
        server, message = self._endpoint.label, self._endpoint.redact(params.message)
        if params.mode != "url":
            return Elicitation(server, message, schema=params.requested_schema)
        if not (params.url.startswith(("https://", "http://")) and params.url.isprintable()):
            raise ValueError("its URL is not a web address")
        return Elicitation(server, message, url=params.url)


def _content(question: Elicitation, answer: object) -> JsonObject | None:
    """The form as it is sent: the answer, and the default of each field that it leaves out."""
    if not (answer is True or isinstance(answer, Mapping)):
        raise UsageError("elicit must return a dict, True, False or None.")
    if question.schema is None:
        return None
    fields = question.schema.get("properties", {})
    content = {name: field["default"] for name, field in fields.items() if "default" in field}
    content |= answer if isinstance(answer, Mapping) else {}
    form = Tool.from_schema(name="form", description="", parameters=question.schema, handler=dict)
    return dict(form.validate(content).values)
