"""Two read-only tools over the made-up data in warehouse.json.

callsheet run "What's the weather in Leeds?" --tools examples/warehouse.py --model local
"""

import json
from pathlib import Path
from typing import Any, Literal

from callsheet import ToolError, tool

DATA = Path(__file__).with_suffix(".json")


def look_up(table: str, key: str) -> Any:
    rows = json.loads(DATA.read_bytes())[table]
    for name, row in rows.items():
        if name.casefold() == key.casefold():
            return row
    raise ToolError(f"There is no data for {key}, only for {', '.join(rows)}.")


@tool(effect="read")
def get_weather(city: str) -> Any:
    """Get the current weather in a city.

    Args:
        city: The name of the city.
    """
    return look_up("weather", city)


@tool(effect="read")
def list_open_tickets(site: str, severity: Literal["Sev1", "Sev2", "Sev3"]) -> list[dict[str, str]]:
    """List the open support tickets of one severity at a warehouse.

    Args:
        site: The warehouse's code, such as RTM-WH.
        severity: The severity of the tickets.
    """
    return [
        {"id": ticket["id"], "title": ticket["title"]}
        for ticket in look_up("tickets", site)
        if ticket["open"] and ticket["severity"] == severity
    ]
