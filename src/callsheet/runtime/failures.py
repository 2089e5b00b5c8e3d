"""The ways a call can end badly, and what the model is told of each."""

import re
from asyncio import CancelledError
from collections.abc import Iterator
from contextlib import suppress

from callsheet.calls import Outcome
from callsheet.errors import ToolError

MAY_HAVE_TAKEN_EFFECT = (
    "It may have taken effect. Do not repeat it; check with another tool, or tell the user."
)
DO_NOT_RETRY = "This is final: do not try it again or by other means."

# Matched against class names, so that no HTTP or database client has to be imported.
_BROKEN_EXCHANGE = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connection(Error|Closed|Lost)|Disconnected|NetworkError"
    "|TransportError|ProtocolError|IncompleteRead|ChunkedEncoding|ClientPayload|SSLEOF"
)
_NO_ANSWER_STATUSES = (502, 504)
_BUSY_STATUSES = (408, 429, 503)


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


def unwrapped(error: BaseException) -> BaseException:
    """The one exception in a group, as a task group raises when one of its tasks fails."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def reason_for(error: BaseException) -> str:
    """Why a run that `error` ended is stopped."""
    return "cancelled" if isinstance(error, CancelledError | KeyboardInterrupt) else describe(error)


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if isinstance(error, ToolError):
        return error.retry_after is not None
    return any(_is_broken(cause) or _status(cause) in _BUSY_STATUSES for cause in _causes(error))


def leaves_doubt(error: BaseException) -> bool:
    """Whether a request may have been carried out although no answer came back."""
    if isinstance(error, ToolError) and error.unknown is not None:
        return error.unknown
    causes = list(_causes(error))
    if any(isinstance(cause, ToolError) and cause.unknown for cause in causes):
        return True
    # In a group, a refusal may have cut short a sibling's request.
    if not any(isinstance(cause, BaseExceptionGroup) for cause in causes):
        causes = list(_without_refusals(causes))
    return any(map(_is_broken, causes))


def _without_refusals(chain: list[BaseException]) -> Iterator[BaseException]:
    """Leaves out each refused connection and its wrappers, but not a fallback's own failure."""
    refusal = None
    for error in reversed(chain):
        wraps_it = refusal is not None and any(e is refusal for e in (error.__cause__, *error.args))
        if wraps_it or isinstance(error, ConnectionRefusedError):
            refusal = error
        else:
            yield error


def _advice(error: ToolError) -> str:
    if error.retry_after is not None:
        return f"This is temporary: try again in {error.retry_after:g} s."
    if error.fixable is None:
        return ""
    return (
        "Correct the arguments and call again." if error.fixable else "Other arguments won't help."
    )


def _is_broken(error: BaseException) -> bool:
    names = " ".join(kind.__name__ for kind in type(error).__mro__)
    return bool(_BROKEN_EXCHANGE.search(names)) or _status(error) in _NO_ANSWER_STATUSES


def _status(error: BaseException) -> object:
    with suppress(Exception):  # some clients' properties raise when there was no response
        for holder in (error, getattr(error, "response", None)):
            if status := getattr(holder, "status_code", None) or getattr(holder, "status", None):
                return status
    return None


def _causes(error: BaseException) -> Iterator[BaseException]:
    """An exception and all that led to it, outermost first."""
    queue, seen = [error], {id(error)}
    for current in queue:
        yield current
        members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
        for cause in (current.__cause__ or current.__context__, *members):
            if cause is not None and id(cause) not in seen:
                seen.add(id(cause))
                queue.append(cause)
