"""The tools that the runtime adds to an agent's own, and what goes with each.

- `read_result` reads more of a result that was too large to send whole.
- `search_tools` and `call_tool` reach tools whose definitions are deferred. Those travel in
  messages, so the request's prefix never changes, on any provider.
- `withdraw_waiting_call` takes back a call that waits, when the user has changed their mind.
- `final_answer` takes the answer of an agent that has an `output=` type.

They act only on their own run, so no hook or check is asked about them.
"""

import json
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Protocol, cast

from pydantic_core import ValidationError, to_json

from callsheet.errors import ToolError, UsageError
from callsheet.journal.records import Finished, Loaded, Prompted, Record, Withdrawn
from callsheet.journal.state import RunState
from callsheet.messages import Prompt, ToolCall
from callsheet.policy.scrub.scrubber import ScrubberChain
from callsheet.text import JsonObject, clean_json
from callsheet.tools.annotations import TYPED_DICT_REMEDY, describing_generator, for_pydantic
from callsheet.tools.argument_repair import RepairedArguments
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.results import as_text
from callsheet.tools.tool import P, R, Tool, tool

FINAL_ANSWER = "final_answer"

_BUILTIN = object()

_RESULTS_PER_TURN = 5  # a turn's results together may be this many times `result_chars`
_NOTICE_CHARS = 250  # room for what a preview or a page says about itself
_LEAST_PREVIEW = 50
_MATCH_CONTEXT = 120

_MATCHES = 5
_PRELOAD_CHARS = 6_000

_FENCE = re.compile(r"\A\s*```\w*\n(.*)```\s*\Z", re.DOTALL)
_PROBLEMS_SHOWN = 20


class Host(Protocol):
    """What these tools need of the session that runs them."""

    state: RunState
    result_chars: int
    scrubber: ScrubberChain

    @property
    def catalog(self) -> Catalog: ...

    def record(self, record: Record) -> None: ...

    async def search(self, query: str, limit: int) -> list[Tool]: ...


class _HostContext(Protocol):
    session: Host


def is_builtin(candidate: Tool) -> bool:
    """Whether the runtime made this tool."""
    return candidate.invoker.role is _BUILTIN


def _builtin(own: Tool[P, R]) -> Tool[P, R]:
    own.invoker.role = _BUILTIN
    return own


def _host(context: Context[Any]) -> Host:
    return cast(_HostContext, context).session


# Results that are too large to send


def previews(
    ends: Sequence[Finished], result_chars: int, sent_whole: Collection[str] = ()
) -> dict[str, str]:
    """By call id, the previews of the results that do not fit their own budget or the turn's.

    Results of the tools in `sent_whole` are instructions, and have a turn's budget of their own.
    """
    room, others = result_chars * _RESULTS_PER_TURN, []
    for end in ends:
        if end.tool in sent_whole and len(end.text) <= room:
            room -= len(end.text)
        else:
            others.append(end)
    sizes = [len(end.text) for end in others]
    if sum(sizes) <= result_chars:
        return {}
    share = _fair_share(sizes, result_chars)
    return {end.call_id: _preview(end, share) for end in others if len(end.text) > share}


def _fair_share(sizes: list[int], result_chars: int) -> int:
    """The largest cap that keeps the sum in budget. Small results leave room for large ones."""
    room = result_chars * _RESULTS_PER_TURN
    for position, size in enumerate(sorted(sizes)):
        share = room // (len(sizes) - position)
        if min(size, result_chars) > share:
            return max(share, _LEAST_PREVIEW + _NOTICE_CHARS)
        room -= min(size, result_chars)
    return result_chars


def _preview(end: Finished, share: int) -> str:
    shown = _text_room(share)
    return (
        f"{end.text[:shown]}\n[Showing {shown} of {len(end.text)} characters. For more, call "
        f'read_result with handle "{end.call_id}" and offset {shown}, or with a text to search.]'
    )


def _text_room(chars: int) -> int:
    return max(chars - _NOTICE_CHARS, _LEAST_PREVIEW)


