"""The guarantees, checked on the gate's answer for every state of a call and all facts about it.

There are millions of combinations of facts for each state, but the gate is pure and reads few of
them. So `explore` branches on a fact only when the gate or a guarantee reads it, and one pass
stands for every value of the facts that neither read. The guarantees are stated on the call's
records, not on what `CallState` makes of them.
"""

from collections import Counter
from dataclasses import fields, replace
from typing import get_args

import pytest
from call_histories import (
    APPROVED,
    COMPOSITE,
    DEADLINE,
    DEFERRED,
    DENIED,
    ERROR,
    HELD,
    HELD_AS_REPEAT,
    IDEMPOTENT,
    JOINED,
    OK,
    READ,
    RECORDS,
    REPEATING,
    SETTLED_OK,
    UNKNOWN,
    WITHDRAWN,
    WRITE,
    after,
    histories,
)

from callsheet import Agent, tool
from callsheet.journal.calls import Phase
from callsheet.journal.records import Decided, Deferred, Finished, Held, Settled, Started
from callsheet.messages import CLEAN, Taint
from callsheet.policy.origin import Provenance
from callsheet.runtime.calls import failures
from callsheet.runtime.calls.failures import Failure
from callsheet.runtime.calls.gate import (
    NO_EARLIER,
    Action,
    Check,
    Earlier,
    Facts,
    Hold,
    Join,
    Reconcile,
    Refuse,
    Replay,
    Run,
    Wait,
    Withdraw,
    next_action,
)
from callsheet.testing import ScriptedModel

READER, RETRIABLE, WRITER = (
    tool(lambda: None, name="pay", effect=effect) for effect in ("read", "idempotent", "write")
)
SUBAGENT = Agent(ScriptedModel()).as_tool("pay", "Pays.")
TAINTED = Taint(untrusted="fetch")
NO = Failure("denied", "check", "A check said no.")
LATE = DEADLINE + 1

DONE = Earlier("done", "first", "other", result=OK)
IN_DOUBT = Earlier("unknown", "first", "other")
OPEN = Earlier("open", "first", "other")
RESERVED = Earlier("reserved", "first", "other")
WAITING = Earlier("waiting", "first")

# Every value of every fact. A new fact is one more line. `news` is relative to the call's own.
VALUES = {
    "tool": [None, READER, RETRIABLE, WRITER, SUBAGENT],
    "news": [0, -1],
    "now": [DEADLINE, LATE],
    "withdrawal": [None, "follow_up", "stop"],
    "lacks_deps": [False, True],
    "is_stopping": [False, True],
    "is_valid": [None, True, NO],
    "is_as_shown": [False, True],
    "rejected_edit": [None, "amount: too large."],
    "is_next": [None, False, True, NO],
    "is_authorized": [None, True, NO],
    "earlier": [
        *(None, NO, NO_EARLIER, Earlier("deleted"), DONE, IN_DOUBT, OPEN, RESERVED, WAITING),
        *(replace(each, is_identical=False) for each in (DONE, IN_DOUBT, OPEN)),
        *(replace(IN_DOUBT, call_id="second"), replace(IN_DOUBT, run_id=None)),
    ],
    "provenance": [None, Provenance(None), Provenance(("order",)), Provenance(())],
    "wants_approval": [None, False, True, "Above the limit.", NO],
    "has_slot": [False, True],
    "has_key": [False, True],
}


class LazyFacts:
    """Gives a fact its first value when it is read, and queues a pass for each of the others."""

    def __init__(self, chosen, values, queue):
        self.__dict__.update(chosen)
        self._chosen, self._values, self._queue = chosen, values, queue

    def __getattr__(self, name):
        first, *others = self._values[name]
        self._queue += [{**self._chosen, name: other} for other in others]
        self.__dict__[name] = self._chosen[name] = first
        return first

    def __repr__(self):
        return repr(self._chosen)


def explore(call):
    values, queue = {**VALUES, "news": [call.news + n for n in VALUES["news"]]}, [{}]
    while queue:
        yield LazyFacts(queue.pop(), values, queue)


class Past:
    """What a call's records say."""

    def __init__(self, records, **fields):
        def latest(kind):
            return next((each for each in reversed(records) if isinstance(each, kind)), None)

        self.records, self.call = records, after(*records, **fields)
        self.started, self.held, self.deferred = latest(Started), latest(Held), latest(Deferred)
        self.ended, self.settled = latest(Finished), latest(Settled)
        review = latest(Held | Decided)
        self.is_approved = isinstance(review, Decided) and review.approved
        self.is_denied = isinstance(review, Decided) and not review.approved
        started = self.started
        self.has_written = bool(started and started.effect != "read" and not started.is_composite)
        self.news = sum(isinstance(each, Decided | Settled) for each in records)
        self.news += records.count(WITHDRAWN)


