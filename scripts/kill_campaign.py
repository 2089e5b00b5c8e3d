"""Kill racing workers with SIGKILL, then audit what their tools did. POSIX only.

    python scripts/kill_campaign.py --kills 1000 --seed 1

It prints its figures as JSON and exits with 1 if it found a fault. The seed fixes every random
choice, but not the operating system's scheduling.
"""

import argparse
import json
import multiprocessing
import os
import random
import secrets
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from callsheet import Agent, Call, Context, Hook, Run, RunBusy, ToolError, UsageError, tool
from callsheet.messages import Reply, ToolCall
from callsheet.store import Store
from callsheet.testing import Request, ScriptedModel, call

WORKERS = 3
OPEN_RUNS = 3
RUNS_PER_COUPON = 3
DENY_EVERY = 5
WRITE_SECONDS = 0.01
WRITES = ("charge", "ship", "refund", "coupon")
PLAN = (("look_up", "charge", "tag", "ship"), ("refund", "coupon"), ("track",))


class Entry(NamedTuple):
    kind: str
    pid: int
    run: str = ""
    tool: str = ""
    subject: str = ""
    value: str = ""


class Ledger:
    """What really happened, in an append-only file that shares nothing with the store."""

    WIDTH = 256  # divides a page, so that a kill cannot tear an entry

    def __init__(self, path: Path) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_APPEND | os.O_CREAT)
        self._entries: list[Entry] = []
        self._by_kind: dict[str, list[Entry]] = defaultdict(list)

    def add(self, kind: str, *fields: str) -> None:
        os.write(self._file, json.dumps([kind, os.getpid(), *fields]).ljust(self.WIDTH).encode())

    def read(self) -> list[Entry]:
        while chunk := os.pread(self._file, self.WIDTH, len(self._entries) * self.WIDTH):
            entry = Entry(*json.loads(chunk))
            self._entries.append(entry)
            self._by_kind[entry.kind].append(entry)
        return self._entries

    def of(self, kind: str) -> list[Entry]:
        self.read()
        return self._by_kind[kind]


def build_agent(store: Path, ledger: Ledger, unsafe: bool) -> Agent:
    """With `unsafe`, writes claim to be idempotent and results are told before they are stored."""

    def effectful(name: str, **options: Any) -> Any:
        def act(ctx: Context[None], subject: str) -> str:
            receipt = f"receipt {secrets.token_hex(4)}"
            ledger.add("enter", ctx.run_id, name, subject, ctx.idempotency_key[:32])
            time.sleep(WRITE_SECONDS / 2)
            ledger.add("effect", ctx.run_id, name, subject, receipt)
            if unsafe:
                ledger.add("seen", ctx.run_id, name, ctx.call_id, receipt)
            time.sleep(WRITE_SECONDS / 2)
            ledger.add("leave", ctx.run_id, name, subject)
            return receipt

        effect = "write" if name in WRITES and not unsafe else "idempotent"
        return tool(name=name, description=f"{name} it.", effect=effect, **options)(act)

    def find_shipment(call: Call) -> str:
        for entry in ledger.of("effect"):
            if (entry.tool, entry.subject) == ("ship", call.arguments["subject"]):
                return entry.value
        raise ToolError("Nothing was shipped.")

    def witness(call: Call, ctx: Context[None]) -> None:
        ledger.add("seen", ctx.run_id, call.name, call.id, result_of(call))

    tools = [
        look_up,
        track,
        effectful("charge", resource="payment:{subject}"),
        effectful("tag", resource="label:{subject}"),
        effectful("ship", resource="parcel:{subject}", reconcile=find_shipment),
        effectful("refund", resource="payment:{subject}", approval=True),
        effectful("coupon", resource="coupon:{subject}", once="{subject}"),
    ]
    model = ScriptedModel(*[next_reply] * 100_000)
    return Agent(model, tools, store=store, hooks=[Hook(after=witness)])


@tool(effect="read", resource="order:{subject}")
async def look_up(subject: str) -> str:
    """A read so quick that it ends while the reply still streams."""
    return f"reading {secrets.token_hex(4)}"


