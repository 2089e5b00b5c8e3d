"""What a tool's exception says about whether its effect happened.

A write did not happen if its error proves that, or comes from the tool's own logic. Any other
error from a network, database or subprocess client leaves the outcome unknown. Wrong doubt costs a
question to a person, and wrong certainty a second payment, so the tables list what is proof and
everything else is doubt.

No client is imported. Errors are recognised by the names of their classes and by their attributes.
"""

import errno
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from enum import Enum, auto
from traceback import walk_tb
from types import FrameType
from typing import Any, NamedTuple

from callsheet.errors import ToolError, unwrapped


class _Verdict(Enum):
    """What one exception says, apart from those that led to it."""

    OWN_LOGIC = auto()  # no client is involved
    NOT_SENT = auto()  # the request never left
    REFUSED = auto()  # the other side answered that it did nothing
    UNCLEAR = auto()  # a client failed; that is doubt, unless it only wraps one of the two above
    MAY_HAVE_RUN = auto()  # doubt, whatever it wraps


class _Rule(NamedTuple):
    """Matches an exception by its class, and by one of its values if `path` is given."""

    kind: str  # a pattern for the whole of "package.Class", tried on each base class too
    path: str = ""  # as `_read` takes it
    value: str = ""  # a pattern for the start of that value's text


def _errno_in(*names: str) -> str:
    return f"({'|'.join(str(getattr(errno, name)) for name in names)})$"


_ANY = ".*"
_TEXT = "__str__()"
_HTTPX = "http(x|core)2?"
_GRPC = "grpc.RpcError"
_PROCESS = "subprocess.CalledProcessError"

# Errors that look like refusals and are not. These are tried first.
_MAY_HAVE_RUN = (
    # The tool said that its work is under way, and something turned that into another error.
    _Rule("callsheet.Pending"),
    # The client's own retry met its first attempt, which is still running.
    _Rule("stripe.StripeError", "json_body.error.code", "idempotency_key_in_use"),
    # RESOURCE_EXHAUSTED, but raised by the client about the answer.
    _Rule(_GRPC, "details()", ".*Received message larger than max"),
    _Rule(_ANY, "sqlstate", "40003"),  # "statement completion unknown"
    # These clients send a command again by default, and report only the last connection's error.
    _Rule("redis.(Connection|Timeout)Error|pymongo.ConnectionFailure"),
)

_NOT_SENT = (
    _Rule("builtins.ConnectionRefusedError|socket.gaierror|ssl.SSLCertVerificationError"),
    _Rule("http.InvalidURL"),
    _Rule("urllib.URLError", "reason", "unknown url type|no host given"),
    _Rule("urllib3.(ConnectTimeoutError|NewConnectionError|EmptyPoolError|LocationValueError)"),
    _Rule("requests.(MissingSchema|InvalidSchema|InvalidURL|URLRequired)"),
    _Rule(f"{_HTTPX}.(ConnectError|ConnectTimeout|PoolTimeout|UnsupportedProtocol|InvalidURL)"),
    _Rule("aiohttp.(ClientConnectorError|ConnectionTimeoutError|InvalidURL|NonHttpUrlClientError)"),
    _Rule("botocore.(EndpointConnectionError|ConnectTimeoutError|ParamValidationError)"),
    _Rule("botocore.(NoCredentialsError|PartialCredentialsError|NoRegionError)"),
    _Rule("stripe.AuthenticationError", _TEXT, "No API key provided"),
    _Rule(_GRPC, "details()", "failed to connect to all addresses"),
    _Rule("sqlalchemy.TimeoutError"),  # its pool had no connection to give
)

# A client's error that was raised inside one of these functions came before the request.
_CONNECTING = {
    ("socket", "create_connection"),
    ("ssl", "do_handshake"),
    ("psycopg", "connect"),
}

_REFUSED = (
    # Every DB-API driver uses these names, and so do the ORMs.
    _Rule(r".*\.(IntegrityError|DataError|ProgrammingError|NotSupportedError)"),
    # The server rolled the statement back. Absent are lost connections (08), shutdowns (57P), and
    # system and internal errors (58, XX), which can all follow a commit.
    _Rule(_ANY, "sqlstate", "0A|2[12358B]|3[DF]|4[024]|5[345]|57014|P0"),
    _Rule(
        "sqlite3.Error",
        "sqlite_errorname",
        "SQLITE_(ERROR|BUSY|LOCKED|READONLY|CANTOPEN|NOTADB|PERM|AUTH)",
    ),
    _Rule(
        _GRPC,
        "code().name",
        "INVALID_ARGUMENT|NOT_FOUND|ALREADY_EXISTS|PERMISSION_DENIED|UNAUTHENTICATED"
        "|RESOURCE_EXHAUSTED|FAILED_PRECONDITION|ABORTED|OUT_OF_RANGE|UNIMPLEMENTED",
    ),
    # Not their base class, which is also raised for a bad answer to QUIT, after the mail has gone.
    _Rule("smtplib.SMTP(SenderRefused|RecipientsRefused)"),
    _Rule("smtplib.SMTP(Connect|Helo|Authentication|NotSupported)Error"),
    _Rule("smtplib.SMTPDataError", "smtp_code", "[45]"),
    _Rule("urllib3.ResponseError", _TEXT, "too many 429 "),
)