def only_when_allowed(past, facts, action):
    if not isinstance(action, Run | Withdraw):
        return
    assert facts.is_valid is True and facts.is_authorized is True
    assert not (facts.lacks_deps or past.is_denied or past.call.refusal)
    assert facts.news == past.news and facts.withdrawal != "stop"
    assert not (facts.is_stopping or WITHDRAWN in past.records)
    if past.held:
        assert past.is_approved and facts.is_as_shown
        assert past.started or facts.now <= DEADLINE
    elif not past.started:
        assert facts.wants_approval is False and not facts.rejected_edit
        # A sub-agent passes its taint on to its own calls, which are held instead.
        if past.call.taint is not CLEAN and facts.tool in (RETRIABLE, WRITER):
            assert facts.provenance.unknown == ()
    if isinstance(action, Withdraw):
        assert past.started.is_composite and facts.withdrawal
    elif facts.withdrawal:
        assert past.is_approved and not past.started


def never_twice(past, facts, action):
    if not isinstance(action, Run | Withdraw):
        return
    assert not (past.ended or past.settled or past.deferred or past.call.joins)
    assert facts.has_key and facts.earlier in (NO_EARLIER, *_identical_and_in_doubt)
    if past.started and past.started.is_composite:
        assert facts.tool is SUBAGENT
    elif past.started:
        assert past.started.effect != "write" and facts.tool.options.effect != "write"
    elif facts.earlier is not NO_EARLIER:
        told_of = (past.held.repeats, past.held.repeats_in)
        assert past.is_approved and told_of == (facts.earlier.call_id, facts.earlier.run_id)


_identical_and_in_doubt = [
    each
    for each in VALUES["earlier"]
    if isinstance(each, Earlier) and each.status == "unknown" and each.is_identical
]


def in_order(past, facts, action):
    if isinstance(action, Run | Withdraw) or action in (Check.SLOT, Check.KEY):
        assert facts.is_next is True
        assert facts.has_slot or action is Check.SLOT


def nothing_is_shown_without_authorization(past, facts, action):
    if past.call.joins:  # it was checked before it joined
        assert not isinstance(action, Replay) or action.result is past.call.joins.answered
        return
    if isinstance(action, Hold | Join) or (isinstance(action, Replay) and not past.settled):
        assert facts.is_valid is True and facts.is_authorized is True
        assert facts.earlier.is_identical and not facts.lacks_deps
    if isinstance(action, Replay):
        assert action.result is (past.settled or facts.earlier).result


def doubt_is_never_hidden_or_made_up(past, facts, action):
    if isinstance(action, Refuse | Reconcile):
        assert (action.failure.outcome == "unknown") == past.has_written
        assert past.has_written or isinstance(action, Refuse)


def a_result_that_has_come_is_taken_in(past, facts, action):
    if past.settled and not past.ended and facts.news == past.news:
        assert isinstance(action, Replay)


def the_table_allows_it(past, facts, action):
    match action:
        case Run():
            assert past.call.allows(WRITE)
        case Hold():
            assert past.call.allows(HELD)
        case Join():
            # Only a proposed call is ever told of a waiting twin.
            assert past.call.allows(JOINED) or past.call.phase is not Phase.PROPOSED
        case Refuse(failure):
            assert past.call.allows(UNKNOWN if failure.outcome == "unknown" else ERROR)
        case Reconcile():
            assert past.call.allows(UNKNOWN) and past.call.allows(OK)
        case Replay() | Withdraw():
            assert past.call.allows(OK)


_UNCHECKED = Facts(None)


def gathering_ends(past, facts, action):
    """Each check is of a fact that is missing, so there are no more checks than facts."""
    if isinstance(action, Check):
        assert getattr(facts, action.value) is getattr(_UNCHECKED, action.value)


def a_wait_has_something_to_end_it(past, facts, action):
    if isinstance(action, Wait) and not past.ended and facts.news == past.news:
        assert facts.withdrawal != "stop"
        is_undecided = past.held and not (past.is_approved or past.is_denied)
        if past.deferred or is_undecided:
            assert facts.now <= DEADLINE and not facts.withdrawal
        else:
            assert (
                past.call.joins or facts.lacks_deps or facts.is_stopping or facts.is_next is False
            )


GUARANTEES = [
    only_when_allowed,
    never_twice,
    in_order,
    nothing_is_shown_without_authorization,
    doubt_is_never_hidden_or_made_up,
    a_result_that_has_come_is_taken_in,
    the_table_allows_it,
    gathering_ends,
    a_wait_has_something_to_end_it,
]


