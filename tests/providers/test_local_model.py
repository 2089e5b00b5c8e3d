"""The default embedded model, through an agent."""

import os
import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("llguidance", reason="the `local` extra is not installed")

from callsheet import Agent, Model, Store, ToolError, tool

pytestmark = [pytest.mark.model, pytest.mark.timeout(1800)]  # the first may download the model


@pytest.fixture(scope="module")
def model():
    with Model("local") as model:
        yield model


@pytest.fixture(scope="module")
def warehouse(model):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "warehouse.py"))
    return Agent(model, tools=[example["get_weather"], example["list_open_tickets"]])


def test_two_calls_in_one_turn_then_a_true_answer(warehouse):
    run = warehouse.run("What's the weather in London, and which Sev1 tickets are open at LON-WH?")
    _, calling, _, _ = run.messages
    assert [(call.name, call.arguments) for call in calling.calls] == [
        ("get_weather", {"city": "London"}),
        ("list_open_tickets", {"site": "LON-WH", "severity": "Sev1"}),
    ]
    for fact in ("light rain", "T-4102", "T-4117"):
        assert fact in run.output


def test_a_question_that_needs_no_tool(warehouse):
    run = warehouse.run("Who wrote Hamlet?")
    assert not run.calls
    assert "Shakespeare" in run.output


def test_a_second_call_uses_the_result_of_the_first(model):
    @tool(effect="read")
    def get_order(order_id: str):
        """Get an order, with its tracking number.

        Args:
            order_id: The order id.
        """
        return {"item": "lamp", "tracking_number": "ZX991"}

    @tool(effect="read")
    def track_parcel(tracking_number: str):
        """Find where a parcel is now.

        Args:
            tracking_number: The tracking number.
        """
        if tracking_number != "ZX991":
            raise ToolError("There is no such tracking number.")
        return {"location": "Bristol depot"}

    agent = Agent(model, tools=[get_order, track_parcel])
    run = agent.run("Where is the parcel for order 5521 now?")
    assert run.calls[-1].arguments == {"tracking_number": "ZX991"}
    assert "Bristol" in run.output


def order_stock(product: str, quantity: int):
    """Order more of a product from the supplier."""
    return {"purchase_order": "PO-881"}


@pytest.mark.parametrize(
    ("decision", "report"),
    [("approve", r"I ordered 12 .*PO-881"), ("deny", r"I (could not|tried to) order .*denied")],
)
def test_a_command_is_reported_as_it_turned_out(model, decision, report):
    agent = Agent(model, tools=[tool(order_stock, approval=True)])
    run = agent.run("Order 12 more kettles from the supplier.")
    [call] = run.pending
    getattr(agent, decision)(run, call.id)
    run = agent.resume(run)
    assert len(run.calls) == 1
    assert re.match(report, run.output)


def set_thermostat(room: str, degrees: int):
    """Set the temperature of a room."""


def archive_project(name: str):
    """Archive a project."""
    return {"archived": True}


def book_table(restaurant: str, people: int):
    """Book a table at a restaurant."""
    return {"confirmation": "K-207"}


def assign_ticket(ticket: str, assignee: str):
    """Assign a ticket to a person."""
    return "ok"


def transfer_money(amount: int, to_account: str):
    """Transfer an amount in euros to an account."""
    return {"transfer_id": "TR-56", "balance": 310}


# These show that the prompts generalise, so never tune on them. If you must, write new ones.
@pytest.mark.parametrize(
    ("function", "command", "report"),
    [
        (set_thermostat, "Set the bedroom to 19 degrees.", r"I (have )?set .*19"),
        (archive_project, "Archive the Falcon project.", r"archived"),
        (book_table, "Book a table for 4 at Luigi's.", r"booked.*K-207"),
        (assign_ticket, "Please assign ticket T-88 to Priya.", r"assigned.*Priya"),
        (transfer_money, "Move 90 euros to my savings account.", r"(moved|transferred) .*90"),
    ],
)
def test_commands_that_were_not_tuned_on_are_reported_as_done(model, function, command, report):
    run = Agent(model, tools=[function]).run(command)
    assert [call.outcome for call in run.calls] == ["ok"]
    assert re.search(report, run.output)
    assert not re.search(r"\bnot\b|n't|fail", run.output)


@pytest.mark.skipif(sys.platform == "win32", reason="sends a POSIX signal")
def test_ctrl_c_while_it_writes_exits_cleanly(tmp_path):
    prompt = "Write a long story about a lighthouse."
    command = [sys.executable, "-m", "callsheet", "run", prompt, "--model", "local"]
    screen, terminal = os.openpty()  # the answer streams only to a terminal
    with (
        os.fdopen(screen, "rb", buffering=0) as shown,
        subprocess.Popen(
            [*command, "--store", tmp_path / "runs.db"],
            stdout=terminal,
            stderr=subprocess.PIPE,
            # A test run that was started in the background passes on an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        os.close(terminal)
        assert shown.read(1)
        process.send_signal(signal.SIGINT)
        _, errors = process.communicate()
    assert process.returncode == 130
    assert b"Traceback" not in errors
    with Store(tmp_path / "runs.db") as store:
        assert [(run.status, run.reason) for run in store.runs()] == [("stopped", "cancelled")]
