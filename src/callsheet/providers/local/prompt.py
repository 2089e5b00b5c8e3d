"""Turns a request into prompts that a small model can follow.

Such a model was trained to turn one question into calls, not to work through a conversation. So
each decision gets its own prompt: whether the results suffice, which calls to make, and what to
answer.
"""

import json
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from callsheet.messages import Message, Prompt, Reply, Results, ToolCall, ToolResult, files_in
from callsheet.providers.backend import Choice
from callsheet.providers.media import check_first_prompt, fitted
from callsheet.providers.quirks import Traits
from callsheet.tools.definition import Definition

CALLS_OPENING = "<tool_call>"

_TEXT_ONLY = Traits(sees_images=False, document_types="")

_ASSISTANT = "You are a helpful assistant."
_TOOLS = """\
You are an expert in calling functions. You are given a question and a set of functions. \
Make the function calls that the question needs, one or more.
If none of the functions can answer the question, say so and refuse to call any.
If the question lacks a parameter that the function requires, say that too.

You have access to these tools:
<tools>{tools}</tools>

Calls MUST follow the format below, with NO other text.
<tool_call>[
{{"name": "first_function", "arguments": {{"parameter": "value"}}}},
... (further calls, if needed)
]</tool_call>"""
_ANSWER = (
    "Using only these results, answer in plain sentences that give every value in them: {question}"
)
_CHECK = "Facts:\n{facts}\n\nQuestion: {question}\nDo the facts state the answer?"
_BOOK = 'find_book(title="Emma") returned:\nauthor_id: 7\nyear: 1815'
_CHECK_EXAMPLES = [
    (_BOOK, "Where was the author of Emma born?", "No"),
    ('list_loans(member="Kim") returned:\nnone', "Has Kim borrowed any books?", "Yes"),
    (_BOOK, "When was Emma published?", "Yes"),
]

# Asked to "answer" a command, the model repeats it. So after a write it is shown how to report.
# A tool that declares no effect counts as a write, which is why one example is a question.
_REPORT = "Request: {question}\n\n{facts}\n\nTell me the outcome."
_REPORT_EXAMPLES = [
    ("Renew Emma.", 'renew(title="Emma") succeeded.', "I renewed Emma."),
    (
        "Lend Dune to Kim.",
        'lend(title="Dune", to="Kim") failed:\nKim owes a fine.',
        "I could not lend Dune to Kim, because Kim owes a fine.",
    ),
    (
        "When was Emma published?",
        'find_book(title="Emma") succeeded:\nyear: 1815',
        "Emma was published in 1815.",
    ),
    (
        "Return Dune.",
        'give_back(title="Dune") failed:\nNo reply. It may have taken effect.',
        "I tried to return Dune, but I do not know whether it worked.",
    ),
    (
        "Can you reserve 2 desks?",
        "reserve(desks=2) succeeded:\nslip: S-4",
        "I reserved 2 desks. The slip is S-4.",
    ),
]


class Turn(NamedTuple):
    role: Literal["system", "user", "assistant"]
    text: str


@dataclass(slots=True)
class Exchange:
    """One prompt from the user, with the rounds of calls and the answer that followed it.

    `writers` has the names of the tools that may change something.
    """

    question: str
    writers: Set[str]
    rounds: list[list[tuple[ToolCall, ToolResult]]] = field(default_factory=list)
    answer: str = ""

    def calls(self) -> list[ToolCall]:
        return [call for batch in self.rounds for call, _ in batch]

    def call_list(self) -> str:
        calls = [{"name": call.name, "arguments": call.arguments} for call in self.calls()]
        return f"{CALLS_OPENING}{_json(calls)}</tool_call>"

    def facts(self) -> str:
        pairs = [pair for batch in self.rounds for pair in batch]
        return _paragraphs(*(_fact(call, end, call.name in self.writers) for call, end in pairs))

    def has_write(self) -> bool:
        return any(call.name in self.writers for call in self.calls())

    def ask_for_answer(self) -> str:
        if self.has_write():
            return _REPORT.format(question=self.question, facts=self.facts())
        if self.rounds:
            return _paragraphs(self.facts(), _ANSWER.format(question=self.question))
        return self.question