def pasts():
    for records in histories():
        since = records[records.index(WITHDRAWN) :] if WITHDRAWN in records else ()
        if any(isinstance(each, Started) for each in since):
            continue  # the table allows this, but `only_when_allowed` shows that it never happens
        yield Past(records)
        if not any(isinstance(each, Started | Finished) for each in records):
            yield Past(records, taint=TAINTED)
    yield Past((), refusal="the limit was reached")
    for twin in ([HELD], [WRITE, OK], [WRITE, UNKNOWN]):
        yield Past((JOINED,), joins=after(*twin))


def test_the_guarantees_hold_in_every_state_whatever_the_facts():
    answers, phases = Counter(), set()
    for past in pasts():
        phases.add(past.call.phase)
        for facts in explore(past.call):
            action = next_action(past.call, facts)
            answers[action if isinstance(action, Check) else type(action)] += 1
            try:
                for guarantee in GUARANTEES:
                    guarantee(past, facts, action)
            except Exception as error:
                error.add_note(f"{action} after {past.records}, given {facts}")
                raise
    assert phases == set(Phase)
    assert set(answers) == {*Check, *get_args(Action)} - {Check}


def test_no_fact_and_no_record_is_left_out():
    assert list(VALUES) == [field.name for field in fields(Facts)]
    statuses = get_args(Earlier.__annotations__["status"])
    assert {each.status for each in VALUES["earlier"] if isinstance(each, Earlier)} == {*statuses}
    assert {id(each) for history in histories() for each in history} == set(map(id, RECORDS))


PASSED = {
    "is_valid": True,
    "is_next": True,
    "is_authorized": True,
    "earlier": NO_EARLIER,
    "provenance": Provenance(()),
    "wants_approval": False,
    "has_slot": True,
    "has_key": True,
}


def test_facts_are_asked_for_in_the_order_of_the_checks():
    call, facts = after(taint=TAINTED), Facts(WRITER)
    for check in Check:
        assert next_action(call, facts) is check
        setattr(facts, check.value, PASSED[check.value])
    assert next_action(call, facts) == Run()


STOP, FOLLOW_UP = {"withdrawal": "stop"}, {"withdrawal": "follow_up"}
CHANGED, BEHIND, TOO_LATE = {"is_as_shown": False}, {"is_next": False}, {"now": LATE}
CUT_OFF, CUT_OFF_READ = failures.interrupted(is_write=True), failures.interrupted()
CUT_OFF_COMPOSITE = failures.interrupted(is_composite=True)
NOT_APPROVED, NOT_REACHED = (failures.withdrawn(was_held=held) for held in (True, False))
REPEATS = "it repeats call first of run other, which may have taken effect"
HERE = replace(IN_DOUBT, run_id=None)


def no_result(is_write, is_late):
    return failures.no_result(is_write=is_write, is_late=is_late)