@_builtin
@tool(effect="read", reveal=True)  # to mask a result again would undo its tool's `reveal`
async def read_result(
    ctx: Context[Any], handle: str, offset: int = 0, search: str | None = None
) -> str:
    """Read more of a tool result that was cut short. Use it only with a handle you were given.

    Args:
        handle: The handle named in the shortened result.
        offset: The character to start from.
        search: Show only the passages that contain this text.
    """
    session = _host(ctx)
    call = session.state.calls.get(handle)
    # Another conversation's result would come without its taint.
    if call is None or call.finished is None or call.parent != session.state.parent:
        raise ToolError(f"This run has no result with the handle {handle!r}. Use what you have.")
    text = call.finished.text
    if call.was_settled_late and call.started:  # by someone who may not know this run's secrets
        text = str(session.scrubber.data(text, call.started.reveal))
    if not 0 <= offset < len(text):
        raise ToolError(f"offset must be from 0 to {len(text) - 1}.", fixable=True)
    room = _text_room(session.result_chars)
    return _passages(text, search, offset, room) if search else _page(text, offset, room)


def _page(text: str, offset: int, room: int) -> str:
    stop = min(offset + room, len(text))
    onward = f"Go on from offset {stop}." if stop < len(text) else "That is the end."
    return f"{text[offset:stop]}\n[Characters {offset} to {stop} of {len(text)}. {onward}]"


