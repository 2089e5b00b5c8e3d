"""Classifies Bedrock's exceptions by name, as their statuses are vague and a stream has none."""

import re

from callsheet.providers.errors import ProviderError, ProviderErrorKind, failure_in_reply

_KINDS: dict[str, ProviderErrorKind] = {
    "throttling": "rate_limit",
    "modelnotready": "server",
    "modelerror": "server",
    "modelstreamerror": "server",
    "servicequotaexceeded": "quota",
}
_INVALID_CALL = re.compile(r"invalid sequence as part of ToolUse", re.IGNORECASE)


def by_name(failure: ProviderError, name: str) -> ProviderError:
    """`failure` classified by the exception's name, like `ThrottlingException:http://...`."""
    kind = _KINDS.get(name.partition(":")[0].lower().removesuffix("exception"))
    if _INVALID_CALL.search(str(failure)):
        kind = "bad_call"
    if kind is None or (kind == "server" and failure.kind == "context_length"):
        return failure
    return ProviderError(
        str(failure),
        kind=kind,
        status=failure.status,
        retryable=kind in ("rate_limit", "server"),
        retry_after=failure.retry_after,
    )


def failure_in_stream(name: str, message: str) -> ProviderError:
    """The error for an exception that arrives inside a 200."""
    status = {"validation": 400, "accessdenied": 403}.get(name.lower().removesuffix("exception"))
    return by_name(failure_in_reply({"message": f"{name}: {message}", "code": status}), name)
