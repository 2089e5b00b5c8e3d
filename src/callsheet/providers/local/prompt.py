"""A request in words that a small model can follow.

Such a model chooses badly between calling and answering when it may do either. So it is asked for
a list of calls first, and for an answer only when that list is empty. The two prompts differ only
in their last lines, and share the attention cache.
"""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from callsheet.messages import Message, Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import Choice
from callsheet.tools.definition import Definition

CALLS_OPENING = "<tool_call>"

_ASSISTANT = "You are a helpful assistant."
_TOOLS = """\
You are an expert at choosing function calls. Work out which of the functions below the user's \
question needs, and make one call for each thing that it asks for.

These are the available tools:
<tools>{tools}</tools>

Reply in exactly this format, with no other text. When no function is needed, reply with the \
empty list '[]'.
<tool_call>[
{{"name": "first_function", "arguments": {{"parameter": "value"}}}},
... (further calls, if needed)
]</tool_call>"""
_ASK_FOR_CALLS = "Make the next call that is needed for this question: {question}"
_ASK_FOR_ANSWER = (
    "Using only these results, answer in plain sentences, with their names and numbers: {question}"
)


class Turn(NamedTuple):
    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(frozen=True, slots=True)
class Request:
    instructions: str | None
    tools: tuple[Definition, ...]
    messages: tuple[Message, ...]
    choice: Choice

    def callable_tools(self) -> list[Definition]:
        if self.choice.mode == "none":
            return []
        names = self.choice.names
        return [tool for tool in self._shown_tools() if not names or tool.name in names]

    def calls_made(self) -> list[ToolCall]:
        """The calls since the user last spoke."""
        calls: list[ToolCall] = []
        for message in self.messages:
            if isinstance(message, Prompt):
                calls.clear()
            elif isinstance(message, Reply):
                calls += message.calls
        return calls

    def for_calls(self) -> list[Turn]:
        return self._turns(self._shown_tools(), _ASK_FOR_CALLS)

    def for_answer(self) -> list[Turn]:
        # With no results to speak of, the list of tools only makes the model refuse.
        return self._turns(self._shown_tools() if self.calls_made() else [], _ASK_FOR_ANSWER)

    def _shown_tools(self) -> list[Definition]:
        texts = [r.text for m in self.messages if isinstance(m, Results) for r in m.results]
        return [
            tool
            for tool in self.tools
            if not tool.standby or any(tool.name in text for text in texts)
        ]

    def _turns(self, tools: list[Definition], ask: str) -> list[Turn]:
        turns = [Turn("system", _system(self.instructions, tools))]
        question, calls = "", {}
        for message in self.messages:
            if isinstance(message, Prompt):
                question = message.text
                _say(turns, "user", question)
            elif isinstance(message, Reply):
                calls = {call.id: call for call in message.calls}
                _say(turns, "assistant", _reply(message))
            else:
                for result in message.results:
                    _say(turns, "user", _result(calls[result.call_id], result))
        if isinstance(self.messages[-1], Results):
            _say(turns, "user", ask.format(question=question))
        return turns


def _say(turns: list[Turn], role: Literal["user", "assistant"], text: str) -> None:
    """Add text to the chat. Many templates insist that roles alternate."""
    if turns[-1].role == role:
        text = f"{turns.pop().text}\n\n{text}"
    turns.append(Turn(role, text))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _system(instructions: str | None, tools: list[Definition]) -> str:
    if not tools:
        return instructions or _ASSISTANT
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    ]
    listing = _TOOLS.format(tools=_json([{"type": "function", "function": f} for f in functions]))
    return f"{listing}\n\n{instructions}" if instructions else listing


def _reply(reply: Reply) -> str:
    if not reply.calls:
        return reply.text
    calls = [{"name": call.name, "arguments": call.arguments} for call in reply.calls]
    return f"{reply.text}{CALLS_OPENING}{_json(calls)}</tool_call>"


def _result(call: ToolCall, result: ToolResult) -> str:
    """A small model echoes or misreads JSON, so it is given an outline instead."""
    try:
        body = "\n".join(_outline(json.loads(result.text, parse_float=str, parse_int=str)))
    except (ValueError, RecursionError):
        body = result.text
    arguments = ", ".join(f"{key}={_json(value)}" for key, value in call.arguments.items())
    return f"{call.name}({arguments}) {'failed' if result.is_error else 'returned'}:\n{body}"


def _outline(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            if isinstance(item, dict | list) and item:
                yield f"{key}:"
                yield from (f"  {line}" for line in _outline(item))
            else:
                yield f"{key}: {_inline(item)}"
    elif isinstance(value, list) and value:
        yield from (f"- {_inline(item)}" for item in value)
    else:
        yield _inline(value)


def _inline(value: Any, nested: bool = False) -> str:
    if isinstance(value, dict) and value:
        text = ", ".join(f"{key}: {_inline(item, True)}" for key, item in value.items())
    elif isinstance(value, list) and value:
        text = ", ".join(_inline(item, True) for item in value)
    elif isinstance(value, str):
        return value
    else:
        return _json(value) if isinstance(value, bool) else "none"
    return f"({text})" if nested else text
