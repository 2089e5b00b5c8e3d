"""One seed's story: random actions under faults, then a calm in which every run has to end."""

import asyncio
import logging
import random
import traceback
from collections import Counter
from dataclasses import dataclass, field
from itertools import count
from unittest.mock import patch

from callsheet import Run
from callsheet.runtime.calls.failures import Parked

from .actions import ACTIONS, TOOLBOX_RUN, decide, load, settle, take_up
from .application import TOOLS, deployed
from .audit import audit
from .clock import virtual_time
from .world import Process, World, new_task

_ACTIONS_PER_SCENARIO = 30
SANDBOX_EVERY = 100
_SCENARIOS_PER_SEED = 1_000_000
_PATIENCE_SECONDS = 3_000
_MOST_RESUMES = 20
_MOST_FINDINGS = 20


@dataclass(slots=True)
class Report:
    """The faults that were injected, what else was counted, and each breach of a guarantee."""

    faults: Counter[str] = field(default_factory=Counter)
    totals: Counter[str] = field(default_factory=Counter)
    findings: list[str] = field(default_factory=list)
    trace: list[str] = field(default_factory=list)


def campaign(faults: int, seed: int) -> Report:
    """Play scenarios until this many faults are injected, or there are findings enough."""
    whole, scenarios = Report(), count(seed * _SCENARIOS_PER_SEED + 1)
    while whole.faults.total() < faults and len(whole.findings) < _MOST_FINDINGS:
        report = play(scenario := next(scenarios))
        whole.faults.update(report.faults)
        whole.totals.update(report.totals)
        whole.findings += [f"{found} (--scenario {scenario})" for found in report.findings[:1]]
    return whole


def play(seed: int) -> Report:
    """Play and audit one scenario."""
    world, runs = World(seed), dict[str, Run]()
    world.tools = world.rng.sample(list(TOOLS), world.rng.choice((1, 2, 3, 5, len(TOOLS))))
    world.has_sandbox = seed % SANDBOX_EVERY == 0
    with (
        virtual_time(world.clock) as runner,
        patch("random.uniform", random.Random(seed).uniform),  # the jitter of retries
        patch.object(logging.getLogger("callsheet"), "disabled", True),
    ):
        runner.get_loop().set_task_factory(new_task)
        runner.run(_story(world, runs))
    findings = [*world.findings, *_errors(world), *audit(world.ledger, runs)]
    calls = [call for run in runs.values() for call in run.calls]
    totals = Counter(
        scenarios=1,
        runs=len(runs),
        calls=len(calls),
        nested_calls=sum(call.parent is not None for call in calls),
        sandboxed_scripts=sum(call.name == "run_code" for call in calls),
        writes=len(world.ledger.attempts),
        requests=world.requests,
        user_messages=len(world.ledger.user_messages),
    )
    return Report(world.faults, totals, findings, world.trace)


async def _story(world: World, runs: dict[str, Run]) -> None:
    async def finish(world: World) -> None:
        for run_id in list(world.runs):
            if load(run_id) and (run := await _bring_to_end(world, run_id)):
                runs[run_id] = run
                if run.status != "done" or any(call.outcome is None for call in run.calls):
                    world.findings.append(f"run cannot end: {run_id} is {run.status}, {run.reason}")

    rng = world.rng
    for action in rng.choices(list(ACTIONS), list(ACTIONS.values()), k=_ACTIONS_PER_SCENARIO):
        _may_interrupt(world, world.spawn(action))
        await asyncio.sleep(rng.uniform(0, rng.choice((0.005, 0.1, 0.3, 2))))
    await _until_idle(world)
    world.is_calm = True
    world.spawn(finish)
    await _until_idle(world)


def _may_interrupt(world: World, process: Process) -> None:
    """Have some processes cancelled or killed, after a random number of the loop's turns."""

    def cancel(times: int) -> None:
        if process.is_live and times:
            process.tasks[0].cancel()
            world.clock.after_turns(1, lambda: cancel(times - 1))

    def interrupt() -> None:
        if process.is_live and not world.is_calm:
            kind = world.rng.choice(("cancellation", "repeated cancellation", "crash at an await"))
            world.log(f"p{process.id} is interrupted")
            world.count(kind)
            if kind == "crash at an await":
                process.crash()
            else:
                cancel(1 if kind == "cancellation" else 30)

    if world.chance(0.5):
        world.clock.after_turns(world.rng.randint(2, world.rng.choice((20, 60, 150))), interrupt)


async def _until_idle(world: World) -> None:
    if tasks := [process.tasks[0] for process in world.processes]:
        await asyncio.wait(tasks, timeout=_PATIENCE_SECONDS)
    for process in world.processes:
        if not process.is_dead and not all(task.done() for task in process.tasks):
            world.findings.append(f"run cannot end: a task of process {process.id} never ends")
            process.crash()


async def _bring_to_end(world: World, run_id: str) -> Run | None:
    if run_id == TOOLBOX_RUN:
        reply = {"message": {"role": "assistant", "content": "Done."}, "finish_reason": "stop"}
        await deployed(world).toolbox.aexecute("openai-chat", {"choices": [reply]}, run_id=run_id)
        return load(run_id)
    for _ in range(_MOST_RESUMES):
        await take_up(world, run_id)
        run = load(run_id)
        if run is None or run.status == "done":
            # One more turn, in which the model hears of what was settled late.
            await take_up(world, run_id, "Is that all?")
            break
        for call in run.pending:
            if call.waits_for == "approval":
                await decide(world, run_id, call)
            else:
                await settle(world, run_id, call.id)
    return load(run_id)


def _errors(world: World) -> list[str]:
    """What any task raised, since a batch that is winding down hides its tasks' errors."""
    errors = [
        (process, task.exception())
        for process in world.processes
        for task in process.tasks
        if not task.cancelled()
    ]
    found = []
    for process, error in errors:
        if error and not (process.is_dead or isinstance(error, Parked)):
            world.trace += traceback.format_exception(error)
            found.append(f"runtime error: {error!r} in process {process.id}")
    return found
