"""What a tool's exception says about whether its effect happened."""

import re
from collections.abc import Iterator
from contextlib import suppress

from callsheet.errors import ToolError

# Matched against class names, so that no HTTP or database client has to be imported.
_BROKEN_EXCHANGE = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connection(Error|Closed|Lost)|Disconnected|NetworkError"
    "|TransportError|ProtocolError|IncompleteRead|ChunkedEncoding|ClientPayload|SSLEOF"
)
_NO_ANSWER_STATUSES = (502, 504)
_BUSY_STATUSES = (408, 429, 503)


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


def says_no(error: BaseException) -> bool:
    """Whether an exception from a tool's `reconcile` is a verdict that the call had no effect."""
    if not isinstance(error, ToolError) or error.retry_after is not None:
        return False
    if error.unknown is not None:
        return not error.unknown
    failed = (_is_broken(cause) or _status(cause) not in (None, 404) for cause in _causes(error))
    return not (leaves_doubt(error) or any(failed))


def _without_refusals(chain: list[BaseException]) -> Iterator[BaseException]:
    """Leaves out each refused connection and its wrappers, but not a fallback's own failure."""
    refusal = None
    for error in reversed(chain):
        wraps_it = refusal is not None and any(e is refusal for e in (error.__cause__, *error.args))
        if wraps_it or isinstance(error, ConnectionRefusedError):
            refusal = error
        else:
            yield error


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
