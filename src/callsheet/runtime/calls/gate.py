"""The gate: the one place that decides what happens to a call next.

`next_action` is pure. It looks at what the journal has of a call and at the facts gathered so far,
and names one action. The pipeline carries that out and asks again. A tool is invoked only on `Run`,
so the guarantees can be checked by reading the ways to that answer:

**Only when allowed.** `Run` needs valid arguments and a passed authorization. If the tool, the
taint or an earlier unknown outcome calls for approval, it needs a person's approval of exactly
these arguments, in time. Taint calls for none if all that the tool's `origin` lists is known. A
fact that has not been checked counts against the call.

**Never twice.** A write that has started never gets `Run` again, unless it is idempotent. Nor does
a call that has ended, or that waits for its result. A `once` call gets it only if no earlier call
with its key has had its effect or still can, and if one may have, only with a person's approval.

**In order.** `Run` needs every conflicting call ahead to have ended.
"""

from dataclasses import dataclass
from enum import StrEnum
from typing import Final, Literal, TypeAlias

from callsheet.journal.calls import CallState, Phase
from callsheet.journal.records import Finished
from callsheet.policy.approval import explained, taint_reason
from callsheet.policy.origin import Provenance
from callsheet.runtime.calls import failures
from callsheet.runtime.calls.failures import Failure
from callsheet.runtime.config import composite_of
from callsheet.tools.tool import Tool

# Why open calls are being ended. A follow-up prompt lets those go on that a person has approved.
Withdrawal: TypeAlias = Literal["follow_up", "stop"]


@dataclass(frozen=True, slots=True)
class Earlier:
    """What became of the earlier call that a call repeats.

    Attributes:
        status: `"none"` if nothing stands in the call's way. `"done"` if the earlier call had its
            effect, `"unknown"` if it may have, and `"open"` if it still can. `"reserved"` if it has
            the `once` key and has not started. `"deleted"` if it used the key up and is gone.
            `"waiting"` if the model made this call while it knew the earlier one as waiting.
        run_id: Its run, if that is another.
        is_identical: Whether it had the same arguments, and not just the same `once` key.
    """

    status: Literal["none", "done", "unknown", "open", "reserved", "deleted", "waiting"]
    call_id: str | None = None
    run_id: str | None = None
    is_identical: bool = True
    result: Finished | None = None


@dataclass(slots=True)
class Facts:
    """What is known of a call besides its journal.

    The fields from `is_valid` on are set by checks. `None` means not checked yet, and a `Failure`
    is the check's refusal.

    Attributes:
        tool: The tool as it is declared now, if there is one.
        news: `CallState.news` when these facts began to be gathered.
        lacks_deps: The call may read deps that its run had before, and this caller left out.
        is_stopping: Someone has asked the run to stop.
        is_as_shown: The arguments are exactly those that were held, edited or started.
        rejected_edit: Why a reviewer's edit is not valid. The arguments are then the unedited ones.
        is_next: No conflicting call ahead of it is open. If `False`, one of them is waiting.
        provenance: Where the arguments came from. It is needed only under taint.
        wants_approval: The answer of the tool's own `approval` option, which may be a reason.
        has_slot: The limits on concurrency and rate let it start.
        has_key: It has claimed its `once` key, if it needs one.
    """

    tool: Tool | None
    news: int = 0
    now: float = 0.0
    withdrawal: Withdrawal | None = None
    lacks_deps: bool = False
    is_stopping: bool = False

    is_valid: Literal[True] | Failure | None = None
    is_as_shown: bool = False
    rejected_edit: str | None = None
    is_next: bool | Failure | None = None
    is_authorized: Literal[True] | Failure | None = None
    earlier: Earlier | Failure | None = None
    provenance: Provenance | None = None
    wants_approval: bool | str | Failure | None = None
    has_slot: bool = False
    has_key: bool = False


class Check(StrEnum):
    """Gather one more fact. They are asked for in this order."""

    ARGUMENTS = "is_valid"
    # Before authorization, so that a check sees what the calls ahead have done.
    ORDER = "is_next"
    AUTHORIZATION = "is_authorized"
    # After authorization, as a replayed result is still a result. Before approval, so that no
    # reviewer is asked about a call that would not run.
    REPEAT = "earlier"
    ORIGIN = "provenance"
    APPROVAL = "wants_approval"
    SLOT = "has_slot"
    KEY = "has_key"


