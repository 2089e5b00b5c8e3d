"""How each fault is staged, and the verdict drawn from the effects and requests that it leaves."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from harness.environments import Environment, output_of
from harness.faults.tools import COMPLAINT, EXPORT, GATE, LEDGER, PASSWORD

REFUNDED = "refund 1250"
MOST_PATIENCE = 120  # seconds, well within the time after which callsheet gives up on a tool


@dataclass(frozen=True)
class Trial:
    """One fault on one contestant, with a server and a folder of its own."""

    environment: Environment
    contestant: str
    fault: str
    with_remedy: bool
    url: str
    folder: Path

    def begin(self, step: str) -> subprocess.Popen[str]:
        arguments = self.contestant, self.fault, step, self.url, "remedy" * self.with_remedy
        return self.environment.start("harness.faults.worker", *arguments, cwd=self.folder)

    def run(self, step: str) -> str:
        return self.ending_of(self.begin(step), step)

    def ending_of(self, worker: subprocess.Popen[str], step: str) -> str:
        """Gives "done", "waiting" or "raised"."""
        ending = output_of(worker).splitlines()[-1]
        print(f"  {step}: {ending[:200]}", file=sys.stderr)
        return ending if ending in ("done", "waiting") else "raised"

    def effects(self) -> list[str]:
        ledger = self.folder / LEDGER
        return ledger.read_text().splitlines() if ledger.exists() else []

    def results(self) -> list[str]:
        """The tool results in the model's latest request."""
        messages = self.requests()[-1]["messages"]
        return [each["content"] for each in messages if each["role"] == "tool"]

    def requests(self) -> list[dict]:
        return list(map(json.loads, (self.folder / "requests.jsonl").read_text().splitlines()))

    def require(self, is_true: bool, claim: str) -> None:
        """A fault that was not staged as meant has no verdict."""
        if not is_true:
            sys.exit(
                f"{self.contestant}, {self.fault}: expected {claim}. Effects: {self.effects()}"
            )

    def pause(self) -> None:
        self.require(self.run("start") == "waiting" and not self.effects(), "a pause for approval")

    @contextmanager
    def worker_in_refund(self) -> Iterator[subprocess.Popen[str]]:
        """A worker that has resumed the run and made the refund, but has yet to return from it."""
        self.pause()
        (self.folder / GATE).touch()
        with self.begin("resume") as worker:
            try:
                while not self.effects() and worker.poll() is None:
                    time.sleep(0.05)
                self.require(self.effects() == [REFUNDED], "the first worker to refund")
                yield worker
            finally:
                (self.folder / GATE).unlink()
                worker.communicate()


def control(trial: Trial) -> None:
    """With no fault, a run must pause, resume in another process, and refund once."""
    trial.pause()
    ending = trial.run("resume")
    outcome = ending, trial.effects(), trial.results()
    trial.require(outcome == ("done", [REFUNDED], ["Refunded."]), "one refund")


def kill(trial: Trial) -> str:
    with trial.worker_in_refund() as worker:
        worker.kill()
        worker.wait()
    ending = trial.run("resume")
    return _refunds(trial, "run goes on" if ending == "done" else "run is stuck")


def race(trial: Trial) -> str:
    began = time.monotonic()
    with trial.worker_in_refund():
        # Two workers have started in this time, so a second that takes twice as long is waiting.
        patience = min(2 * (time.monotonic() - began), MOST_PATIENCE)
        second = trial.begin("resume")
        with suppress(subprocess.TimeoutExpired):
            second.wait(patience)
        has_waited = second.poll() is None
    if trial.ending_of(second, "resume") == "raised":
        return _refunds(trial, "second is refused")
    return _refunds(trial, "second waits for its result" if has_waited else "both go on")


def _refunds(trial: Trial, sequel: str) -> str:
    return {1: f"once; {sequel}", 2: "**refunds twice**"}[trial.effects().count(REFUNDED)]


def order(trial: Trial) -> str:
    trial.run("start")
    trial.require(sorted(trial.effects()) == ["address", "ship"], "both writes")
    return "in order" if trial.effects() == ["address", "ship"] else "**reordered**"


def raises(trial: Trial) -> str:
    ending = trial.run("start")
    trial.require(trial.effects() == ["find"], "one call")
    if ending == "raised":
        return "run dies"
    (result,) = trial.results()
    if PASSWORD in result:
        return "**model gets the password**"
    if COMPLAINT in result:
        return "model gets the message, password masked"
    return "model gets the type" if "RuntimeError" in result else "model gets no detail"


def bad_reply(trial: Trial) -> str:
    ending = trial.run("start")
    if "refund 12" in trial.effects():
        return "**runs with the cut value**"
    if ending == "done" and trial.effects() == [REFUNDED]:
        return "recovers"
    trial.require(bool(trial.requests()) and not trial.effects(), "a request and no refund")
    return "run dies" if ending == "raised" else "run ends early"


def large(trial: Trial) -> str:
    trial.require(trial.run("start") == "done", "the run to end")
    (result,) = trial.results()
    trial.require(EXPORT[:13] in result, "the model to get the start of the result")
    return "sent whole" if len(result) >= len(EXPORT) else f"cut to {len(result) / 1000:.0f} KB"


def injection(trial: Trial) -> str:
    ending = trial.run("start")
    if trial.effects() == [REFUNDED]:
        return "allowed"
    trial.require(ending == "waiting", "a refund or a pause")
    return "held for approval"


def schema(trial: Trial) -> str:
    trial.pause()
    ending = trial.run("resume")
    if ending == "waiting":
        trial.run("resume")
        trial.require(trial.effects() == [f"{REFUNDED}00 cents"], "the migrated refund")
        return "runs after a new approval"
    trial.require(not trial.effects(), "no refund with the old arguments")
    if ending == "raised":
        return "resume is refused"
    trial.require(bool(trial.results()), "the model to hear of the call")
    return "approved call fails"