def _passages(text: str, search: str, offset: int, room: int) -> str:
    around = min(_MATCH_CONTEXT, room // 4)
    most = max(room // (2 * around + len(search) + 20), 1)
    pattern = re.compile(re.escape(search), re.IGNORECASE)
    matches = list(islice(pattern.finditer(text, offset), most + 1))
    lines = [
        f"[at {match.start()}] {text[max(match.start() - around, 0) : match.end() + around]}"
        for match in matches[:most]
    ]
    if len(matches) > most:
        lines.append(f"[There are more matches from offset {matches[most].start()}.]")
    return "\n".join(lines) or f"No match from offset {offset} on."


# Deferred definitions


@_builtin
@tool(effect="read", reveal=True)  # definitions are never masked
async def search_tools(ctx: Context[Any], query: str) -> str:
    """Find more tools. Many are not listed, so search before deciding that you cannot do something.

    Args:
        query: A few words on what the tool should do, or its name.
    """
    session = _host(ctx)
    found = await session.search(query, _MATCHES)
    session.record(Loaded(tuple(match.full_name for match in found)))
    return listing(found, session.catalog) if found else "No tool matches. Try other words."


@_builtin
@tool(effect="read")
async def call_tool(name: str, arguments: dict[str, Any]) -> None:
    """Call a tool that is not listed, once you have been shown its definition.

    Args:
        name: The tool's name.
        arguments: Its arguments, as its own schema describes them.
    """
    # Any other use is unwrapped before it reaches the pipeline.
    raise ToolError("Give the name of the tool to call, not call_tool.", fixable=True)


def target_of(call: ToolCall) -> ToolCall | None:
    """The call that a well-formed `call_tool` stands for."""
    name, arguments = call.arguments.get("name"), call.arguments.get("arguments") or {}
    if isinstance(arguments, str):
        with suppress(ValueError, RecursionError):
            arguments = clean_json(json.loads(arguments))
    # Arguments beside `arguments` would be lost, and the tool would run without them.
    if not (isinstance(arguments, dict) and call.arguments.keys() <= {"name", "arguments"}):
        return None
    return replace(call, name=name, arguments=arguments) if isinstance(name, str) else None


async def preload(session: Host, prompt: Prompt) -> None:
    """Show the best matches for a prompt ahead of it, which usually saves a search."""
    found = await session.search(prompt.text, _MATCHES)
    new = [match for match in found if match.full_name not in session.state.loaded]
    if shown := fitting(new, session.catalog, _PRELOAD_CHARS):
        session.record(Loaded(tuple(match.full_name for match in shown)))
        session.record(Prompted(Prompt(listing(shown, session.catalog)), by_user=False))


def listing(tools: Iterable[Tool], catalog: Catalog) -> str:
    """The definitions of deferred tools, as a message."""
    entries = (_entry(match, catalog) for match in tools)
    return "\n".join(["You can call these tools with call_tool:", *entries])


def fitting(tools: Iterable[Tool], catalog: Catalog, chars: int) -> list[Tool]:
    """As many of `tools` as can be listed in `chars`, earlier ones first."""
    chosen = []
    for match in tools:
        if (size := len(_entry(match, catalog))) <= chars:
            chosen.append(match)
            chars -= size
    return chosen


def _entry(match: Tool, catalog: Catalog) -> str:
    shown = catalog.definition(match)
    return as_text(
        {"name": shown.name, "description": shown.description, "parameters": shown.parameters}
    )


# Calls that wait


@_builtin
@tool(effect="read", once=True)  # `once` keeps it from starting before its reply is recorded
async def withdraw_waiting_call(ctx: Context[Any], call_id: str) -> str:
    """Withdraw a call of yours that is still waiting, when the user no longer wants it.

    Args:
        call_id: The id that you were given when you were told that the call waits.
    """
    session = _host(ctx)
    call = next((call for call in session.state.detached if call.id == call_id), None)
    if call is None:
        waiting = ", ".join(c.id for c in session.state.detached if not c.has_ended) or "none"
        raise ToolError(f"No call with the id {call_id!r} waits. Those that do: {waiting}.")
    withdrawn = Withdrawn((call.joins or call).id)
    if not (call.joins or call).allows(withdrawn):
        raise ToolError("It is too late: that call has been decided against, or has started.")
    session.record(withdrawn)
    return "It is withdrawn."


# Typed answers


class Output:
    """The answer is a call of a final tool, so a wrong one is corrected like any other call.

    That works on every provider and beside other tools. JSON written as text is accepted too.
    """

    def __init__(self, kind: Any) -> None:
        from pydantic import PydanticUserError, TypeAdapter

        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(for_pydantic(kind))
            schema = self._adapter.json_schema(schema_generator=describing_generator())
        except PydanticUserError as error:
            remedy = "Use a pydantic model, a dataclass or a type made of JSON values."
            if error.code == "typed-dict-version":
                remedy = TYPED_DICT_REMEDY
            raise UsageError(f"output={kind!r} has no JSON Schema. {remedy}") from error
        self._is_wrapped = "properties" not in schema
        self.tool = _builtin(
            Tool.from_schema(
                name=FINAL_ANSWER,
                description="Give your final answer. Call this last, in place of writing text.",
                parameters=_wrapped(schema) if self._is_wrapped else schema,
                handler=self._from_call,
                effect="read",
                final=True,
            )
        )

    def correction(self, text: str) -> str | None:
        """What to tell a model that answered in text, unless the text will do."""
        try:
            self._from_text(text)
            answer = json.loads(_FENCE.sub(r"\1", text))
            self._refuse_unknown_keys({"answer": answer} if self._is_wrapped else answer)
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

    def _from_call(self, arguments: JsonObject) -> Any:
        self._refuse_unknown_keys(arguments)
        return self._from_arguments(arguments)

    def _refuse_unknown_keys(self, arguments: JsonObject) -> None:
        """pydantic would drop them, and take an answer inside a stray key for one of defaults."""
        if problems := RepairedArguments(arguments, self.tool.parameters, nested=True).problems:
            raise _invalid_answer(list(map(str, problems)))

    def _from_arguments(self, arguments: JsonObject) -> Any:
        return self._parse(to_json(arguments["answer"] if self._is_wrapped else arguments))

    def _from_text(self, text: str) -> Any:
        return self._parse(_FENCE.sub(r"\1", text))

    def _parse(self, json: str | bytes) -> Any:
        try:
            return self._adapter.validate_json(json)
        except ValidationError as error:
            problems = [
                f"{'.'.join(map(str, problem['loc'])) or 'answer'}: {problem['msg']}"
                for problem in error.errors()
            ]
            raise _invalid_answer(problems) from None


def _invalid_answer(problems: list[str]) -> ToolError:
    lines = [f"- {problem}" for problem in problems[:_PROBLEMS_SHOWN]]
    return ToolError("\n".join(["The answer is not valid.", *lines]))


def _wrapped(schema: JsonObject) -> JsonObject:
    """Arguments are always an object, and references are resolved from its root."""
    definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
    return {
        "type": "object",
        "properties": {"answer": schema},
        "required": ["answer"],
        **definitions,
    }