# The guarantees would also hold for a gate that refused everything. These say what it does do: the
# call's records, the facts that differ from a write that has passed every check, and the answer.
EXAMPLES = [
    ([], {}, Run()),
    ([REPEATING], {}, Run()),
    ([], {"lacks_deps": True}, Wait()),
    ([], {"is_stopping": True}, Wait()),
    ([HELD, APPROVED, WITHDRAWN], {}, Refuse(failures.withdrawn_by_model())),
    ([], {"earlier": WAITING}, Join("first")),
    ([], STOP, Refuse(NOT_REACHED)),
    ([], FOLLOW_UP, Refuse(NOT_REACHED)),
    *(([], {check.value: NO}, Refuse(NO)) for check in (*list(Check)[:4], Check.APPROVAL)),
    ([], BEHIND, Wait()),
    ([], {"wants_approval": "It is above the limit."}, Hold("It is above the limit.")),
    ([], {**BEHIND, "is_authorized": NO}, Wait()),
    ([], {**BEHIND, "wants_approval": True}, Hold("the tool requires approval")),
    # Repeats.
    ([], {"earlier": DONE}, Replay(OK)),
    ([], {**BEHIND, "earlier": DONE}, Replay(OK)),
    ([], {"earlier": OPEN}, Refuse(failures.still_open())),
    ([], {"earlier": RESERVED}, Refuse(failures.reserved_by("other"))),
    ([], {**BEHIND, "earlier": OPEN}, Wait()),
    ([], {**BEHIND, "earlier": RESERVED}, Wait()),
    (
        [],
        {"earlier": Earlier("deleted")},
        Refuse(failures.only_once("in a run that has since been deleted")),
    ),
    (
        [],
        {"earlier": replace(IN_DOUBT, is_identical=False)},
        Refuse(failures.only_once("with other arguments")),
    ),
    ([], {"earlier": IN_DOUBT}, Hold(REPEATS, IN_DOUBT)),
    ([], {"earlier": HERE}, Hold("it repeats call first, which may have taken effect", HERE)),
    ([HELD, APPROVED], {"earlier": IN_DOUBT}, Hold(REPEATS, IN_DOUBT)),
    ([HELD_AS_REPEAT], {"earlier": IN_DOUBT}, Wait()),
    ([HELD_AS_REPEAT, APPROVED], {"earlier": IN_DOUBT}, Run()),
    ([HELD_AS_REPEAT, APPROVED], {"earlier": DONE}, Replay(OK)),
    # Approval.
    ([HELD], {}, Wait()),
    ([HELD], CHANGED, Hold("it is large")),
    ([HELD], TOO_LATE, Refuse(failures.expired())),
    ([HELD], FOLLOW_UP, Refuse(NOT_APPROVED)),
    ([HELD, DENIED], {}, Refuse(failures.denied("too much"))),
    ([HELD, APPROVED], {"now": DEADLINE}, Run()),
    ([HELD, APPROVED], {"news": 0}, Wait()),
    ([HELD, APPROVED], FOLLOW_UP, Run()),
    ([HELD, APPROVED], STOP, Refuse(NOT_REACHED)),
    ([HELD, APPROVED], TOO_LATE, Refuse(failures.expired())),
    ([HELD, APPROVED], CHANGED, Hold("its arguments have changed since they were approved")),
    (
        [HELD, APPROVED],
        {**CHANGED, "rejected_edit": "Too large.", "earlier": IN_DOUBT},
        Hold("the edit was not valid. Too large.", IN_DOUBT),
    ),
    # After a crash.
    ([WRITE], {}, Reconcile(CUT_OFF)),
    ([WRITE], STOP, Refuse(CUT_OFF)),
    ([IDEMPOTENT], {"tool": RETRIABLE, **CHANGED}, Run()),
    ([IDEMPOTENT], {"tool": RETRIABLE, **BEHIND}, Wait()),
    ([IDEMPOTENT], {"tool": RETRIABLE, **FOLLOW_UP}, Reconcile(CUT_OFF)),
    ([IDEMPOTENT], {"tool": RETRIABLE, "is_authorized": NO}, Reconcile(CUT_OFF)),
    ([IDEMPOTENT], {"tool": WRITER}, Reconcile(CUT_OFF)),
    ([HELD, APPROVED, IDEMPOTENT], {"tool": RETRIABLE, **TOO_LATE}, Run()),
    ([HELD, APPROVED, IDEMPOTENT], {"tool": RETRIABLE, **CHANGED}, Reconcile(CUT_OFF)),
    ([READ], {"tool": READER}, Run()),
    ([READ], {"tool": READER, "is_authorized": NO}, Refuse(NO)),
    ([READ], {"tool": None}, Refuse(CUT_OFF_READ)),
    ([COMPOSITE], {"tool": SUBAGENT}, Run()),
    ([COMPOSITE], {"tool": SUBAGENT, **FOLLOW_UP}, Withdraw()),
    ([COMPOSITE], {"tool": READER}, Refuse(CUT_OFF_COMPOSITE)),
    # Results that come later.
    ([WRITE, DEFERRED], {}, Wait()),
    ([WRITE, DEFERRED], TOO_LATE, Reconcile(no_result(True, True))),
    ([WRITE, DEFERRED], {**TOO_LATE, **STOP}, Refuse(no_result(True, True))),
    ([WRITE, DEFERRED], FOLLOW_UP, Refuse(no_result(True, False))),
    ([READ, DEFERRED], TOO_LATE, Refuse(no_result(False, True))),
    ([WRITE, DEFERRED, SETTLED_OK], {**TOO_LATE, **STOP}, Replay(OK)),
    ([WRITE, OK], {}, Wait()),
]


def comparable(action):
    failure = getattr(action, "failure", None)
    return (type(action), vars(failure)) if failure else action


def test_the_answers_in_ordinary_cases():
    for records, changes, expected in EXAMPLES:
        call = after(*records)
        facts = replace(Facts(WRITER, call.news, is_as_shown=True, **PASSED), **changes)
        assert comparable(next_action(call, facts)) == comparable(expected), (records, changes)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"joins": after(HELD)}, Wait()),
        ({"joins": after(WRITE, OK)}, Replay(OK)),
        ({"joins": after(WRITE, UNKNOWN)}, Refuse(failures.still_open())),
        ({"refusal": "time is up"}, Refuse(failures.not_started("time is up"))),
        ({"taint": TAINTED}, Run()),  # as its listed values are known
    ],
)
def test_what_was_known_when_the_call_was_made_counts(fields, expected):
    action = next_action(after(**fields), Facts(WRITER, **PASSED))
    assert comparable(action) == comparable(expected)