# Errors about local files and programs that were not opened, changed or started.
_OWN_LOGIC = (
    _Rule("builtins.(FileNotFound|FileExists|IsADirectory|NotADirectory|Permission)Error"),
    _Rule("shutil.SameFileError|io.UnsupportedOperation"),
    _Rule(
        "builtins.OSError",
        "errno",
        _errno_in("EROFS", "ENAMETOOLONG", "ENOTEMPTY", "ELOOP", "EXDEV", "ENOEXEC", "E2BIG"),
    ),
)

# The packages all of whose errors are a client's.
_CLIENTS = re.compile(
    f"http|urllib3?|requests|{_HTTPX}|aiohttp|websockets|xmlrpc|ftplib|imaplib|grpc|mcp|paramiko"
    "|httplib2|pycurl|tornado|aiosmtplib|asyncssh|gql|zeep"
    "|stripe|openai|anthropic|botocore|boto3|azure|google|googleapiclient|twilio|slack_sdk"
    "|sqlite3|psycopg2?|asyncpg|pymysql|redis|pymongo|cassandra|neo4j|elastic(search|_transport)"
    "|pika|aiormq|(aio)?kafka|subprocess|sh|invoke"
)
# Clients that are not listed mostly name their errors in the same way.
_BROKEN_EXCHANGE = _Rule(
    r".*\.\w*(Timeout|TimedOut|DeadlineExceeded|Connection(Error|Closed|Lost)|Disconnected"
    r"|NetworkError|TransportError|ProtocolError|IncompleteRead|ChunkedEncoding|ClientPayload"
    r"|SSLEOF)\w*"
)
_UNCLEAR = (
    _BROKEN_EXCHANGE,
    _Rule(rf"({_CLIENTS.pattern})\..*"),
    _Rule(r".*\.(OperationalError|InterfaceError|DatabaseError|PendingRollbackError)"),
    _Rule("builtins.(OSError|EOFError)|anyio.(BrokenResourceError|EndOfStream)"),
    _Rule("concurrent.BrokenExecutor"),  # a worker process died, at any point in its work
)
# Inside a client, these mean that an answer came and could not be read.
_UNREADABLE = _Rule("json.JSONDecodeError|builtins.UnicodeDecodeError")
# Work that the tool waited for was cut off. Deeper in a chain, it is only how a timeout is made.
_CANCELLED = _Rule("(asyncio|concurrent).CancelledError")

_TRANSIENT = (
    _BROKEN_EXCHANGE,
    _Rule(_GRPC, "code().name", "UNAVAILABLE|DEADLINE_EXCEEDED"),
    _Rule(_ANY, "sqlstate", "08|40001|40P01|55P03|57P0[123]"),
    _Rule("psycopg.OperationalError", _TEXT, ".*(server closed the connection|Connection refused)"),
    _Rule("sqlite3.Error", "sqlite_errorname", "SQLITE_(BUSY|LOCKED)"),
)
_TRANSIENT_STATUSES = (408, 429, 502, 503, 504)

# Besides HTTP 404, the one failure of a look-up that is also its answer.
_NOT_FOUND = _Rule(_GRPC, "code().name", "NOT_FOUND")

# Where clients keep an HTTP answer's status and headers.
_STATUS_PATHS = (
    "status_code",
    "status",
    "http_status",
    "response.status_code",
    "response.status",
    "response.code",
    "response.ResponseMetadata.HTTPStatusCode",
)
_HEADER_PATHS = ("headers", "response.headers", "response.ResponseMetadata.HTTPHeaders")

