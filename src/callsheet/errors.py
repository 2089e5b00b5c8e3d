"""The exceptions that callsheet raises, and helpers that describe any exception."""

from math import inf
from typing import Any


class CallsheetError(Exception):
    """The base of all our exceptions. They can be pickled, as process pools and Celery need."""

    def __reduce__(self) -> tuple[Any, ...]:
        # The default would pass the finished message to `__init__`, which may take something else.
        return _restored, (type(self), self.args), vars(self)


def _restored(kind: type[CallsheetError], args: tuple[Any, ...]) -> CallsheetError:
    return kind.__new__(kind, *args)


class UsageError(CallsheetError):
    """A mistake in the calling program. The message gives the remedy."""


class RunBusy(CallsheetError):
    """Another caller is advancing this run."""


class RunNotDone(CallsheetError):
    """`Run.output` was read from a run that has none yet."""


class StoreError(CallsheetError):
    """The store cannot be read or written.

    Attributes:
        run_id: The run that was being advanced or decided on, if any. Load it to see what was
            recorded, and resume it once the store works again.
    """

    run_id: str | None = None

    def __str__(self) -> str:
        message = super().__str__()
        if self.run_id is None or repr(self.run_id) in message:
            return message
        return f"Run {self.run_id!r}: {message}"


class ToolError(CallsheetError):
    """A tool's failure, worded for the model.

    Args:
        message: What was wrong and what to do next.
        retry_after: Marks the failure as transient: the seconds until another try may succeed.
        fixable: Whether other arguments can help. The model is told so, if this is given.
        unknown: Whether the effect may have happened. Unless this is given, that is assumed when
            the error is raised while handling one from a network, database or subprocess client
            that does not prove a refusal.
    """

    def __init__(
        self,
        message: str,
        *,
        retry_after: float | None = None,
        fixable: bool | None = None,
        unknown: bool | None = None,
    ) -> None:
        super().__init__(message)
        self.retry_after = retry_after
        self.fixable = fixable
        self.unknown = unknown


class Pending(CallsheetError):
    """Raise this from a tool whose result will come later: from a webhook, a browser or a person.

    The run ends as `"waiting"` and holds no process. Give the result to `Agent.settle`, then resume
    the run. The tool is never invoked again for this call.

    Args:
        data: Any JSON that helps to get the result, such as a job's id. It is stored, and shown as
            `Call.data`. The model does not see it.
        timeout: The seconds to wait. After that a write is unknown, and a read has failed.
    """

    def __init__(self, data: Any = None, timeout: float | None = None) -> None:
        if timeout is not None and not (isinstance(timeout, int | float) and 0 <= timeout < inf):
            # The tool has started its work by now, so this mistake must not count as "not done".
            raise UsageError(
                f"Pending's timeout is {timeout!r}. Give seconds, or leave it out."
            ) from Pending(data)
        super().__init__(data, timeout)
        self.data = data
        self.timeout = timeout


def unwrapped(error: BaseException) -> BaseException:
    """The one exception in a group, as a task group raises when one of its tasks fails."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def describe(error: BaseException) -> str:
    """An exception's type and message. It works even if the exception's `__str__` fails."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(describe, error.exceptions))
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
