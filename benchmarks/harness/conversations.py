"""Recorded conversations, and their replay through an `Agent` with its default protections.

A folder holds `tools.json`, which maps the name of each set of tools to a list of
`{"name", "description", "parameters", "options"}`, and `.jsonl` files with one
`{"id", "tools", "turns"}` on each line. A turn is `{"user"}` or
`{"text", "calls": [{"name", "arguments", "result"}]}`. A result that starts with "Error" failed.
"""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from callsheet import Agent, Limits, Tool, ToolError, UsageError
from callsheet.json_files import JsonFile
from callsheet.messages import Results, ToolCall
from callsheet.testing import ScriptedModel


@dataclass(frozen=True)
class Recorded:
    """A call, and the text that its tool returned."""

    id: str
    name: str
    arguments: dict[str, Any]
    result: str

    @property
    def has_failed(self) -> bool:
        return self.result.startswith("Error")


Turn = str | list[Recorded]  # what the user said, or the calls of one reply


@dataclass(frozen=True)
class Conversation:
    id: str
    tools: dict[str, Tool]
    turns: list[Turn]


@dataclass
class Replay:
    """By call id: why a call was held, whether its tool ran, and what the model was told."""

    calls: dict[str, Recorded]
    held: dict[str, str] = field(default_factory=dict)
    ran: set[str] = field(default_factory=set)
    told: dict[str, str] = field(default_factory=dict)


def load(folder: Path) -> tuple[list[Conversation], list[str]]:
    """The folder's conversations, and a note on each declaration that was dropped."""
    notes: list[str] = []
    toolsets = {
        name: {entry["name"]: _tool(entry, name, notes) for entry in entries}
        for name, entries in JsonFile(folder / "tools.json").values[0].items()
    }
    conversations = []
    for file in map(JsonFile, sorted(folder.glob("*.jsonl"))):
        for row in file.values:
            if not isinstance(row, dict):
                raise file.fault(row, "put each conversation on a line of its own, not in a list.")
            try:
                turns = list(_turns(row["turns"]))
                conversations.append(Conversation(row["id"], toolsets[row["tools"]], turns))
            except KeyError as error:
                raise file.fault(row, f"{error} is missing, here or in tools.json.") from None
    if not conversations:
        raise UsageError(f"{folder} has no .jsonl file of conversations.")
    return conversations, notes


def calls_in(turns: list[Turn]) -> list[Recorded]:
    return [call for turn in turns if isinstance(turn, list) for call in turn]


async def replay(tools: dict[str, Tool], turns: list[Turn], *, deny=()) -> Replay:
    """Play the turns as one run. A call that is held is approved, unless its id is in `deny`."""
    log = Replay({call.id: call for call in calls_in(turns)})

    async def review(call):
        log.held[call.id] = call.reason
        return call.id not in deny

    prompts, steps = _script(turns)
    model = ScriptedModel(*steps)
    agent = Agent(model, tools.values(), approver=review, limits=Limits(turns=None))
    run = None
    for prompt in prompts:
        run = await (agent.aresume(run, prompt, deps=log) if run else agent.arun(prompt, deps=log))
        # A run is stopped if its model keeps repeating a call, but the recording went on.
        for _ in steps:
            if run.status == "stopped":
                run = await agent.aresume(run, deps=log)
    for message in model.requests[-1].messages:
        if isinstance(message, Results):
            log.told |= {result.call_id: result.text for result in message.results}
    return log


def _script(turns: list[Turn]) -> tuple[list[str], list[Any]]:
    """The prompts and the model's steps. What the model said is left out, as no rule reads it."""
    prompts, steps = [], []
    for turn in turns if turns and isinstance(turns[0], str) else ["Hello.", *turns]:
        if isinstance(turn, str):
            prompts.append(turn if turn.strip() else "...")
            steps.append("Go on.")
        else:
            steps.insert(-1, [ToolCall(call.id, call.name, call.arguments) for call in turn])
    return prompts, steps


def _turns(rows):
    for position, row in enumerate(rows):
        if "user" in row:
            yield row["user"]
        elif calls := row.get("calls"):
            yield [
                Recorded(f"call_{position}_{n}", call["name"], call["arguments"], _text(call))
                for n, call in enumerate(calls)
            ]


def _text(call) -> str:
    return call["result"] if isinstance(call["result"], str) else json.dumps(call["result"])


def _tool(entry, toolset: str, notes: list[str]) -> Tool:
    """A path that names no parameter is an error at definition, so it is dropped and reported."""
    options = entry.get("options", {})
    parameters = {"", "*", *entry["parameters"].get("properties", {})}
    for path in list(options.get("origin") or {}):
        if path.partition(".")[0] not in parameters:
            notes.append(f"{toolset}: {entry['name']} has no parameter for the origin {path!r}")
            del options["origin"][path]
    return Tool.from_schema(
        name=entry["name"],
        description=entry.get("description"),
        parameters=entry["parameters"],
        handler=_answer,
        **options,
    )


async def _answer(arguments, ctx):
    ctx.deps.ran.add(ctx.call_id)
    call = ctx.deps.calls[ctx.call_id]
    if call.has_failed:
        raise ToolError(call.result)
    return call.result