# A refusal speaks only for the last attempt. If the client retried, or followed a redirect, an
# earlier request may have done the work. Some clients say so on the error:
_RETRIED = (
    _Rule(_ANY, "request.headers.x-stainless-retry-count", "[1-9]"),  # OpenAI's, Anthropic's
    _Rule("botocore.ClientError", "response.ResponseMetadata.RetryAttempts", "[1-9]"),
)
_HISTORY_PATHS = ("history", "response.history", "response.raw.retries.history")
# Others leave no trace but a local variable in the traceback. Each row has the errors that it is
# for, the package, its counter, and the counter's value in the first attempt. A counter that is
# not found counts as a retry, so a client that renames it errs towards doubt.
_ATTEMPT_COUNTERS = (
    (_Rule("stripe.APIConnectionError"), "stripe", "num_retries", 0),
    (_Rule("botocore.(ConnectionError|HTTPClientError)"), "botocore", "attempts", 1),
    (_Rule(_ANY), "tenacity", "retry_state.attempt_number", 1),
)
_HISTORY_VARIABLES = {
    "urllib": "fp",
    "urllib3": "retries.history",
    "requests": "resp",
    "httpx": "history",
    "httpx2": "history",
    "aiohttp": "history",
}
# These send a request elsewhere untouched. 302 and 303 are how a server answers a form it took.
_MOVED_STATUSES = (301, 307, 308)

# curl's exit codes for a bad command line, an unknown host, no connection and a failed handshake.
_CURL_NOT_SENT = (2, 3, 5, 6, 7, 35, 60)
_CURL_STATUS = re.compile(r"The requested URL returned error: (\d{3})")
_CURL_SEVERAL_REQUESTS = re.compile(r"--(retry|location|next|config)|-[a-zA-Z]*[LK:]")


def leaves_doubt(error: BaseException) -> bool:
    """Whether a write that raised this may have taken effect."""
    if _matches(error, _CANCELLED):
        return True
    chain = list(_walk(error, _origins_unless_overruled))
    verdicts = {id(link): _verdict(link) for link in chain}
    refusals = {key for key, v in verdicts.items() if v in (_Verdict.NOT_SENT, _Verdict.REFUSED)}

    # A client that could not connect wraps the socket's error, such as a bare `TimeoutError`.
    explained = {
        id(inner)
        for link in chain
        if verdicts[id(link)] is _Verdict.NOT_SENT and not _is_low_level(link)
        for inner in _walk(link, _wrapped)
        if _is_low_level(inner)
    }

    def is_doubtful(link: BaseException) -> bool:
        if isinstance(link, BaseExceptionGroup):
            # A task group cancels its other tasks at the first failure, perhaps in mid-request.
            return any(id(inner) in refusals for inner in _walk(link, _origins))
        if verdicts[id(link)] is _Verdict.UNCLEAR:
            return not any(id(inner) in refusals for inner in _walk(link, _wrapped))
        return verdicts[id(link)] is _Verdict.MAY_HAVE_RUN

    if any(is_doubtful(link) for link in chain if id(link) not in explained):
        return True
    return bool(refusals) and any(map(_follows_another_request, chain))


def is_transient(error: BaseException) -> bool:
    """Whether the same call may succeed later."""
    if isinstance(error, ToolError):
        return error.retry_after is not None
    return any(
        _matches(link, *_TRANSIENT) or _status(link) in _TRANSIENT_STATUSES
        for link in _walk(error, _origins)
    )


def says_no(error: BaseException) -> bool:
    """Whether an exception from a tool's `reconcile` is a verdict that the call had no effect.

    Only a `ToolError` is, and not one that merely words a look-up that failed or must wait.
    """
    error = unwrapped(error)
    if not isinstance(error, ToolError):
        return False
    return all(map(_allows_a_no, _walk(error, _origins_unless_overruled)))


def is_refusal(status: int, headers: Iterable[str] = ()) -> bool:
    """Whether an HTTP answer, with headers of these names, proves that nothing was done."""
    if status == 503:  # a server that sheds load says when to return; a proxy that lost it does not
        return any(name.lower() == "retry-after" for name in headers)
    # 408 and 499 say that one side stopped waiting, not how far the other had come.
    return status == 501 or (400 <= status < 500 and status not in (408, 499))


def _verdict(error: BaseException) -> _Verdict:
    if isinstance(error, ToolError):
        return _Verdict.MAY_HAVE_RUN if error.unknown else _Verdict.OWN_LOGIC
    if _matches(error, *_MAY_HAVE_RUN):
        return _Verdict.MAY_HAVE_RUN
    if _status(error):
        return _Verdict.REFUSED if _was_refused(error) else _Verdict.MAY_HAVE_RUN
    if _matches(error, *_NOT_SENT):
        return _Verdict.NOT_SENT
    if _matches(error, *_REFUSED) or _curl_was_refused(error):
        return _Verdict.REFUSED
    if _matches(error, *_OWN_LOGIC):
        return _Verdict.OWN_LOGIC
    functions = {(package, frame.f_code.co_name) for package, frame in _frames(error)}
    if _matches(error, *_UNCLEAR):
        return _Verdict.NOT_SENT if functions & _CONNECTING else _Verdict.UNCLEAR
    if _matches(error, _UNREADABLE) and any(_CLIENTS.fullmatch(name) for name, _ in functions):
        return _Verdict.MAY_HAVE_RUN
    return _Verdict.OWN_LOGIC


