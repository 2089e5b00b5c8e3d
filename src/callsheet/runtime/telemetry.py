"""Logs and traces. OpenTelemetry is touched only if the application has loaded its SDK."""

import logging
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

from callsheet.journal.records import Finished
from callsheet.messages import Reply
from callsheet.runtime.calls.job import Job
from callsheet.runtime.session import Session

_SDK = "opentelemetry.sdk.resources"  # which its traces and its metrics both import
_OFF = nullcontext()
_NO_REQUEST_SPAN = nullcontext(lambda _: None)

log = logging.getLogger("callsheet.calls")


def run_span(session: Session) -> AbstractContextManager[None]:
    if _SDK not in sys.modules:
        return _OFF
    from callsheet.runtime import spans

    return spans.run(session)


def request_span(session: Session, model: str) -> AbstractContextManager[Callable[[Reply], None]]:
    """Gives a function to call with the reply."""
    if _SDK not in sys.modules:
        return _NO_REQUEST_SPAN
    from callsheet.runtime import spans

    return spans.request(session, model)


def call_span(job: Job) -> AbstractContextManager[None]:
    if _SDK not in sys.modules:
        return _OFF
    from callsheet.runtime import spans

    return spans.call(job)


def log_call(run_id: str, end: Finished) -> None:
    """The name and the id are the model's, so they are escaped. Content is never logged."""
    if log.isEnabledFor(logging.INFO):
        call_id, tool = _escaped(end.call_id), _escaped(end.tool)
        fields = {
            "run_id": _escaped(run_id),
            "call_id": call_id,
            "tool": tool,
            "outcome": end.outcome,
            "failure": end.failure,
            "duration": end.duration,
            "result_chars": len(end.text),
        }
        log.info("Call %s of %s: %s", call_id, tool, end.outcome, extra=fields)


def _escaped(text: str) -> str:
    return text if text.isprintable() else repr(text)[1:-1]