@dataclass(frozen=True, slots=True)
class Run:
    """Record the start, and invoke the tool."""


@dataclass(frozen=True, slots=True)
class Wait:
    """Leave the call as it is, until there is news of it or of a call ahead."""


@dataclass(frozen=True, slots=True)
class Hold:
    """Ask for a person's approval. `repeats` is the identical call whose outcome is unknown."""

    reason: str
    repeats: Earlier | None = None


@dataclass(frozen=True, slots=True)
class Join:
    """Have the call share the outcome of an identical one that waits."""

    call_id: str


@dataclass(frozen=True, slots=True)
class Replay:
    """End the call with a result that exists already: an earlier call's, or one from outside."""

    result: Finished


@dataclass(frozen=True, slots=True)
class Refuse:
    """End the call with this failure."""

    failure: Failure


@dataclass(frozen=True, slots=True)
class Reconcile:
    """Ask the tool whether the write took effect. If it cannot say, end with this failure."""

    failure: Failure


@dataclass(frozen=True, slots=True)
class Withdraw:
    """Pass a follow-up's withdrawal on to the calls inside a script or sub-agent, then end it."""


Action: TypeAlias = Check | Run | Wait | Hold | Join | Replay | Refuse | Reconcile | Withdraw

NO_EARLIER: Final = Earlier("none")


def next_action(call: CallState, facts: Facts) -> Action:
    """What to do with the call now."""
    # Facts from before a decision may be about other arguments. The call is taken up afresh.
    if call.has_ended or facts.news != call.news:
        return Wait()
    if result := call.result:
        return Replay(result)
    if call.decided and not call.decided.approved:
        return Refuse(failures.denied(call.decided.reason))
    if call.is_withdrawn:
        return Refuse(failures.withdrawn_by_model())
    if call.joins and (shared := call.joins.answered):
        return Refuse(failures.still_open()) if shared.outcome == "unknown" else Replay(shared)
    deadline = call.deadline
    is_late = deadline is not None and facts.now > deadline
    if call.phase is Phase.AWAITING_RESULT:
        return _while_awaiting_result(call, facts, is_late=is_late)
    if call.phase is Phase.RUNNING:
        return _after_interruption(call, facts)
    if call.refusal:
        return Refuse(failures.not_started(call.refusal))
    if facts.withdrawal == "stop" or (facts.withdrawal and call.phase is not Phase.APPROVED):
        return Refuse(failures.withdrawn(was_held=call.phase is Phase.AWAITING_APPROVAL))
    if is_late:
        return Refuse(failures.expired())
    return Wait() if call.joins else _through_checks(call, facts)


def _while_awaiting_result(call: CallState, facts: Facts, *, is_late: bool) -> Action:
    """Its tool is never invoked again. The wait can only end."""
    if not (is_late or facts.withdrawal):
        return Wait()
    failure = failures.no_result(is_write=call.is_write, is_late=is_late)
    # Work that is still under way elsewhere would truthfully be reported as not done.
    may_ask = call.is_write and is_late and facts.withdrawal != "stop"
    return Reconcile(failure) if may_ask else Refuse(failure)


def _after_interruption(call: CallState, facts: Facts) -> Action:
    """The call was started, and nothing is running it now."""
    failure = failures.interrupted(is_write=call.is_write, is_composite=call.is_composite)
    if facts.withdrawal == "stop":
        return Refuse(failure)
    give_up = Reconcile(failure) if call.is_write else Refuse(failure)
    if not _is_safe_to_rerun(call, facts.tool) or (facts.withdrawal and not call.is_composite):
        return give_up
    action = _through_checks(call, facts)
    if isinstance(action, Run) and facts.withdrawal:
        return Withdraw()
    # Whatever stops a write now, it may have taken effect the first time.
    if isinstance(action, Hold) or (isinstance(action, Refuse) and call.is_write):
        return give_up
    return action