def _allows_a_no(error: BaseException) -> bool:
    if isinstance(error, ToolError):
        return error.retry_after is None and not error.unknown
    if _status(error) == 404 or _matches(error, _NOT_FOUND):
        return True
    return _verdict(error) is _Verdict.OWN_LOGIC and not isinstance(error, PermissionError)


def _follows_another_request(error: BaseException) -> bool:
    """Whether the client had sent an earlier request that may have taken effect."""
    if _matches(error, *_RETRIED):
        return True
    for rule, package, variable, first in _ATTEMPT_COUNTERS:
        counts = [_read(frame.f_locals, variable) for at, frame in _frames(error) if at == package]
        if counts and _matches(error, rule) and [n for n in counts if n is not None][:1] != [first]:
            return True
    histories = [_read(error, path) for path in _HISTORY_PATHS] + [
        _read(frame.f_locals, _HISTORY_VARIABLES[package])
        for package, frame in _frames(error)
        if package in _HISTORY_VARIABLES
    ]
    return any(
        _may_have_worked(attempt)
        for history in histories
        for attempt in (history if isinstance(history, list | tuple) else [history])
    )


def _may_have_worked(attempt: object) -> bool:
    """`attempt` is an earlier response, or an entry in the history of urllib3's `Retry`."""
    if isinstance(error := _read(attempt, "error"), BaseException):
        return _verdict(error) is not _Verdict.NOT_SENT
    return _status(attempt) not in (None, *_MOVED_STATUSES) and not _was_refused(attempt)


def _curl_was_refused(error: Any) -> bool:
    """Other programs' exit codes prove nothing, nor do a shell's, which may have run several."""
    if not _matches(error, _Rule(_PROCESS)) or not isinstance(error.cmd, list | tuple):
        return False
    words = [str(word) for word in error.cmd] or [""]
    if not re.fullmatch(r"(.*[/\\])?curl(\.exe)?", words[0]):
        return False
    if any(map(_CURL_SEVERAL_REQUESTS.match, words)) or sum("://" in w[:12] for w in words) > 1:
        return False
    if error.returncode == 22 and (answer := _CURL_STATUS.search(str(error.stderr))):
        return is_refusal(int(answer[1]))
    return error.returncode in _CURL_NOT_SENT


def _status(holder: object) -> int | None:
    values = (_read(holder, path) for path in _STATUS_PATHS)
    return next((value for value in values if isinstance(value, int) and 200 <= value < 600), None)


def _was_refused(holder: object) -> bool:
    names = (str(name) for path in _HEADER_PATHS for name in _read(holder, f"{path}.keys()") or ())
    return is_refusal(_status(holder) or 0, names)


def _matches(error: BaseException, *rules: _Rule) -> bool:
    kinds = [f"{_package(kind.__module__)}.{kind.__name__}" for kind in type(error).__mro__]
    return any(
        not rule.path or re.match(rule.value, str(_read(error, rule.path)), re.DOTALL)
        for rule in rules
        if any(re.fullmatch(rule.kind, kind) for kind in kinds)
    )


def _read(value: Any, path: str) -> Any:
    """Follow a dotted path of attributes, keys and `calls()`. `None` if it leads nowhere."""
    with suppress(Exception):  # some clients' properties raise when there was no response
        for step in path.split("."):
            if step.endswith("()"):
                value = getattr(value, step[:-2])()
            else:
                value = value[step] if isinstance(value, Mapping) else getattr(value, step)
        return value
    return None


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def _is_low_level(error: BaseException) -> bool:
    return _package(type(error).__module__) in ("builtins", "socket", "ssl", "anyio")


def _frames(error: BaseException) -> Iterator[tuple[str, FrameType]]:
    """The frames that an exception passed through, each with its package."""
    for frame, _ in walk_tb(error.__traceback__):
        yield _package(frame.f_globals.get("__name__")), frame


def _wrapped(error: BaseException) -> list[object]:
    """What may be the same failure as `error`, in other words."""
    return [error.__cause__, *error.args]


def _origins(error: BaseException) -> list[object]:
    """What led to `error`. Its context counts even after `from None`, which only hides it."""
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    return [*_wrapped(error), error.__context__, *members]


def _origins_unless_overruled(error: BaseException) -> list[object]:
    return [] if isinstance(error, ToolError) and error.unknown is not None else _origins(error)


def _walk(
    error: BaseException, links: Callable[[BaseException], list[object]]
) -> Iterator[BaseException]:
    """An exception and each that `links` leads to, once, since chains can loop."""
    queue, seen = [error], {id(error)}
    for current in queue:
        yield current
        for link in links(current):
            if isinstance(link, BaseException) and id(link) not in seen:
                seen.add(id(link))
                queue.append(link)
