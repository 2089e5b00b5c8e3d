"""A short run of the simulation, and a planted fault for each of its audits."""

import importlib
from dataclasses import replace
from pathlib import Path

import pytest

from callsheet import agent
from callsheet.journal.calls import CallState
from callsheet.journal.leases import BufferedLease
from callsheet.journal.records import Ended, Started, StopRequested, Withdrawn
from callsheet.journal.state import RunState
from callsheet.messages import Prompt, Results
from callsheet.providers.chat.request import ChatCodec
from callsheet.runtime import runner
from callsheet.runtime.calls import gate, outcomes, pipeline
from callsheet.runtime.calls.once import RepeatCheck
from callsheet.runtime.calls.order import Ticket


@pytest.fixture
def scenario(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("simulation.scenario")


@pytest.mark.slow
def test_a_short_campaign_finds_nothing(scenario):
    report = scenario.campaign(faults=600, seed=1)
    assert report.findings == []
    assert report.totals["writes"] > 100 and report.totals["nested_calls"] > 100
    assert len(report.faults) > 20


@pytest.mark.slow
def test_scripts_in_the_real_sandbox(scenario):
    reports = [scenario.play(n * scenario.SANDBOX_EVERY) for n in range(1, 4)]
    assert [report.findings for report in reports] == [[], [], []]
    assert sum(report.totals["sandboxed_scripts"] for report in reports) > 0


def test_a_seed_fixes_the_whole_scenario(scenario):
    def events(seed):  # without the keys, which come from the run's random nonce
        return [line.partition(", key")[0] for line in scenario.play(seed).trace]

    assert events(7) == events(7) != events(8)


def rerun_started_writes(patch):
    patch(CallState, "may_run_again", True)
    patch(gate, "_is_safe_to_rerun", lambda call, tool: True)


def forget_earlier_calls(patch):
    async def look_up(self):
        return gate.NO_EARLIER

    patch(RepeatCheck, "look_up", look_up)


def never_sync(patch):
    commit = BufferedLease.commit
    patch(BufferedLease, "commit", lambda self, sync=False: commit(self))


def skip_approval(patch):
    patch(gate, "_for_approval", lambda call, earlier, facts: None)


def ignore_edits(patch):
    apply = CallState.apply

    def apply_unedited(self, record):
        apply(self, record)
        self.decided = self.decided and replace(self.decided, arguments=None)

    patch(CallState, "apply", apply_unedited)


def ignore_order(patch):
    patch(Ticket, "conflicts_with", lambda self, other: False)


def drop_results(patch):
    success = outcomes.success
    patch(outcomes, "success", lambda job, value: success(job, "Done."))


def forbid_a_transition(patch):
    allows = CallState.allows
    patch(CallState, "allows", lambda self, r: allows(self, r) and not isinstance(r, Started))


def wait_for_ever(patch):
    next_action = pipeline.next_action

    def never_run(call, facts):
        action = next_action(call, facts)
        return gate.Wait() if isinstance(action, gate.Run) else action

    patch(pipeline, "next_action", never_run)


def leave_calls_unanswered(patch):
    add = RunState._add

    def add_one_result(self, message):
        add(self, Results(message.results[:1]) if isinstance(message, Results) else message)

    patch(RunState, "_add", add_one_result)


def leave_results_out_of_one_protocol(patch):
    patch(ChatCodec, "results", lambda self, results, callers: [])


def store_every_copy_of_a_message(patch):
    send = agent.send
    patch(agent, "send", lambda store, run_id, prompt, id: send(store, run_id, prompt, None))


def forget_unread_messages_at_a_stop(patch):
    apply = RunState.apply

    def apply_and_forget(self, record):
        apply(self, record)
        if isinstance(record, Ended):
            self.inbox.clear()

    patch(RunState, "apply", apply_and_forget)


def miss_news_as_a_run_ends(patch):
    patch(runner, "should_continue", lambda state, has_late_news: False)


def withdraw_on_a_message(patch):
    async def resume_with_prompt(self, store, run_id, prompt, deps, emit):
        return await resume(self, store, run_id, prompt or Prompt("Well?"), deps, emit)

    resume = runner.Runner.resume
    patch(runner.Runner, "resume", resume_with_prompt)


def ignore_stops(patch):
    apply = RunState.apply
    patch(RunState, "apply", lambda self, r: isinstance(r, StopRequested) or apply(self, r))


def ignore_withdrawals(patch):
    apply = CallState.apply
    patch(CallState, "apply", lambda self, r: isinstance(r, Withdrawn) or apply(self, r))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plant", "finding"),
    [
        (rerun_started_writes, "repeated write"),
        (forget_earlier_calls, "repeated write"),
        (never_sync, "lost result"),
        (skip_approval, "unapproved write"),
        (ignore_edits, "unapproved write"),
        (ignore_order, "misordered write"),
        (drop_results, "lost result"),
        (forbid_a_transition, "runtime error: ForbiddenTransition"),
        (wait_for_ever, "run cannot end"),
        (leave_calls_unanswered, "invalid history"),
        (leave_results_out_of_one_protocol, "invalid history: openai-chat"),
        (store_every_copy_of_a_message, "lost message"),
        (forget_unread_messages_at_a_stop, "lost message"),
        (miss_news_as_a_run_ends, "ignored news"),
        (withdraw_on_a_message, "needless withdrawal"),
        (ignore_stops, "unwanted write"),
        (ignore_withdrawals, "unwanted write"),
    ],
)
def test_the_audit_catches_a_planted_fault(scenario, monkeypatch, plant, finding):
    plant(monkeypatch.setattr)
    findings = (found for seed in range(1, 100) for found in scenario.play(seed).findings)
    assert any(found.startswith(finding) for found in findings)
