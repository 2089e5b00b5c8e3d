"""Every exception that callsheet raises."""

from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from callsheet.runtime.run import Run

ProviderErrorKind = Literal[
    "connection",  # unreachable, dropped or stalled
    "rate_limit",
    "server",
    "auth",
    "quota",
    "context_length",
    "bad_call",  # the provider refused a call that its own model wrote
    "bad_request",
    "bad_reply",  # not this protocol, or past a size limit
]


class CallsheetError(Exception):
    """The base of all our exceptions."""


class UsageError(CallsheetError):
    """A mistake in the calling program. The message gives the remedy."""


class RunBusy(CallsheetError):
    """Another caller is advancing this run."""


class RunNotDone(CallsheetError):
    """`Run.output` was read from a run that has none yet."""


class StoreError(CallsheetError):
    """The store cannot be read or written."""


class ProviderError(CallsheetError):
    """A model request failed for good. `run`, when an agent made the request, can be resumed."""

    def __init__(
        self,
        message: str,
        *,
        kind: ProviderErrorKind = "server",
        status: int | None = None,
        retryable: bool = False,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.status = status
        self.retryable = retryable
        self.retry_after = retry_after
        self.run: Run | None = None


class ToolError(CallsheetError):
    """A tool's failure, worded for the model.

    Args:
        message: What was wrong and what to do next.
        retry_after: Marks the failure as transient: the seconds until another try may succeed.
        fixable: Whether other arguments can help. The model is told so, if this is given.
        unknown: The effect may have happened. Unless this is given, that is assumed when the error
            is raised while handling a timeout or a lost connection.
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
