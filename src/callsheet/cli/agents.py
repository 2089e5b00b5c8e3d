"""The agent that the options describe."""

from collections.abc import Iterator
from contextlib import contextmanager

from callsheet.agent import Agent
from callsheet.cli.sources import load_tools
from callsheet.providers.model import Model
from callsheet.runtime.limits import Limits


@contextmanager
def open_agent(
    tools: list[str] | None,
    model: str,
    base_url: str | None,
    instructions: str | None,
    max_turns: int | None,
) -> Iterator[Agent]:
    loaded = load_tools(tools or ())
    limits = Limits() if max_turns is None else Limits(turns=max_turns)
    with Model(model, base_url=base_url) as opened:
        yield Agent(opened, tools=loaded, instructions=instructions, limits=limits)
