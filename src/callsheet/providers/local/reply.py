"""One turn of the embedded model: its calls or, when it has none to make, its answer."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import TypeAlias

from callsheet.events import TextDelta
from callsheet.messages import Reply, ToolCall
from callsheet.providers.local import grammar
from callsheet.providers.local.engine import Engine, Job
from callsheet.providers.local.prompt import CALLS_OPENING, Request
from callsheet.text import clean_json

Emit: TypeAlias = Callable[[TextDelta | ToolCall], None]

_CALL_HEAD = re.compile(r'\{"name": "([^"]+)"(?:, "arguments": )?')
_DECODER = json.JSONDecoder()


def write_reply(engine: Engine, request: Request, job: Job, emit: Emit) -> Reply:
    calls = _write_calls(engine, request, job, emit)
    text = "" if calls or job.cut_off else _write_answer(engine, request, job, emit)
    return Reply(text, tuple(calls), "length" if job.cut_off else "end", job.usage, origin="local")


def _write_calls(engine: Engine, request: Request, job: Job, emit: Emit) -> list[ToolCall]:
    tools = request.callable_tools()
    if not tools:
        return []
    required = request.choice.mode == "required"
    rules = grammar.call_list(tools, required=required, parallel=request.choice.parallel)
    prompt = engine.encode(request.for_calls(), CALLS_OPENING)
    # A small model with nothing left to ask tends to repeat itself instead of stopping.
    made = [] if required else [(call.name, call.arguments) for call in request.calls_made()]
    calls = []
    with engine.lock:
        for call, followed in read_calls(engine.generate(prompt, rules, job)):
            if not call.fault and (call.name, call.arguments) in made:
                continue
            calls.append(call)
            if followed:
                emit(call)
    return calls


def _write_answer(engine: Engine, request: Request, job: Job, emit: Emit) -> str:
    prompt = engine.encode(request.for_answer())
    pieces = []
    with engine.lock:
        for piece in filter(None, engine.generate(prompt, grammar.PROSE, job)):
            pieces.append(piece)
            emit(TextDelta(piece))
    return "".join(pieces)


def read_calls(pieces: Iterable[str]) -> Iterator[tuple[ToolCall, bool]]:
    """Each call of a `grammar.call_list` as it streams, and whether another began after it."""
    unread = ""
    for piece in pieces:
        unread = (unread + piece).lstrip("[, ")
        while (whole := _whole_call(unread)) and unread.startswith(", {", whole[1]):
            yield whole[0], True
            unread = unread[whole[1] :].lstrip(", ")
    if (whole := _whole_call(unread)) and unread.endswith("]"):
        yield whole[0], False
    elif head := _CALL_HEAD.match(unread):
        yield ToolCall("", head[1], {}, fault="cut_off", raw=unread[head.end() :]), False


def _whole_call(text: str) -> tuple[ToolCall, int] | None:
    try:
        call, end = _DECODER.raw_decode(text)
    except ValueError:
        return None
    return ToolCall("", call["name"], clean_json(call["arguments"])), end
