"""What kind of failure a provider reported, and whether and when to try again."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any

from callsheet.errors import ProviderError, ProviderErrorKind
from callsheet.text import JsonObject

REMEDIES: dict[ProviderErrorKind, str] = {
    "connection": "Check base_url, the network and that the server is running.",
    "rate_limit": "Try again later, or make fewer requests at once.",
    "server": "Try again later.",
    "auth": "Check api_key, or the provider's environment variable.",
    "quota": "Check the account's plan and credit.",
    "context_length": "Shorten the conversation, or use a model with a larger context.",
    "bad_call": "Try again, or simplify the tools' schemas.",
    "bad_request": "Check the model's name, its settings and base_url.",
    "bad_reply": "Check that base_url is the API of a server that speaks this protocol.",
}

_TRANSIENT = {"connection", "rate_limit", "server"}

_KIND_BY_STATUS: dict[int, ProviderErrorKind] = {
    401: "auth",
    402: "quota",
    403: "auth",
    408: "connection",
    409: "server",
    413: "context_length",
    429: "rate_limit",
}

# Wording that says more than the status does. It is sought in the error's type, code and message.
_KIND_BY_WORDING: dict[ProviderErrorKind, str] = {
    "quota": r"insufficient_quota|billing_error|credit balance",
    "bad_call": r"tool_use_failed",
    "context_length": (
        r"context[_ ](length|size|window)|prompt (is )?too long|too_many_prompt_tokens"
    ),
    "bad_request": r"requires --jinja|input is not supported|Cannot use both",
}

# An error inside a 200 may have only a type to go by.
_STATUS_BY_TYPE = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
}


def failure_in_status(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """The failure that a response other than 2xx reports."""
    text = body.decode(errors="replace")
    try:
        details = _details(json.loads(text))
    except (ValueError, RecursionError):
        details = {"message": text}
    if 300 <= status < 400:
        details = {"message": "The server answered with a redirect, which is never followed"}
    kind = _kind(status, details)
    advice = headers.get("x-should-retry")
    return ProviderError(
        f"HTTP {status}: {_message(details)}",
        kind=kind,
        status=status,
        retryable=advice == "true" or (advice != "false" and kind in _TRANSIENT),
        retry_after=_retry_after(headers),
    )


def failure_in_reply(event: JsonObject) -> ProviderError:
    """The failure that a 200 reports in its body or in an event of its stream."""
    details = _details(event)
    code = str(details.get("status_code") or details.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    kind = _kind(status or _STATUS_BY_TYPE.get(str(details.get("type")), 500), details)
    return ProviderError(_message(details), kind=kind, status=status, retryable=kind in _TRANSIENT)


def _details(body: Any) -> JsonObject:
    error = (body.get("error") or body) if isinstance(body, dict) else body
    return error if isinstance(error, dict) else {"message": error}


def _message(details: JsonObject) -> str:
    return str(details.get("message", details.get("detail", details)) or "No reason was given")


def _kind(status: int, details: JsonObject) -> ProviderErrorKind:
    wording = f"{details.get('type')} {details.get('code')} {_message(details)}"
    for kind, pattern in _KIND_BY_WORDING.items():
        if re.search(pattern, wording):
            return kind
    return _KIND_BY_STATUS.get(status, "server" if status >= 500 else "bad_request")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    from email.utils import parsedate_to_datetime

    for header, to_seconds in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
    ):
        try:
            seconds: float = to_seconds(headers[header])
        except (KeyError, ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None
