"""`ProviderError`, and the rules that classify a provider's failures and time the retries."""

import json
import math
import re
import time
from collections.abc import Mapping
from typing import Any, Literal

from callsheet.errors import CallsheetError
from callsheet.journal.run import Run
from callsheet.text import JsonObject

ProviderErrorKind = Literal[
    "connection",  # unreachable, dropped or stalled
    "rate_limit",
    "server",
    "auth",
    "quota",
    "context_length",
    "bad_call",  # the provider rejected a call that its own model wrote
    "bad_request",
    "bad_reply",  # not this protocol, or past a size limit
]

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

# Wording that is more specific than the status. It is searched for in the error's type, code,
# message and details, and the first kind that matches wins.
_KIND_BY_WORDING: dict[ProviderErrorKind, str] = {
    "bad_call": (
        r"tool_use_failed|output_parse_failed|error parsing tool call|Failed to parse input at pos"
    ),
    "auth": r"API_KEY_INVALID|API key (not valid|expired)|invalid_api_key|organization_on_hold",
    "quota": (
        r"insufficient_quota|credit balance|billing_(error|required|unavailable|hard_limit)"
        r"|spend_limit_reached|reached your specified.* usage limits|Key limit exceeded"
        r"|'quotaId': '\w*PerDay|Quota exceeded for metric: \S+ limit: 0\b"
    ),
    "context_length": (
        r"context[_ ](length|size|window|limit)|prompt (is )?too long|too_many_prompt_tokens"
        r"|input token count.* exceeds|Request too large"
    ),
    "bad_request": (
        r"requires --jinja|input is not supported|Cannot use both|cannot make GET request"
        r"|Jinja Exception|JSON schema conversion failed|does not support tools"
    ),
}

# Looser wordings of an overflow. Limits on tokens per minute are worded alike, so these are tried
# last, and not on anything that looks like a rate limit.
_OVERFLOW = re.compile(
    r"context[_ -]?(length|size|window|limit|overflow)|maximum context"
    r"|(prompt|input|conversation|context|messages?|request)( length)? (is |was |are )?"
    r"too (long|large)|out of context|\bn_ctx\b|exceeds the ctx|string_above_max_length"
    r"|(prompt|input|sequence|request) (size |length )?(\(?\d+\)? )?(is )?"
    r"(exceeds|longer than|greater than) (the )?(max|limit|model)"
    r"|(prompt|input) (is|has|contains) [\d,]+ tokens"
    r"|prompt_too_long|input_too_long|too many (total text bytes|(input |prompt )?tokens)"
    r"|max(imum)?[_ ](allowed )?(prompt|input|model|sequence|seq)[_ ](len|tokens)"
    r"|(prompt|input|message|total)[_ ](tokens?|length)\b.{0,80}(exceed|too (long|large))"
    r"|exceed\w* .{0,20}(?<!output )(?<!completion )token limit"
    r"|token limit (was |is )?(exceeded|reached)|tokens_limit_reached"
    r"|exceed\w* (the )?max(imum)? (allowed )?(message |number of )?tokens"
    r"|(token count|number of tokens|conversation|history)\b.{0,40}"
    r"(exceeds? .{0,20}(limit|max)|only supports up to)"
    r"|max_tokens must be at least 1, got -|(messages|input)\[\d+\]\S* string too long"
    r"|reduce the length of|range of input length|inputs`? (tokens \+|must have less than)"
    r"|上下文.{0,12}(超|过长)|超.{0,12}(上下文|最大长度)|(输入|prompt) ?(超长|过长)",
    re.IGNORECASE,
)
_RATE_LIMIT = re.compile(
    r"rate.?limit|throttl|per (min|sec|hour|day)|please wait|daily|monthly|quota", re.IGNORECASE
)

# How providers say that a filter refused the request's content. Some do so with a 403.
_FILTERED = re.compile(
    r"content[_ ](filter|management policy|policy)|flagged|Content Exists Risk"
    r"|data_?inspection_?failed|(inappropriate|sensitive) content|considered high risk|敏感内容",
    re.IGNORECASE,
)

# Where gateways put the error of the provider behind them, under a message that says nothing.
_CAUSE_FIELDS = ("raw", "innererror", "inner_error", "cause", "original_error", "errors", "detail")
_MAX_CAUSES = 4

# An error inside a 200 may have only a type or a code to go by.
_STATUS_BY_LABEL = {
    r"authentication_error": 401,
    r"permission_error": 403,
    r"not_found": 404,
    r"request_too_large": 413,
    r"rate_limit|too_many_requests": 429,
    r"invalid_|unsupported_|image_|_policy|_violation": 400,
}

_ABOUT_SCHEMAS = re.compile(r"schema|strict\b|grammar|\btools[.\[]\d", re.IGNORECASE)


