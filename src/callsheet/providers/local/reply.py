"""One turn of the embedded model: its calls or, when it has none to make, its answer."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from callsheet.events import TextDelta
from callsheet.messages import Reply, Stop, ToolCall
from callsheet.providers.local.engine import Engine, Generation
from callsheet.providers.local.grammar import PROSE, call_list
from callsheet.providers.local.prompt import CALLS_OPENING, Request
from callsheet.text import clean_json
from callsheet.tools.definition import Definition

Emit: TypeAlias = Callable[[TextDelta | ToolCall], None]

_CALL_HEAD = re.compile(r'\{"name": "([^"]+)"(?:, "arguments": )?')
_DECODER = json.JSONDecoder()

# With greedy decoding the model calls tools too readily. So it calls only when it is this sure
# that the results so far do not answer the question, and that a tool can help.
_MIN_CONFIDENCE = 0.6


@dataclass(frozen=True, slots=True)
class ReplyGenerator:
    """Generates one reply, on a worker thread. `emit` gets its text and calls as they stream."""

    engine: Engine
    request: Request
    generation: Generation
    emit: Emit

    def reply(self) -> Reply:
        calls = self._calls()
        text = "" if calls or self.generation.cut_off else self._answer()
        stop: Stop = "length" if self.generation.cut_off else "end"
        return Reply(text, tuple(calls), stop, self.generation.usage, origin="local")

    def _calls(self) -> list[ToolCall]:
        tools = self.request.callable_tools()
        if not tools:
            return []
        if self.request.choice.mode == "required":
            return self._announce(self._propose(tools))
        for shortlist in self._shortlists(tools):
            if self._wants_to_call(shortlist) and (calls := self._new_calls(shortlist)):
                return calls
        return []

    def _shortlists(self, tools: list[Definition]) -> list[list[Definition]]:
        """The sets of tools to try, in order. There are none if the results answer the question.

        The tools just used are left out at first, or the model tends to call them again.
        """
        rounds = self.request.exchanges()[-1].rounds
        if not rounds:
            return [tools]
        check = self.request.for_check()
        if self.engine.probability("check", check, "No", self.generation) < _MIN_CONFIDENCE:
            return []
        just_used = {call.name for call, _ in rounds[-1]}
        others = [tool for tool in tools if tool.name not in just_used]
        return [others, tools] if 0 < len(others) < len(tools) else [tools]

    def _wants_to_call(self, tools: list[Definition]) -> bool:
        turns = self.request.for_calls(tools)
        probability = self.engine.probability("calls", turns, CALLS_OPENING, self.generation)
        return probability >= _MIN_CONFIDENCE

    def _new_calls(self, tools: list[Definition]) -> list[ToolCall]:
        """The proposed calls, without those that the model only copied from the conversation.

        A repeat of a call for this prompt is dropped. A repeat of a call for an earlier prompt is
        kept only if there is no new call.
        """
        *earlier, last = self.request.exchanges()
        old = [call for exchange in earlier for call in exchange.calls()]
        again = []

        def fresh() -> Iterator[tuple[ToolCall, bool]]:
            for call, followed in self._propose(tools):
                if _among(call, last.calls()):
                    continue
                if _among(call, old):
                    again.append(call)
                else:
                    yield call, followed

        return self._announce(fresh()) or again

    def _propose(self, tools: list[Definition]) -> Iterator[tuple[ToolCall, bool]]:
        rules = call_list(tools, parallel=self.request.choice.parallel)
        turns = self.request.for_calls(tools)
        return read_calls(
            self.engine.generate("calls", turns, CALLS_OPENING, rules, self.generation)
        )

    def _announce(self, proposed: Iterable[tuple[ToolCall, bool]]) -> list[ToolCall]:
        calls = []
        for call, followed in proposed:
            calls.append(call)
            if followed:
                self.emit(call)
        return calls

    def _answer(self) -> str:
        turns = self.request.for_answer()
        pieces = self.engine.generate("answer", turns, "", PROSE, self.generation)
        text = ""
        for piece in filter(None, pieces):
            text += piece
            self.emit(TextDelta(piece))
        return text


def _among(call: ToolCall, others: list[ToolCall]) -> bool:
    return any(
        (call.name, call.arguments, call.fault) == (c.name, c.arguments, c.fault) for c in others
    )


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
