"""What a failed request means for the call, and for its connection."""

import re
from dataclasses import dataclass

import httpx2
import mcp_types as types
from mcp.client.oauth import OAuthError, PreRegistrationRequiredError
from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

from callsheet.errors import ToolError, describe, unwrapped
from callsheet.mcp.content import error_text
from callsheet.mcp.endpoint import Endpoint
from callsheet.mcp.http import HTTPFailure
from callsheet.policy.doubt import is_refusal

_SOON = 0.25
_NEVER_SENT = (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.PoolTimeout)

# The errors with which a server turns a request away. Any other, such as an internal error or a
# proxy's timeout, may come after the tool has run.
_REFUSAL_CODES = (
    types.INVALID_REQUEST,
    types.METHOD_NOT_FOUND,
    types.INVALID_PARAMS,
    types.HEADER_MISMATCH,
    types.MISSING_REQUIRED_CLIENT_CAPABILITY,
    types.UNSUPPORTED_PROTOCOL_VERSION,
    types.URL_ELICITATION_REQUIRED,
)
# The SDKs also use those codes for a fault in the answer, which only the message tells apart.
_BAD_ANSWER = re.compile(
    r"202 Accepted|Unexpected content type|Invalid [\w/ ]+ result|Output validation error"
    "|[Ss]tructured content"
)
# A proxy, or the TypeScript SDK, reports such a fault as a result with `isError`. The codes are for
# a request that timed out and for a connection that closed.
_DOUBT_IN_RESULT = re.compile(r"MCP error -3200[01]\b|Output validation error")


@dataclass(frozen=True, slots=True)
class Fault:
    text: str
    leaves_doubt: bool = False
    retry_after: float | None = None
    ends_connection: bool = False
    answer: types.ErrorData | None = None  # the server's own error, if it gave one


class RequestFailed(ToolError):
    """A request got no result. `answer` is the server's JSON-RPC error, for a proxy to pass on."""

    def __init__(self, message: str, fault: Fault | None = None) -> None:
        fault = fault or Fault(message)
        super().__init__(message, unknown=fault.leaves_doubt, retry_after=fault.retry_after)
        self.answer = fault.answer


def error_of(result: types.CallToolResult, endpoint: Endpoint) -> ToolError:
    """The failure that a result with `isError` stands for."""
    text = endpoint.redact(error_text(result))
    return ToolError(text, unknown=bool(_DOUBT_IN_RESULT.search(text)))


def diagnose(raised: BaseException) -> Fault:
    error = unwrapped(raised)
    # The SDK gives the same causes when it fails to resume the answer to a request that did arrive.
    send_failure = error.__cause__ if str(error).startswith("HTTP request failed") else None
    match error, send_failure:
        case PreRegistrationRequiredError(issuer=issuer), _:
            return Fault(f'register a client with {issuer}, and give its "client_id" in oauth.')
        case OAuthError(), _:  # raised only for a request that was turned away, or never sent
            return Fault(f"signing in failed. {error}.")
        case ConnectionClosedError(), HTTPFailure(status=401 | 403 as status):
            return Fault(f"HTTP {status}. Check the credentials in its headers, or set oauth.")
        case ConnectionClosedError(), HTTPFailure(status=413):
            return Fault("HTTP 413. The request is too large.")
        case ConnectionClosedError(), HTTPFailure(status=status, header_names=headers):
            was_refused = is_refusal(status, headers)
            return Fault(f"HTTP {status}.", leaves_doubt=not was_refused, retry_after=1)
        case ConnectionClosedError(), cause if isinstance(cause, _NEVER_SENT):
            return Fault(describe(cause), retry_after=_SOON, ends_connection=True)
        case ConnectionClosedError(), _:
            lost = "the connection was lost."
            return Fault(lost, leaves_doubt=True, retry_after=_SOON, ends_connection=True)
        case SessionNotFoundError(), _:
            return Fault("its session had ended.", retry_after=_SOON, ends_connection=True)
        case MCPError(code=types.CONNECTION_CLOSED), _:
            # Servers use this code for a session that they forgot, and the SDK for a broken stream.
            return Fault(str(error), leaves_doubt=True, retry_after=_SOON, ends_connection=True)
        case MCPError(code=types.REQUEST_TIMEOUT), _:
            return Fault(str(error), leaves_doubt=True, retry_after=_SOON)
        case MCPError(code=code, error=answer), _:
            was_refused = code in _REFUSAL_CODES and not _BAD_ANSWER.search(str(error))
            return Fault(str(error), leaves_doubt=not was_refused, answer=answer)
        case _:  # such as an answer that cannot be read
            return Fault(describe(error), leaves_doubt=True)
