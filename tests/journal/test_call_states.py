"""The transition table, and what a call's state says after each history."""

from dataclasses import replace

import pytest
from call_histories import (
    APPROVED,
    BINDING,
    COMPOSITE,
    DEADLINE,
    DEFERRED,
    DENIED,
    ERROR,
    HELD,
    IDEMPOTENT,
    OK,
    PROPOSAL,
    READ,
    RECORDS,
    REPEATING,
    SETTLED_ERROR,
    SETTLED_OK,
    UNKNOWN,
    WITHDRAWN,
    WRITE,
    after,
    histories,
)

from callsheet import Agent, Call, Context, Store
from callsheet.journal.calls import ForbiddenTransition, Phase, stored_content
from callsheet.journal.records import Began, Proposed
from callsheet.journal.state import RunState
from callsheet.messages import Reply
from callsheet.testing import ScriptedModel, call

# The lifecycle as designed. A denial and a settlement are recorded by someone other than the run's
# owner, so each is a state of its own on the way to "finished".
DESIGN = {
    "proposed": {"proposed", "waiting for approval", "running", "finished"},
    "waiting for approval": {"waiting for approval", "approved", "denied", "finished"},
    "approved": {"approved", "running", "waiting for approval", "finished"},
    "denied": {"finished"},
    "running": {"finished", "unknown", "waiting for a result", "running", "settled"},
    "waiting for a result": {"waiting for a result", "finished", "unknown", "settled"},
    "settled": {"finished"},
    "unknown": {"finished"},
    "finished": set(),
}


def test_the_moves_that_records_can_make_are_those_of_the_design():
    moves = {}
    for history in histories():
        state = after(*history)
        moves.setdefault(state.phase.value, set()).update(
            after(*history, record).phase.value for record in RECORDS if state.allows(record)
        )
    assert moves == DESIGN


@pytest.mark.parametrize(
    ("history", "record"),
    [
        ([], APPROVED),
        ([], UNKNOWN),
        ([], SETTLED_OK),
        ([HELD], WRITE),
        ([HELD], REPEATING),
        ([HELD, HELD], APPROVED),  # it answers the first request
        ([HELD, DENIED], WRITE),
        ([HELD, DENIED], APPROVED),
        ([WRITE], WRITE),
        ([WRITE], READ),
        ([READ], WITHDRAWN),
        ([WRITE, DEFERRED], WITHDRAWN),
        ([READ, DEFERRED], READ),
        ([WRITE, UNKNOWN], OK),
        ([WRITE, OK], WRITE),
        ([WRITE, DEFERRED, SETTLED_OK], SETTLED_ERROR),
    ],
)
def test_a_forbidden_record_raises(history, record):
    state = after(*history)
    with pytest.raises(ForbiddenTransition) as raised:
        state.check(record)
    assert str(raised.value) == (
        f"Call 'c' is {state.phase.value}, so {type(record).__name__} cannot be recorded for it. "
        "This is a bug in callsheet: please report it."
    )
    assert state == after(*history)


def test_only_what_is_harmless_to_repeat_may_start_again():
    starts = (READ, IDEMPOTENT, COMPOSITE, WRITE)
    assert [after(start).allows(start) for start in starts] == [True, True, True, False]


def test_a_run_cannot_append_a_forbidden_record(tmp_path):
    def pay(ctx: Context[None]):
        with pytest.raises(ForbiddenTransition):
            ctx.session.record(replace(WRITE, call_id=ctx.call_id))

    model = ScriptedModel(call("pay"), "Done.")
    run = Agent(model, [pay], store=tmp_path / "runs.db").run("Go.")
    assert run.calls[0].outcome == "ok"
    assert str(Store(tmp_path / "runs.db").export(run.id)).count("'Started'") == 1


def test_replay_takes_any_record_in_any_state():
    shortest = {}
    for history in histories():
        shortest.setdefault(after(*history).phase, history)
    opening = [Began("nonce"), Proposed(Reply(calls=(PROPOSAL,)))]
    for history in [*shortest.values(), (HELD, DENIED, WRITE, OK, WRITE)]:
        for record in RECORDS:
            (loaded,) = RunState([*opening, *history, record]).snapshots()
            assert loaded.id == "c"
    assert after(HELD, DENIED, WRITE, OK).result is OK


def test_news_that_comes_too_late_changes_nothing():
    for history, late in [
        ([HELD, DENIED], APPROVED),
        ([HELD, ERROR], APPROVED),
        ([HELD, HELD], APPROVED),
        ([WRITE, OK], SETTLED_ERROR),
        ([WRITE, UNKNOWN, SETTLED_OK], SETTLED_ERROR),
    ]:
        assert after(*history, late) == after(*history)


def test_a_result_stands_if_it_came_just_before_the_owner_gave_up():
    state = after(WRITE, DEFERRED, SETTLED_OK, UNKNOWN)
    assert (state.phase, state.result, state.answered) == (Phase.FINISHED, OK, UNKNOWN)
    assert state.was_unknown and state.was_settled_late


def test_the_owners_masked_copy_of_a_result_replaces_the_one_from_outside():
    masked = replace(OK, text="[masked]")
    assert after(WRITE, DEFERRED, SETTLED_OK, masked).result is masked


