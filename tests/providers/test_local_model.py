"""The default embedded model, through an agent."""

import runpy
from pathlib import Path

import pytest

pytest.importorskip("llguidance", reason="the `local` extra is not installed")

from callsheet import Agent, Model, ToolError, tool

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
