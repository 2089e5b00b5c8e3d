"""What the scripted model does in a run. A script travels to the server as the run's prompt."""

import json
from dataclasses import asdict, dataclass
from typing import Any

ANSWER = "Every item that you asked about is in stock."
TOOLS = 20


@dataclass(frozen=True)
class Script:
    turns: int  # Requests to the model. The last one gets the answer.
    calls: int = 1  # In each other reply
    latency: float = 0  # Seconds before a reply
    gap: float = 0  # Seconds that each call takes to stream
    padding: int = 0  # Characters added to an argument

    @property
    def prompt(self) -> str:
        return json.dumps(asdict(self))

    @property
    def total_calls(self) -> int:
        return (self.turns - 1) * self.calls

    def call(self, number: int) -> tuple[str, dict[str, Any]]:
        """The tool's name and the arguments of a run's nth call."""
        arguments = {"sku": f"SKU-{number}" + "x" * self.padding, "quantity": number}
        return f"check_stock_{number % TOOLS}", {**arguments, "shelf": "main"}


def receipt(quantity: int) -> str:
    """How a call's result starts, so that the server can tell that it came back."""
    return f"{quantity} units are in stock."


FOUR_CALLS = Script(turns=2, calls=4, gap=0.3)
FOUR_CALLS_SECONDS = (1, 0.1, 0.1, 0.1)  # How long each tool takes
