"""How chains and groups of exceptions are judged, and what overrules them."""

import asyncio
import errno
import json
import socket
from types import SimpleNamespace

import pytest

from callsheet import ToolError
from callsheet.policy.doubt import is_refusal, is_transient, leaves_doubt, says_no


class PaymentFailed(Exception):
    status = "declined"


class GatewayTimeout(Exception):
    pass


class Unreadable(Exception):
    @property
    def response(self):
        raise RuntimeError("There was none.")


def caused(error, cause):
    error.__cause__ = cause
    return error


def during(error, context):
    """As `raise error from None` in a handler of `context`."""
    error.__context__, error.__suppress_context__ = context, True
    return error


def group(*errors):
    return ExceptionGroup("Tasks failed.", errors)


@pytest.mark.parametrize(
    "error",
    [
        ValueError(),
        PaymentFailed(),
        Unreadable(),
        ToolError("No."),
        ToolError("Busy.", retry_after=1),
        caused(ToolError("No such order."), KeyError()),
        FileNotFoundError(),
        OSError(errno.EROFS, "Read-only file system"),
        socket.gaierror(),
        caused(GatewayTimeout(), ConnectionRefusedError()),
        caused(PaymentFailed(), ConnectionRefusedError()),
        caused(ToolError("No.", unknown=False), TimeoutError()),
        caused(ToolError("No.", unknown=False), ToolError("Lost.", unknown=True)),
        caused(PaymentFailed(), caused(ToolError("No.", unknown=False), TimeoutError())),
        group(ValueError(), caused(ToolError("No.", unknown=False), TimeoutError())),
    ],
    ids=repr,
)
def test_errors_that_leave_no_doubt(error):
    assert not leaves_doubt(error)


@pytest.mark.parametrize(
    "error",
    [
        GatewayTimeout(),
        BrokenPipeError(),
        EOFError(),
        asyncio.CancelledError(),
        OSError(errno.ENOSPC, "No space left on device"),
        OSError(errno.EHOSTUNREACH, "No route to host"),
        caused(ToolError("Lost.", unknown=True), ConnectionRefusedError()),
        caused(ToolError("Busy.", retry_after=1), TimeoutError()),
        caused(PaymentFailed(), ToolError("Lost.", unknown=True)),
        during(PaymentFailed(), TimeoutError()),
        during(caused(PaymentFailed(), KeyError()), TimeoutError()),
        PaymentFailed(TimeoutError()),
        during(TimeoutError(), ConnectionRefusedError()),
        during(ConnectionRefusedError(), TimeoutError()),
        caused(ConnectionRefusedError(), TimeoutError()),
        group(ValueError(), group(TimeoutError())),
        group(ConnectionRefusedError()),  # which may have cancelled a task in mid-request
    ],
    ids=repr,
)
def test_errors_that_leave_doubt(error):
    assert leaves_doubt(error)


@pytest.mark.parametrize(
    "name",
    [
        "pycurl.error",
        "tornado.simple_httpclient.HTTPStreamClosedError",
        "sh.ErrorReturnCode",
        "google.api_core.exceptions.RetryError",
        "pika.exceptions.AMQPError",
        "concurrent.futures._base.BrokenExecutor",
    ],
)
def test_a_clients_error_leaves_doubt_even_if_it_has_no_status_and_no_cause(name):
    module, _, kind = name.rpartition(".")
    assert leaves_doubt(type(kind, (Exception,), {"__module__": module})())


@pytest.mark.parametrize(("code", "is_doubtful"), [(400, False), (504, True)])
def test_a_status_is_found_where_tornado_keeps_it(code, is_doubtful):
    error = GatewayTimeout()
    error.response = SimpleNamespace(code=code)
    assert leaves_doubt(error) == is_doubtful


def test_json_that_the_tool_parses_itself_is_its_own_logic():
    with pytest.raises(json.JSONDecodeError) as raised:
        json.loads("{")
    assert not leaves_doubt(raised.value)


def test_a_chain_may_loop_or_be_longer_than_the_stack():
    error = first = TimeoutError()
    for _ in range(1100):
        error = caused(PaymentFailed(), error)
    first.__cause__ = error
    assert leaves_doubt(error)


def test_the_statuses_that_prove_a_refusal():
    refusals = {status for status in range(100, 600) if is_refusal(status)}
    assert refusals == {*range(400, 500), 501} - {408, 499}
    assert is_refusal(503, ["Retry-After"])
    assert not is_refusal(504, ["Retry-After"])


@pytest.mark.parametrize(
    ("error", "transient"),
    [
        (ToolError("Busy.", retry_after=0), True),
        (caused(ToolError("No."), TimeoutError()), False),
        (caused(PaymentFailed(), ConnectionRefusedError()), True),
        (OSError(errno.ENOSPC, "No space left on device"), False),
        (ValueError(), False),
    ],
    ids=repr,
)
def test_what_is_worth_another_try(error, transient):
    assert is_transient(error) is transient


@pytest.mark.parametrize(
    ("error", "no"),
    [
        (ToolError("No."), True),
        (group(ToolError("No.")), True),
        (caused(ToolError("No."), KeyError()), True),
        (caused(ToolError("No."), FileNotFoundError()), True),
        (caused(ToolError("No.", unknown=False), TimeoutError()), True),
        (KeyError(), False),
        (ToolError("Busy.", retry_after=0), False),
        (ToolError("Busy.", retry_after=1, unknown=False), False),
        (ToolError("Cannot tell.", unknown=True), False),
        (caused(ToolError("No."), ToolError("Busy.", retry_after=1)), False),
        (caused(ToolError("No."), ConnectionRefusedError()), False),
        (caused(ToolError("No."), PermissionError()), False),
        (during(ToolError("No."), TimeoutError()), False),
    ],
    ids=repr,
)
def test_only_a_look_up_that_worked_says_no(error, no):
    assert says_no(error) is no
