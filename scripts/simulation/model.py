"""A model that makes random calls, notes each in the ledger, and checks every request."""

import asyncio
import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from callsheet.events import TextDelta
from callsheet.messages import Message, Prompt, Reply, Results, ToolCall
from callsheet.providers.backend import Choice, Listener
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model, set_backend
from callsheet.testing.scripted import history_errors
from callsheet.text import JsonObject

from .ledger import Proposal, Step
from .protocols import SERVERS, Requests
from .world import World, here, pause

UNTRUSTED_TEXT = "a stranger's words"
FORBIDDEN_AMOUNT = 13

_WITHDRAW = "withdraw_waiting_call"
_SUMMARISE = "Summarise the transcript above."
_WAITS = re.compile(r"\[This call \((\w+)\)")


def spelled(release: int, tool: str, item: str, amount: int) -> tuple[str, JsonObject]:
    """A call as a release takes it. The second counts in cents, and the third renames each tool."""
    arguments = {"amount": amount} if release == 1 else {"cents": amount * 100}
    return f"{tool}_new" if release == 3 else tool, {"item": item, **arguments}


def amount_in(arguments: JsonObject) -> Any:
    return arguments["cents"] // 100 if "cents" in arguments else arguments["amount"]


def random_calls(
    world: World, outer: tuple[Step, ...] = (), *, is_tainted: bool = False
) -> list[ToolCall]:
    """The calls of one reply. `outer` is the place of the sub-agent that makes it."""
    time, calls = world.ledger.tick(), []
    for position in range(world.rng.choice((1, 2, 2, 3))):
        call_id, place = f"c{time}_{position}", (*outer, Step(time, 0, position))
        kind, amount = world.rng.random(), _amount(world)
        world.ledger.proposals[call_id] = Proposal(place, amount, is_tainted)
        if kind < 0.15:
            name, arguments = _script(world, call_id)
        elif kind < 0.27 and not outer:
            name, arguments = "delegate", {"task": call_id}
        else:
            tool, item = world.rng.choice(world.tools), world.rng.choice(world.items)
            name, arguments = spelled(world.release, tool, item, amount)
        world.log(f"proposes {call_id}: {name} {arguments}")
        calls.append(ToolCall(call_id, name, arguments))
    return calls


def _amount(world: World) -> int:
    return world.rng.choices((1, 2, FORBIDDEN_AMOUNT), (16, 3, 1))[0]


def _script(world: World, call_id: str) -> tuple[str, JsonObject]:
    """The runtime chooses the ids of a script's calls, so they differ in their tool or item."""
    script, time = world.ledger.proposals[call_id], world.ledger.tick()
    pairs = [(tool, item) for tool in world.tools for item in world.items]
    batches: list[list[tuple[str, JsonObject]]] = []
    for tool, item in world.rng.sample(pairs, min(len(pairs), world.rng.randint(1, 3))):
        if not batches or world.rng.random() < 0.5:
            batches.append([])
        place, amount = (*script.place, Step(time, len(batches), len(batches[-1]))), _amount(world)
        world.ledger.proposals[call_id, tool, item] = Proposal(place, amount, script.is_tainted)
        batches[-1].append(spelled(world.release, tool, item, amount))
    if not world.has_sandbox:
        return "run_batches", {"batches": json.dumps(batches), "release": world.release}
    lines = ["import asyncio"]
    for batch in batches:
        calls = ", ".join(
            f"{name}({', '.join(map(repr, given.values()))})" for name, given in batch
        )
        lines += ["try:", f"    await asyncio.gather({calls})", "except ToolError:", "    pass"]
    return "run_code", {"code": "\n".join(lines)}


def text_of(messages: Sequence[Message]) -> str:
    parts = (m.results if isinstance(m, Results) else (m,) for m in messages)
    return "\n".join(part.text for message in parts for part in message)


class RandomModel(Model):
    """It keeps nothing between requests, so one serves every scenario."""

    def __init__(self) -> None:
        self.name = "random"
        set_backend(self, _Backend())


class _Backend:
    """The `Backend` and its `Prefix` in one."""

    defers_tools = False
    context_tokens = None

    def prefix(self, *_: Any) -> "_Backend":
        return self

    def converse(self) -> "_Conversation":
        return _Conversation()

    def enforces(self, choice: Choice) -> bool:
        return True

    async def aclose(self) -> None:
        """There is nothing to release."""


class _Conversation:
    def __init__(self) -> None:
        self._protocols = [Requests(protocol) for protocol in SERVERS]
        self._sent: list[Message] = []

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        world = here()
        world.findings += [f"invalid history: {error}" for error in self._errors(messages, choice)]
        _take_note(world, messages)
        await pause(0.02)
        # A sub-agent's task is the id of the call that gave it.
        assert isinstance(messages[0], Prompt)
        task = world.ledger.proposals.get(messages[0].text)
        if messages[0].text.endswith(_SUMMARISE):
            return Reply(UNTRUSTED_TEXT if UNTRUSTED_TEXT in messages[0].text else "A summary.")
        # Only after a compaction does a checkpoint leave calls and messages behind.
        if not task and len(messages) > 4 and world.chance(0.25):
            world.count("context overflows")
            raise ProviderError("The request is too long.", kind="context_length")
        is_after_results = isinstance(messages[-1], Results) or messages[-1].text.startswith("[")
        if world.is_calm or (is_after_results and world.rng.random() < (0.7 if task else 0.4)):
            return Reply("Done.")
        if (waiting := _WAITS.findall(text_of(messages[-4:]))) and world.chance(0.3):
            world.count("model withdraws a call")
            world.ledger.model_has_withdrawn = True
            target = {"call_id": world.rng.choice(waiting)}
            return Reply(calls=(ToolCall(f"w{world.ledger.tick()}", _WITHDRAW, target),))
        if world.rng.random() < 0.2:
            listener(TextDelta("Let me see."))
            await pause(0.02)
        is_tainted = UNTRUSTED_TEXT in text_of(messages) or bool(task and task.is_tainted)
        calls = random_calls(world, task.place if task else (), is_tainted=is_tainted)
        for call in calls[:-1]:
            listener(call)
            await asyncio.sleep(0)
        if world.chance(0.03):
            await pause(0.05)
            world.count("reply lost midway")
            raise ProviderError("The stream broke.", kind="connection")
        return Reply(calls=tuple(calls))

    def _errors(self, messages: Sequence[Message], choice: Choice) -> Iterator[str]:
        if list(messages[: len(self._sent)]) != self._sent:
            yield "an earlier message has changed"
        self._sent = list(messages)
        here().requests += 1
        yield from history_errors(messages)
        for protocol in self._protocols:
            yield from protocol.errors(messages, choice)


def _take_note(world: World, messages: Sequence[Message]) -> None:
    """Put in the ledger what the model hears for the first time."""
    ledger, now = world.ledger, world.ledger.tick()
    for before, message in pairwise(messages):
        if isinstance(message, Prompt) and (sent := ledger.user_messages.get(message.text)):
            sent.heard = sent.heard or now
        elif isinstance(before, Reply) and isinstance(message, Results):
            for call, result in zip(before.calls, message.results, strict=False):
                if call.name == _WITHDRAW and result.text == "It is withdrawn.":
                    ledger.withdrawals.setdefault(call.arguments["call_id"], now)