class ProviderError(CallsheetError):
    """A model request failed, and any retries did too.

    Attributes:
        kind: The cause: `"connection"`, `"rate_limit"`, `"server"`, `"auth"`, `"quota"`,
            `"context_length"`, `"bad_call"`, `"bad_request"` or `"bad_reply"`.
        status: The HTTP status, if there was one.
        retryable: Whether the same request might succeed later.
        retry_after: The seconds that the provider asked us to wait, if it said.
        run: The run that made the request, which can be resumed. `None` outside an agent, and
            once the error has been pickled, since a run holds its store.
        run_id: That run's id, which does survive pickling.
    """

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
        self._run_id: str | None = None

    @property
    def run_id(self) -> str | None:
        """The id of the run that made the request, if any."""
        return self.run.id if self.run else self._run_id

    def __reduce__(self) -> tuple[Any, ...]:
        restore, arguments, state = super().__reduce__()
        return restore, arguments, state | {"run": None, "_run_id": self.run_id}


def failure_in_status(status: int, headers: Mapping[str, str], body: bytes) -> ProviderError:
    """The error for a response whose status is not 2xx."""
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
        retry_after=_retry_after(headers, details),
    )


def failure_in_reply(event: JsonObject) -> ProviderError:
    """The error for a 200 response that reports a failure in its body or its stream."""
    details = _details(event)
    code = str(details.get("status_code") or details.get("code"))
    status = int(code) if re.fullmatch(r"[45]\d\d", code) else None
    kind = _kind(status or _implied_status(details), details)
    return ProviderError(
        _message(details),
        kind=kind,
        status=status,
        retryable=kind in _TRANSIENT,
        retry_after=_retry_after({}, details),
    )


def blames_schemas(failure: ProviderError) -> bool:
    """Whether the request was refused for its tools' schemas, and might pass if not strict."""
    return failure.kind == "bad_request" and bool(_ABOUT_SCHEMAS.search(str(failure)))


def blames_content(failure: ProviderError) -> bool:
    """Whether a content filter refused something in the request."""
    return failure.kind == "bad_request" and bool(_FILTERED.search(str(failure)))


def _details(body: Any, depth: int = 0) -> JsonObject:
    """The error's fields. Its `message` ends with that of any error that it wraps."""
    details = _unwrapped(body)
    metadata = details.get("metadata")
    fields = details | metadata if isinstance(metadata, dict) else details
    hidden = next(filter(None, map(fields.get, _CAUSE_FIELDS)), None)
    if hidden is None or depth == _MAX_CAUSES:
        return details
    cause = _details(hidden, depth + 1)
    outer, inner = str(details.get("message") or ""), _message(cause)
    if provider := fields.get("provider_name"):
        outer += f" ({provider})"
    return details | {
        "message": outer if inner in outer else f"{outer}: {inner}" if outer else inner,
        "type": f"{details.get('type')} {cause.get('type')} {cause.get('code')}",
        "details": details.get("details") or cause.get("details"),
    }


def _unwrapped(body: Any) -> JsonObject:
    """The object that holds the error's message, however it is nested or encoded."""
    for _ in range(2 * _MAX_CAUSES):
        match body:
            case {"error": str(label), "message": str(message)} if label not in message:
                body = {**body, "error": None, "message": f"{label}: {message}"}
            case {"error": str(), "message": str()}:
                break
            case {"response": {"error": error}} | {"error": error} if error:
                body = error
            case [dict(first)]:
                body = first
            case {"Message": message} if "message" not in body:
                body = {**body, "message": message}
            case str() if body.lstrip().startswith(("{", "[")):
                try:
                    body = json.loads(body)
                except (ValueError, RecursionError):
                    break
            case _:
                break
    return body if isinstance(body, dict) else {"message": body}


def _implied_status(details: JsonObject) -> int:
    label = f"{details.get('type')} {details.get('code')}"
    return next(
        (status for known, status in _STATUS_BY_LABEL.items() if re.search(known, label)), 500
    )


def _message(details: JsonObject) -> str:
    return str(details.get("message", details.get("detail", details)) or "No reason was given")


def _kind(status: int, details: JsonObject) -> ProviderErrorKind:
    wording = f"{details.get('type')} {details.get('code')} {_message(details)}"
    wording += f" {details.get('details')}"
    for kind, pattern in _KIND_BY_WORDING.items():
        if re.search(pattern, wording):
            return kind
    if (
        status not in (401, 402, 429)
        and _OVERFLOW.search(wording)
        and not _RATE_LIMIT.search(wording)
    ):
        return "context_length"
    if status == 403 and _FILTERED.search(wording):
        return "bad_request"
    return _KIND_BY_STATUS.get(status, "server" if status >= 500 else "bad_request")


def _retry_after(headers: Mapping[str, str], details: JsonObject) -> float | None:
    from email.utils import parsedate_to_datetime

    given = {name.lower(): value for name, value in headers.items()} | _retry_info(details)
    for name, to_seconds in (
        ("retry-after-ms", lambda value: float(value) / 1000),
        ("retry-after", float),
        ("retry-after", lambda value: parsedate_to_datetime(value).timestamp() - time.time()),
        ("retryDelay", lambda value: float(value.removesuffix("s"))),
    ):
        try:
            seconds: float = to_seconds(given[name])
        except (KeyError, ValueError, OverflowError):
            continue
        if math.isfinite(seconds):
            return max(seconds, 0.0)
    return None


def _retry_info(details: JsonObject) -> dict[str, str]:
    """Google gives the delay in the body."""
    entries = details.get("details")
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, dict) and "retryDelay" in entry:
            return {"retryDelay": str(entry["retryDelay"])}
    return {}
