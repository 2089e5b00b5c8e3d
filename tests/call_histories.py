"""Records about one call, and every history that the transition table lets them form."""

from dataclasses import replace

from callsheet.journal.calls import CallState
from callsheet.journal.records import (
    Binding,
    Decided,
    Deferred,
    Finished,
    Held,
    Joined,
    Repeating,
    Settled,
    Started,
    Withdrawn,
)
from callsheet.messages import CLEAN, ToolCall

DEADLINE = 100.0
PROPOSAL = ToolCall("c", "pay", {"amount": "1"})
BINDING = Binding("bank.pay", 1, {"amount": 1})

HELD = Held("c", BINDING, "it is large", expires=DEADLINE)
HELD_AS_REPEAT = replace(HELD, reason="it is a repeat", repeats="first", repeats_in="other")
APPROVED = Decided("c", 1, True)
DENIED = Decided("c", 1, False, reason="too much")
REPEATING = Repeating("c", "key")
JOINED, WITHDRAWN = Joined("c", "first"), Withdrawn("c")
READ, IDEMPOTENT, WRITE = (Started("c", BINDING, e) for e in ("read", "idempotent", "write"))
COMPOSITE = replace(WRITE, is_composite=True)
DEFERRED = Deferred("c", {"job": 7}, expires=DEADLINE)
OK, ERROR, UNKNOWN = (
    Finished("c", "bank.pay", o, f"It is {o}.") for o in ("ok", "error", "unknown")
)
SETTLED_OK, SETTLED_ERROR = Settled("c", OK), Settled("c", ERROR)

RECORDS = [
    *(HELD, HELD_AS_REPEAT),
    *(replace(decision, hold=hold) for decision in (APPROVED, DENIED) for hold in (1, 2)),
    *(REPEATING, WITHDRAWN, READ, IDEMPOTENT, WRITE, COMPOSITE, DEFERRED),
    *(OK, ERROR, UNKNOWN, SETTLED_OK, SETTLED_ERROR),
]


def after(*records, taint=CLEAN, **fields):
    """The state of a call with these records."""
    call = CallState(PROPOSAL, taint, **fields)
    for record in records:
        call.apply(record)
    return call


def histories(records=RECORDS):
    """The shortest history of each state that these records can reach, with up to two holds."""
    found, queue = set(), [()]
    for history in queue:
        call = after(*history)
        latest = (call.held, call.decided, call.repeating, call.started, call.deferred, call.result)
        state = (call.phase, call.holds, call.is_withdrawn, *map(id, latest))
        if state not in found and call.holds <= 2:
            found.add(state)
            yield history
            queue += [(*history, record) for record in records if call.allows(record)]