@dataclass(frozen=True, slots=True)
class Request:
    instructions: str | None
    tools: tuple[Definition, ...]
    messages: tuple[Message, ...]
    choice: Choice

    def callable_tools(self) -> list[Definition]:
        """The tools that `choice` allows. A standby tool counts once a result has named it."""
        if self.choice.mode == "none":
            return []
        if self.choice.names:
            return [tool for tool in self.tools if tool.name in self.choice.names]
        texts = [r.text for m in self.messages if isinstance(m, Results) for r in m.results]
        return [
            tool
            for tool in self.tools
            if not tool.standby or any(tool.name in text for text in texts)
        ]

    def exchanges(self) -> list[Exchange]:
        writers = {tool.name for tool in self.tools if tool.writes}
        exchanges = [Exchange("", writers)]
        calls: tuple[ToolCall, ...] = ()
        for message in self.messages:
            if isinstance(message, Prompt):
                exchanges.append(Exchange(message.text, writers))
            elif isinstance(message, Reply):
                calls = message.calls
                exchanges[-1].answer += message.text
            else:
                exchanges[-1].rounds.append(list(zip(calls, message.results, strict=True)))
        return exchanges[1:]

    def for_check(self) -> list[Turn]:
        """Asks whether the results so far answer the question, for a Yes or a No."""
        turns = [Turn("system", _ASSISTANT)]
        for facts, question, verdict in _CHECK_EXAMPLES:
            turns.append(Turn("user", _CHECK.format(facts=facts, question=question)))
            turns.append(Turn("assistant", verdict))
        last = self.exchanges()[-1]
        return [*turns, Turn("user", _CHECK.format(facts=last.facts(), question=last.question))]

    def for_calls(self, tools: Sequence[Definition]) -> list[Turn]:
        turns = [Turn("system", _paragraphs(_listing(tools), self.instructions))]
        *earlier, last = self.exchanges()
        for exchange in earlier:
            turns.append(Turn("user", exchange.question))
            if exchange.rounds:  # without the earlier calls, the model would invent its facts
                turns += [Turn("assistant", exchange.call_list()), Turn("user", exchange.facts())]
            turns.append(Turn("assistant", exchange.answer))
        return [*turns, Turn("user", _paragraphs(last.facts(), last.question))]

    def for_answer(self) -> list[Turn]:
        turns = [Turn("system", self.instructions or _ASSISTANT)]
        exchanges = self.exchanges()
        if exchanges[-1].has_write():
            for question, facts, report in _REPORT_EXAMPLES:
                turns.append(Turn("user", _REPORT.format(question=question, facts=facts)))
                turns.append(Turn("assistant", report))
        for exchange in exchanges:
            turns += [Turn("user", exchange.ask_for_answer()), Turn("assistant", exchange.answer)]
        return turns[:-1]


def as_text_only(messages: Sequence[Message]) -> tuple[Message, ...]:
    """The messages with text files written out, and notes in place of other files."""
    check_first_prompt(messages, _TEXT_ONLY, "The embedded model")
    return tuple(
        fitted(m, _TEXT_ONLY) if not isinstance(m, Reply) and files_in(m) else m for m in messages
    )


def _paragraphs(*texts: str | None) -> str:
    return "\n\n".join(filter(None, texts))


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _listing(tools: Sequence[Definition]) -> str:
    functions = [
        {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
        for tool in tools
    ]
    return _TOOLS.format(tools=_json([{"type": "function", "function": f} for f in functions]))


def _fact(call: ToolCall, result: ToolResult, is_write: bool) -> str:
    arguments = ", ".join(f"{key}={_json(value)}" for key, value in call.arguments.items())
    verb = "failed" if result.is_error else "succeeded" if is_write else "returned"
    if verb == "succeeded" and result.text == "null":  # the model takes "none" for a failure
        return f"{call.name}({arguments}) succeeded."
    return f"{call.name}({arguments}) {verb}:\n{json_as_lines(result.text)}"


def json_as_lines(text: str) -> str:
    """JSON as `key: value` lines and `- ` items, since a small model misreads or echoes JSON.

    Numbers stay as written. Text that is not JSON is unchanged.
    """
    try:
        return "\n".join(_lines(json.loads(text, parse_float=str, parse_int=str)))
    except (ValueError, RecursionError):
        return text


def _lines(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and value:
        for key, item in value.items():
            if isinstance(item, dict | list) and item:
                yield f"{key}:"
                yield from (f"  {line}" for line in _lines(item))
            else:
                yield f"{key}: {_inline(item)}"
    elif isinstance(value, list) and value:
        yield from (f"- {_inline(item)}" for item in value)
    else:
        yield _inline(value)


def _inline(value: Any, *, nested: bool = False) -> str:
    if isinstance(value, dict) and value:
        text = ", ".join(f"{key}: {_inline(item, nested=True)}" for key, item in value.items())
    elif isinstance(value, list) and value:
        text = ", ".join(_inline(item, nested=True) for item in value)
    elif isinstance(value, str):
        return value
    else:
        return json.dumps(value) if isinstance(value, bool | float) else "none"
    return f"({text})" if nested else text