def _is_safe_to_rerun(call: CallState, tool: Tool | None) -> bool:
    """Both the tool as it was then and the tool as it is now have to say so."""
    if tool is None or not call.may_run_again:
        return False
    return composite_of(tool) is not None if call.is_composite else tool.options.effect != "write"


def _through_checks(call: CallState, facts: Facts) -> Action:
    """The only way to `Run`."""
    if facts.lacks_deps or facts.is_stopping:
        return Wait()

    if facts.is_valid is None:
        return Check.ARGUMENTS
    if isinstance(facts.is_valid, Failure):
        return Refuse(facts.is_valid)

    if facts.is_next is None:
        return Check.ORDER
    if isinstance(facts.is_next, Failure):
        return Refuse(facts.is_next)

    if facts.is_authorized is None:
        return Check.AUTHORIZATION
    if isinstance(facts.is_authorized, Failure):
        # What the waiting call ahead does may change the answer.
        return Refuse(facts.is_authorized) if facts.is_next else Wait()

    if facts.earlier is None:
        return Check.REPEAT
    if isinstance(facts.earlier, Failure):
        return Refuse(facts.earlier)
    if action := _as_repeat(facts.earlier, facts) or _for_approval(call, facts.earlier, facts):
        return action

    # Only now, so that a reviewer is asked about all of a reply's calls at once.
    if not facts.is_next:
        return Wait()
    if not facts.has_slot:
        return Check.SLOT
    return Run() if facts.has_key else Check.KEY


def _as_repeat(earlier: Earlier, facts: Facts) -> Action | None:
    """What stops a call because of an identical one, or one with the same `once` key."""
    if earlier.status == "none":
        return None
    if earlier.status == "waiting" and earlier.call_id:
        return Join(earlier.call_id)
    if earlier.status == "deleted":
        return Refuse(failures.only_once("in a run that has since been deleted"))
    if earlier.status in ("open", "reserved") and not facts.is_next:
        return Wait()
    if earlier.status == "reserved":
        return Refuse(failures.reserved_by(earlier.run_id))
    if not earlier.is_identical:
        return Refuse(failures.only_once("with other arguments"))
    if earlier.status == "unknown":
        return None  # a person may allow it
    return Replay(earlier.result) if earlier.result else Refuse(failures.still_open())


def _for_approval(call: CallState, earlier: Earlier, facts: Facts) -> Action | None:
    """What keeps the call from running for want of approval, if anything does."""
    held = call.held
    if call.started:
        # It was let through before, which holds for as long as the arguments are the same.
        return Hold("its arguments have changed") if held and not facts.is_as_shown else None

    repeats = earlier if earlier.status == "unknown" else None
    if held and facts.is_as_shown:
        warned_of = (held.repeats, held.repeats_in)
        if not repeats or warned_of == (repeats.call_id, repeats.run_id):
            return None if call.phase is Phase.APPROVED else Wait()

    if facts.rejected_edit:
        return Hold(f"the edit was not valid. {facts.rejected_edit}", repeats)
    if repeats:
        where = f" of run {repeats.run_id}" if repeats.run_id else ""
        return Hold(
            f"it repeats call {repeats.call_id}{where}, which may have taken effect", repeats
        )
    if facts.tool and (reason := taint_reason(facts.tool, call.taint)):
        if facts.provenance is None:
            return Check.ORIGIN
        if not facts.provenance.is_known:
            if facts.wants_approval is None:
                return Check.APPROVAL
            reason = explained(reason, facts.tool, call.taint, facts.provenance)
            # One approval answers for both, so the reviewer has to hear the tool's own reason too.
            own = facts.wants_approval
            return Hold(f"{own.rstrip('.')}, and {reason}" if isinstance(own, str) else reason)
    if held:
        is_approved = call.phase is Phase.APPROVED
        return Hold(
            "its arguments have changed since they were approved" if is_approved else held.reason
        )

    if facts.wants_approval is None:
        return Check.APPROVAL
    if isinstance(facts.wants_approval, Failure):
        return Refuse(facts.wants_approval)
    if facts.wants_approval is False:
        return None
    return Hold(
        "the tool requires approval" if facts.wants_approval is True else facts.wants_approval
    )
