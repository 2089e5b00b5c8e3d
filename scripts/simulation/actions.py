"""What happens to the runs from outside. Each action is one function, run as a process of its own.

An action notes in the ledger what the audit has to know, and counts a fault only once it has really
injected one. Any exception that it lets out is a finding.
"""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeAlias

from callsheet import Call, Run, RunBusy, UsageError
from callsheet.journal.run import snapshot
from callsheet.providers.errors import ProviderError
from callsheet.runtime import runner

from .application import APPROVAL_SECONDS, RESULT_SECONDS, STORE, deployed, note_decision
from .ledger import Decision, Outcome, Stop, UserMessage, Visit
from .model import FORBIDDEN_AMOUNT, amount_in, random_calls
from .storage import journal_now
from .world import World, current, here, pause

Action: TypeAlias = Callable[[World], Awaitable[None]]

ACTIONS: dict[Action, float] = {}
TOOLBOX_RUN = "toolbox"


def action(weight: float) -> Callable[[Action], Action]:
    """Have scenarios pick this action, as often as its weight says."""

    def register(function: Action) -> Action:
        ACTIONS[function] = weight
        return function

    return register


@action(weight=8)
async def advance(world: World) -> None:
    """Start a run, resume it, or give it more to do if it is done."""
    await _advance(world.rng.choice(world.run_ids), world)


@action(weight=1.5)
async def follow_up(world: World) -> None:
    run_id = world.rng.choice(world.run_ids)
    run = load(run_id)
    if run and run.status != "running" and any(call.outcome is None for call in run.calls):
        world.count("follow-up over open calls")
    await take_up(world, run_id, "Something else.")


@action(weight=5)
async def send(world: World) -> None:
    """A user writes, whatever the run is doing, and the application resumes it."""
    run_id, ledger = world.rng.choice(world.run_ids), world.ledger
    if not (run := load(run_id)):
        return
    if run.status == "running" or run.pending:
        world.count("message while calls run or wait")
    time = ledger.tick()
    message = ledger.user_messages[f"Message {time}."] = UserMessage(
        run_id, f"Message {time}.", time
    )

    async def deliver() -> None:
        world.log(f"sends {message.text} to {run_id}")
        try:
            await deployed(world).agent.asend(run_id, message.text, id=f"m{time}")
        except UsageError:
            if load(run_id):
                raise
            return  # a loss of power took the whole run, of which nothing had been synced
        message.stored = message.stored or ledger.tick()
        await take_up(world, run_id)

    await _send(world, "message", deliver)


@action(weight=2)
async def stop(world: World) -> None:
    """A user presses the stop button, most often while the run is live."""
    run_id, ledger = world.rng.choice(world.run_ids), world.ledger
    if world.rng.random() < 0.6:
        world.spawn(partial(_advance, run_id))
        await pause(world.rng.choice((0.05, 0.3)))
    if not (run := load(run_id)):
        return
    if run.status in ("running", "waiting"):
        world.count(f"stop of a {run.status} run")
    stored, asked = world.runs[run_id], Stop(run_id, ledger.tick())
    epoch = stored.epoch
    ledger.stops.append(asked)
    world.log(f"stops {run_id}")
    with _visiting(world, run_id):
        await deployed(world).agent.astop(run_id)
    asked.stored = ledger.tick()
    if stored.epoch is epoch and stored.owner:
        asked.process = stored.owner.id


@action(weight=6)
async def review(world: World) -> None:
    """Decide a call that waits. Sometimes two reviewers do so at once."""
    for run_id, call in _some(world, lambda call: call.waits_for == "approval"):
        if world.chance(0.3):
            world.count("racing decisions")
            await asyncio.gather(decide(world, run_id, call), decide(world, run_id, call))
        else:
            await decide(world, run_id, call)
        await _maybe_resume(world, run_id)


@action(weight=4)
async def report_result(world: World) -> None:
    """A webhook reports on a job, perhaps before its call is known to wait, or long after."""
    if jobs := [attempt for attempt in world.ledger.attempts if attempt.is_open]:
        job = world.rng.choice(jobs)
        await settle(world, job.run, job.call)
        await _maybe_resume(world, job.run)


@action(weight=2)
async def investigate(world: World) -> None:
    """An operator finds out what became of an unknown call. Sometimes two do."""
    for run_id, call in _some(world, lambda call: call.outcome == "unknown"):
        if world.chance(0.3):
            world.count("racing results")
            await asyncio.gather(settle(world, run_id, call.id), settle(world, run_id, call.id))
        else:
            await settle(world, run_id, call.id)


@action(weight=1.5)
async def execute_response(world: World) -> None:
    """A loop of the application's own gives a response to the `Toolbox`."""
    calls = [
        {"id": c.id, "function": {"name": c.name, "arguments": json.dumps(c.arguments)}}
        for c in random_calls(world)
    ]
    choice = {"message": {"role": "assistant", "tool_calls": calls}, "finish_reason": "tool_calls"}
    response = {"id": f"response {calls[0]['id']}", "choices": [choice]}

    async def deliver() -> None:
        toolbox = deployed(world).toolbox
        _, *results = await toolbox.aexecute("openai-chat", response, run_id=TOOLBOX_RUN)
        for result in results:
            if result["content"].startswith("receipt"):
                told = (TOOLBOX_RUN, result["tool_call_id"], "ok", result["content"])
                world.ledger.announced.append(Outcome(*told, world.ledger.tick()))

    # A response cannot be migrated, as nothing says which version it was made for.
    await _send(world, f"response {world.release}", deliver)


