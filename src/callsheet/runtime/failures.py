"""The ways a call can end badly, and what the model is told of each."""

from asyncio import CancelledError

from callsheet.calls import Outcome
from callsheet.errors import ToolError, describe
from callsheet.policy.doubt import is_transient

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
    """A tool's inner call waits for approval, so its own call stays open too."""


class TimedOut(TimeoutError):
    """A tool outlasted its own `timeout`."""


def not_started(why: str) -> Failure:
    return Failure("skipped", "not_started", f"This call was not started: {why}.")


def interrupted(*, is_read: bool) -> Failure:
    if is_read:
        return Failure("error", "interrupted", "This call was interrupted. It is safe to repeat.")
    return Failure("unknown", "interrupted", f"This call was interrupted. {MAY_HAVE_TAKEN_EFFECT}")


def blocked(error: Exception) -> Failure:
    """A hook or a check raised. Only a `ToolError` is meant for the model's eyes."""
    why = str(error) if isinstance(error, ToolError) else "a check on this call failed."
    return Failure("denied", "blocked", f"Not allowed: {why} {DO_NOT_RETRY}", error)


def from_exception(error: BaseException, *, may_have_run: bool) -> Failure:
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