@tool(effect="read")
def track(subject: str) -> str:
    """A read on a thread."""
    return f"reading {secrets.token_hex(4)}"


def result_of(call: Call) -> str:
    return str(call.value if call.outcome == "ok" else call.outcome)


def next_reply(request: Request) -> str | list[ToolCall]:
    """A stubborn model: it repeats each failed call once, and a shipment until it works."""
    replies = [message for message in request.messages if isinstance(message, Reply)]
    made = Counter(proposal.name for reply in replies for proposal in reply.calls)
    failed = [result.name for result in request.results if result.is_error]
    again = [name for name in failed if made[name] == 1 or name == "ship"]
    names = again or next((batch for batch in PLAN if not made[batch[0]]), ())
    order = int(request.messages[0].text)
    subjects = {"coupon": order // RUNS_PER_COUPON}
    return [call(name, subject=str(subjects.get(name, order))) for name in names] or "Done."


def advance(agent: Agent, ledger: Ledger, run_id: str) -> Run:
    """Start or resume a run, then deliver its decisions, old ones included."""
    try:
        run = agent.run(run_id, run_id=run_id)
    except UsageError as error:
        if "exists already" not in str(error):
            raise
        run = agent.resume(run_id)
    refund = next((made for made in run.calls if made.name == "refund"), None)
    if refund and int(run_id) % DENY_EVERY:
        ledger.add("approval", run_id)
        agent.approve(run_id, refund.id, by="campaign")
        denied = [waiting for waiting in run.pending if waiting.id != refund.id]
    else:
        denied = run.pending
    for waiting in denied:  # among them, each repeat of a write whose outcome is unknown
        agent.deny(run_id, waiting.id, by="campaign")
    return run


def work(store: Path, ledger: Ledger, unsafe: bool, seed: int) -> None:
    """Race the other workers for the oldest open runs, until killed."""
    rng, agent = random.Random(seed), build_agent(store, ledger, unsafe)
    while True:
        done = {entry.run for entry in ledger.of("done")}
        choices = list(islice((n for n in count() if str(n) not in done), OPEN_RUNS))
        is_redelivery = done and rng.random() < 0.1
        run_id = rng.choice(sorted(done)) if is_redelivery else str(rng.choice(choices))
        ledger.add("delivery", run_id)
        try:
            if advance(agent, ledger, run_id).status == "done":
                ledger.add("done", run_id)
        except RunBusy:
            ledger.add("busy", run_id)
            time.sleep(0.005)
        except Exception as error:
            ledger.add("error", run_id, "", "", ascii(error)[:120])


def kill_workers(store: Path, ledger: Ledger, unsafe: bool, kills: int, seed: int) -> list[int]:
    """Kill one worker after another, and replace each. Returns the killed pids."""
    rng, fork = random.Random(seed), multiprocessing.get_context("fork")

    def hire() -> Any:
        worker = fork.Process(target=work, args=(store, ledger, unsafe, rng.getrandbits(64)))
        worker.start()
        return worker

    workers, killed = [hire() for _ in range(WORKERS)], []
    try:
        for _ in range(kills):
            place = choose_victim(ledger, [worker.pid for worker in workers], rng)
            workers[place].kill()
            workers[place].join()
            if workers[place].exitcode == 1:
                ledger.add("error", "", "", "", "a worker died by itself")
            killed.append(workers[place].pid)
            workers[place] = hire()
    finally:
        for worker in workers:
            worker.kill()
            worker.join()
    return killed


def choose_victim(ledger: Ledger, pids: list[int], rng: random.Random) -> int:
    """Wait for a moment to kill. Half are blind, and half come soon after a tool has begun.

    Moments are paced by progress, so that a slow machine does not kill only at start-up.
    """
    is_aimed, place = rng.random() < 0.5, rng.randrange(len(pids))
    for entry in islice(new_entries(ledger), rng.randrange(20), None):
        if not is_aimed:
            break
        if entry.kind == "enter":
            place = pids.index(entry.pid)
            break
    time.sleep(rng.uniform(0, WRITE_SECONDS * 1.2))
    return place


def new_entries(ledger: Ledger) -> Iterator[Entry]:
    deadline = time.monotonic() + 30
    for position in count(len(ledger.read())):
        while time.monotonic() < deadline and len(ledger.read()) <= position:
            time.sleep(0.001)
        if time.monotonic() >= deadline:
            raise TimeoutError(f"The workers have stopped writing: {ledger.of('error')[-3:]}")
        yield ledger.read()[position]


def rehearse(folder: Path) -> None:
    """Make one run aside, so that workers inherit what a first run imports and compiles."""
    ledger = Ledger(folder / "rehearsal")
    with build_agent(folder / "rehearsal.db", ledger, unsafe=False) as agent:
        advance(agent, ledger, "1")


def finish_runs(store: Path, ledger: Ledger, unsafe: bool) -> dict[str, Run]:
    """Carry every run to its end, and read it back as a stranger would."""
    run_ids = sorted({entry.run for entry in ledger.of("delivery")})
    with build_agent(store, ledger, unsafe) as agent:
        for run_id in run_ids:
            for _ in range(5):
                if advance(agent, ledger, run_id).status == "done":
                    break
    with Store(store) as reader:
        return {run_id: reader.load(run_id) for run_id in run_ids}


def find_faults(ledger: Ledger, runs: dict[str, Run]) -> Iterator[str]:
    effects = Counter((entry.tool, entry.subject) for entry in ledger.of("effect"))
    for (name, subject), times in effects.items():
        if name in WRITES and times > 1:
            yield f"repeated write: {name} {subject}, {times} times"
    for seen in ledger.of("seen"):
        stored = {made.id: result_of(made) for made in runs[seen.run].calls}
        if stored.get(seen.subject) != seen.value:
            yield f"lost result: {seen.tool} in run {seen.run}"
    approved = {entry.run for entry in ledger.of("approval")}
    keys = Counter(run for run, _ in {(e.run, e.value) for e in attempts(ledger, "tag")})
    for run_id, run in runs.items():
        if run.status != "done":
            yield f"not resumable: run {run_id} is {run.status}: {run.reason}"
        if effects["refund", run_id] and run_id not in approved:
            yield f"unapproved write: refund {run_id}"
        if not (effects["ship", run_id] and effects["tag", run_id]):
            yield f"missing effect: run {run_id} did not both ship and tag"
        if keys[run_id] > 1:
            yield f"changed key: tag {run_id}"
    yield from (f"worker error: run {entry.run}: {entry.value}" for entry in ledger.of("error"))


def attempts(ledger: Ledger, *tools: str) -> list[Entry]:
    return [entry for entry in ledger.of("enter") if entry.tool in tools]


def figures(ledger: Ledger, runs: dict[str, Run], killed: list[int]) -> dict[str, int]:
    def tally(kind: str) -> Counter[int]:
        return Counter(entry.pid for entry in ledger.of(kind) if entry.tool in WRITES)

    entered, effected, left = tally("enter"), tally("effect"), tally("leave")
    approvals = [entry.run for entry in ledger.of("approval")]
    outcomes = Counter(made.outcome for run in runs.values() for made in run.calls)
    return {
        "kills": len(killed),
        "kills_inside_a_write": sum(entered[pid] > left[pid] for pid in killed),
        "of_those_after_its_effect": sum(effected[pid] > left[pid] for pid in killed),
        "runs": len(runs),
        "writes": effected.total(),
        "results_seen": len(ledger.of("seen")),
        "unknown_outcomes": outcomes["unknown"],
        "idempotent_reruns": len(attempts(ledger, "tag")) - len(runs),
        "races_lost": len(ledger.of("busy")),
        "approvals_redelivered": len(approvals) - len(set(approvals)),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description="Kill racing workers and audit their effects.")
    parser.add_argument("--kills", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--unsafe", action="store_true", help="misbehave, to see the audit fail")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        store, ledger = Path(folder, "runs.db"), Ledger(Path(folder, "ledger"))
        rehearse(Path(folder))
        killed = kill_workers(store, ledger, options.unsafe, options.kills, options.seed)
        runs = finish_runs(store, ledger, options.unsafe)
        faults = list(find_faults(ledger, runs))
        print(json.dumps({**figures(ledger, runs, killed), "faults": faults}, indent=2))
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