@action(weight=8)
async def redeliver(world: World) -> None:
    """A queue delivers an old decision, result, message or response again."""
    kinds = ("decision", "result", "message", f"response {world.release}")
    if messages := [message for message in world.messages if message[0] in kinds]:
        kind, deliver = world.rng.choice(messages)
        world.count(f"redelivered {kind.split()[0]}")
        await deliver()


@action(weight=0.7)
async def deploy(world: World) -> None:
    """Restart on the next release, whose tools have new arguments or new names."""
    if world.release < 3 and world.runs:
        for process in world.live():
            if process is not current.get():
                process.crash()
        world.release += 1
        world.count("tools migrated" if world.release == 2 else "tools renamed")


@action(weight=0.3)
async def miss_deadline(world: World) -> None:
    """So much time passes that a result, or an approval too, is overdue."""
    if not world.live()[1:] and list(_some(world, lambda call: call.waits_for is not None)):
        world.count("deadline passes")
        world.clock.now += world.rng.choice((RESULT_SECONDS, APPROVAL_SECONDS)) + 1


def load(run_id: str) -> Run | None:
    """The run as it is stored at this moment."""
    if journal := journal_now(run_id):
        return snapshot(run_id, journal.state, STORE, None, is_running=journal.is_running)
    return None


async def take_up(world: World, run_id: str, prompt: str | None = None) -> None:
    """Start or resume a run, unless someone else is quicker."""
    agent = deployed(world).agent
    world.log(f"takes up {run_id}, prompt {prompt}")
    with _visiting(world, run_id, has_prompt=prompt is not None) as visit:
        try:
            if journal_now(run_id):
                run = await agent.aresume(run_id, prompt)
            else:
                run = await agent.arun("Begin.", run_id=run_id)
            visit.went_well = run.status != "stopped"
        except RunBusy:
            visit.went_well = True
        except ProviderError:
            pass
        except UsageError as error:
            if "exists already" not in str(error):
                raise


async def decide(world: World, run_id: str, shown: Call) -> None:
    """Approve, edit or deny a call, with the agent or as a `Store` does, which has no tools."""
    rng, amount, edits = world.rng, amount_in(shown.arguments), None
    name, unit = ("cents", 100) if "cents" in shown.arguments else ("amount", 1)
    if world.chance(0.15):
        amount = None
    elif world.chance(0.2):
        world.count("valid edit")
        amount = rng.choice((1, 2, 3, FORBIDDEN_AMOUNT))
        edits = {name: amount * unit}
    elif world.chance(0.2):
        world.count("invalid edit")
        amount, edits = "invalid", {name: rng.choice(([], None, True))}
    has_agent = rng.random() < 0.5

    async def deliver() -> None:
        agent = deployed(world).agent
        world.log(f"decides {shown.id} of {run_id}: amount {amount}, edits {edits}")
        with _noting_refusal(note_decision(run_id, shown, amount)):
            if amount is None:
                await agent.adeny(run_id, shown.id)
            elif has_agent:
                await agent.aapprove(run_id, shown.id, arguments=edits)
            else:
                await runner.decide(STORE, run_id, shown.id, True, by=None, edits=edits)

    await _send(world, "decision", deliver)


async def settle(world: World, run_id: str, call_id: str) -> None:
    """Finish or give up the call's job, if it has one, and report truly what became of it."""
    ledger, receipt = world.ledger, None
    for attempt in ledger.attempts:
        if (attempt.run, attempt.call) == (run_id, call_id):
            if attempt.is_open and not world.chance(0.2):
                attempt.took_effect = ledger.tick()
            attempt.is_open = False
            receipt = attempt.receipt if attempt.took_effect else receipt
    outcome: Any = {"value": receipt} if receipt else {"error": "It was not done."}

    async def deliver() -> None:
        sent = Outcome(run_id, call_id, "ok" if receipt else "error", receipt, ledger.tick())
        ledger.settlements.append(sent)
        world.log(f"settles {call_id} of {run_id}: {outcome}")
        with _noting_refusal(sent):
            await deployed(world).agent.asettle(run_id, call_id, **outcome)

    await _send(world, "result", deliver)


async def _advance(run_id: str, world: World) -> None:
    run = load(run_id)
    await take_up(world, run_id, "More." if run and run.status == "done" else None)


@contextmanager
def _visiting(world: World, run_id: str, *, has_prompt: bool = False) -> Iterator[Visit]:
    visit = Visit(run_id, current.get().id, world.ledger.tick(), has_prompt)
    world.ledger.visits.append(visit)
    try:
        yield visit
    finally:
        visit.ended = world.ledger.tick()


async def _send(world: World, kind: str, deliver: Callable[[], Awaitable[None]]) -> None:
    world.messages.append((kind, deliver))
    await deliver()


@contextmanager
def _noting_refusal(sent: Decision | Outcome) -> Iterator[None]:
    """If its sender is cut off, it stays open whether the message was accepted."""
    try:
        yield
        sent.is_accepted, sent.stored = True, here().ledger.tick()
    except (UsageError, RunBusy):
        sent.is_accepted = False


async def _maybe_resume(world: World, run_id: str) -> None:
    if run_id != TOOLBOX_RUN and world.rng.random() < 0.6:
        await pause(0.01)
        await take_up(world, run_id)


def _some(world: World, is_wanted: Callable[[Call], bool]) -> list[tuple[str, Call]]:
    """Up to two such calls, with their runs."""
    runs = filter(None, map(load, world.runs))
    found = [(run.id, call) for run in runs for call in run.calls if is_wanted(call)]
    return world.rng.sample(found, min(len(found), 2))
