"""The failure of a model request."""

from typing import Literal

from callsheet.errors import CallsheetError
from callsheet.journal.run import Run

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