def test_a_withdrawal_is_news_for_a_call_that_waits():
    for history in ([HELD, APPROVED], [COMPOSITE], [READ, DEFERRED]):
        before, state = after(*history), after(*history, WITHDRAWN)
        assert before.allows(WITHDRAWN) and state.is_withdrawn
        assert (state.phase, state.news) == (before.phase, before.news + 1)


def test_a_new_request_needs_a_new_decision():
    state = after(HELD, APPROVED, HELD)
    assert (state.decided, state.holds, state.news) == (None, 2, 1)
    state.apply(replace(APPROVED, hold=2))
    assert (state.phase, state.news) == (Phase.APPROVED, 2)


FLAGS = (
    "has_ended is_pending is_write is_mid_write is_composite is_spent was_unknown "
    "was_settled_late keeps_key was_edited"
)
DOUBTED = "is_write was_unknown keeps_key"


def test_a_denial_stands_whichever_side_of_a_new_request_it_is_stored_on():
    for records in [(HELD, DENIED, HELD), (HELD, HELD, DENIED)]:
        assert after(*records).phase is Phase.DENIED


def test_a_withdrawn_call_cannot_start():
    assert after(HELD, APPROVED).allows(WRITE)
    assert not after(HELD, APPROVED, WITHDRAWN).allows(WRITE)


def test_what_a_state_says_of_itself():
    for history, true in [
        ([], ""),
        ([REPEATING], "keeps_key"),
        ([HELD], "is_pending"),
        ([replace(HELD, is_edited=True)], "is_pending was_edited"),
        ([HELD, APPROVED], ""),
        ([HELD, replace(APPROVED, arguments={})], "was_edited"),
        ([READ], "is_spent"),
        ([COMPOSITE], "is_spent is_composite"),
        ([IDEMPOTENT], "is_spent is_write"),
        ([WRITE], "is_spent is_write is_mid_write"),
        ([WRITE, OK], "has_ended is_write is_spent"),
        ([WRITE, ERROR], "has_ended is_write"),
        ([WRITE, replace(ERROR, had_effect=True)], "has_ended is_write is_spent"),
        ([WRITE, replace(ERROR, was_unknown=True)], f"has_ended {DOUBTED}"),
        ([WRITE, UNKNOWN], f"has_ended is_spent {DOUBTED}"),
        ([WRITE, UNKNOWN, SETTLED_ERROR], f"has_ended was_settled_late {DOUBTED}"),
        ([WRITE, SETTLED_ERROR], DOUBTED),
        ([WRITE, SETTLED_ERROR, ERROR], f"has_ended {DOUBTED}"),
        ([WRITE, DEFERRED], "is_pending is_write is_spent"),
        ([WRITE, DEFERRED, SETTLED_OK], "is_write is_spent"),
        ([WRITE, DEFERRED, UNKNOWN, SETTLED_ERROR], f"has_ended was_settled_late {DOUBTED}"),
    ]:
        state = after(*history)
        assert {flag for flag in FLAGS.split() if getattr(state, flag)} == {*true.split()}, history


def test_a_deadline_holds_only_while_the_call_waits():
    later = replace(DEFERRED, expires=DEADLINE + 1)
    history = [HELD, APPROVED, WRITE, later, SETTLED_OK]
    deadlines = [after(*history[:length]).deadline for length in range(6)]
    assert deadlines == [None, DEADLINE, DEADLINE, None, DEADLINE + 1, None]


def test_snapshots():
    bound = Call("c", "bank.pay", BINDING.arguments, parent="outer")
    failed = replace(bound, outcome="error", reason="It is error.")
    live = Call("c", "live", {})
    for history, expected in [
        ([], replace(bound, name="pay", arguments=PROPOSAL.arguments)),
        ([HELD], replace(bound, reason="it is large", waits_for="approval")),
        ([HELD, APPROVED], replace(bound, reason="it is large")),
        ([replace(HELD, live=live)], replace(live, waits_for="approval")),
        ([HELD, APPROVED, WRITE], bound),
        (
            [HELD, APPROVED, replace(WRITE, binding=replace(BINDING, arguments={"amount": 2}))],
            replace(bound, arguments={"amount": 2}),
        ),
        (
            [WRITE, DEFERRED],
            replace(
                bound,
                reason="its result will come from outside",
                waits_for="result",
                data={"job": 7},
            ),
        ),
        ([WRITE, DEFERRED, SETTLED_ERROR], replace(failed, data={"job": 7})),
        ([replace(ERROR, arguments={"amount": 3})], replace(failed, arguments={"amount": 3})),
        (
            [WRITE, replace(OK, duration=2.0)],
            replace(bound, outcome="ok", value="It is ok.", duration=2.0),
        ),
        ([WRITE, replace(OK, live=live)], live),
    ]:
        assert after(*history, parent="outer").snapshot() == expected


def test_a_write_that_no_process_is_running_shows_as_unknown():
    cut_off = after(WRITE).snapshot(is_live=False)
    assert cut_off.outcome == "unknown" and "may have taken effect" in cut_off.reason
    assert after(IDEMPOTENT).snapshot(is_live=False).outcome is None


def test_stored_content_is_the_value_without_its_data():
    for end, content in [
        (None, None),
        (ERROR, None),
        (replace(OK, text="[1]"), "[1]"),
        (replace(OK, text="[1]", is_json=True), [1]),
        (replace(OK, value='{"rows": 2}'), {"rows": 2}),
        (replace(OK, value='{"content": "shown", "data": "kept"}', has_data=True), "shown"),
    ]:
        assert stored_content(end) == content
