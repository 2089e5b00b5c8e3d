"""The ways a call can end badly, and what the model is told of each."""

from asyncio import CancelledError

from callsheet.calls import Outcome
from callsheet.errors import ToolError, describe
from callsheet.policy.doubt import is_transient
from callsheet.policy.scrub.scrubber import MASK
from callsheet.tools.problems import InvalidArguments

MAY_HAVE_TAKEN_EFFECT = (
    "It may have taken effect. Do not repeat it; check with another tool, or tell the user."
)
DO_NOT_RETRY = "This is final: do not try it again or by other means."


class Failure(Exception):
    """Ends a call without a value. `kind` is for statistics, `text` for the model."""

    def __init__(
        self, outcome: Outcome, kind: str, text: str, cause: BaseException | None = None
    ) -> None:
        super().__init__(text)
        self.outcome: Outcome = outcome
        self.kind = kind
        self.text = text
        self.cause = cause


class Parked(BaseException):
    """A call inside a script or a sub-agent has to wait, so the outer call stays open too."""


class TimedOut(TimeoutError):
    """A tool outlasted its own `timeout`."""


def not_started(why: str) -> Failure:
    return Failure("skipped", "not_started", f"This call was not started: {why}.")


def withdrawn(*, was_held: bool) -> Failure:
    return not_started("it was not approved" if was_held else "the run was interrupted")


def withdrawn_by_model() -> Failure:
    return Failure("skipped", "withdrawn", "You withdrew this call while it waited.")


def after_failed_write(label: str) -> Failure:
    return Failure(
        "skipped",
        "earlier_failure",
        f"This call was skipped because {label}, an earlier write to the same resource, did not "
        "succeed. Call it again if it still makes sense.",
    )


def interrupted(*, is_write: bool = False, is_composite: bool = False) -> Failure:
    """A script or a sub-agent is never in doubt itself: each call inside it has its own outcome."""
    if is_write:
        return Failure(
            "unknown", "interrupted", f"This call was interrupted. {MAY_HAVE_TAKEN_EFFECT}"
        )
    advice = "The rest of its work was not done." if is_composite else "It is safe to repeat."
    return Failure("error", "interrupted", f"This call was interrupted. {advice}")


def no_result(*, is_write: bool, is_late: bool) -> Failure:
    how = "did not come in time" if is_late else "has not come"
    text = f"This call was started, and its result {how}."
    if is_write:
        return Failure("unknown", "no_result", f"{text} {MAY_HAVE_TAKEN_EFFECT}")
    return Failure("error", "no_result", text)


def denied(reason: str | None) -> Failure:
    why = f": {reason}" if reason else "."
    return Failure("denied", "denied", f"This call was denied{why}\n{DO_NOT_RETRY}")


def expired() -> Failure:
    return Failure("denied", "expired", "This call did not run: its approval request expired.")


def unavailable(name: str) -> Failure:
    text = f"{name} is not available now. Use the tools you are offered."
    return Failure("denied", "unavailable", text)


def unauthorized() -> Failure:
    return Failure("denied", "unauthorized", f"This call is not authorized. {DO_NOT_RETRY}")


def holds_mask(source: str) -> Failure:
    return Failure(
        "error",
        "mask",
        f"This call did not run: its arguments hold {MASK}, which stands for a secret that was "
        f"hidden in a result of {source}. Sending it would overwrite or replace the real value. "
        "Leave that part out, as by changing only the other lines or fields. If that cannot be "
        f"done, tell the user that {source} has to be declared with reveal= for this task.",
    )


def only_once(how: str) -> Failure:
    text = f"This may be done only once, and it was already asked for {how}. {DO_NOT_RETRY}"
    return Failure("denied", "repeat", text)


def reserved_by(run_id: str | None) -> Failure:
    who = f"run {run_id}" if run_id else "another call"
    return Failure(
        "denied", "repeat", f"This is about to be done by {who}, so it was not done here."
    )


def still_open() -> Failure:
    text = "This call was made before and has no result yet, so it was not run again."
    return Failure("skipped", "repeat", f"{text} {MAY_HAVE_TAKEN_EFFECT}")


def blocked(error: Exception) -> Failure:
    """A hook or a check raised. Only a `ToolError` is shown to the model."""
    why = str(error) if isinstance(error, ToolError) else "a check on this call failed."
    return Failure("denied", "blocked", f"Not allowed: {why} {DO_NOT_RETRY}", error)


def from_exception(error: BaseException, *, may_have_run: bool) -> Failure:
    """The failure of a tool that raised `error`, with advice on what the model can do next."""
    if isinstance(error, ToolError):
        kind, text = "tool_error", str(error).strip() or "The tool failed."
        advice = _advice(error)
    elif isinstance(error, TimedOut):
        kind, text, advice = "timeout", str(error), "Try again, or ask for less."
    else:
        kind, text = "exception", f"The tool raised {describe(error)}"
        advice = (
            "This may be temporary: try again later."
            if is_transient(error)
            else "Change the arguments if they caused this; otherwise tell the user."
        )
    if may_have_run:
        return Failure("unknown", kind, f"{text}\n{MAY_HAVE_TAKEN_EFFECT}", error)
    return Failure("error", kind, f"{text}\n{advice}".rstrip(), error)


def invalid_arguments(error: ToolError) -> Failure:
    # Told only what is wrong, a small model passes that on to its user as the answer.
    advice = f"\n{_advice(error)}" if isinstance(error, InvalidArguments) else ""
    return Failure("error", "invalid_arguments", f"{error}{advice}", error)


def reason_for(error: BaseException) -> str:
    """Why a run that `error` ended is stopped."""
    return "cancelled" if isinstance(error, CancelledError | KeyboardInterrupt) else describe(error)


def _advice(error: ToolError) -> str:
    if error.retry_after is not None:
        return f"This is temporary: try again in {error.retry_after:g} s."
    if error.fixable is None:
        return ""
    return (
        "Correct the arguments and call again." if error.fixable else "Other arguments won't help."
    )
