"""The agent that the options describe."""

from collections.abc import Iterator
from contextlib import contextmanager

from callsheet.agent import Agent
from callsheet.cli.options import AgentOptions
from callsheet.cli.sources import load_tools
from callsheet.cli.stores import locate_store
from callsheet.providers.model import Model
from callsheet.runtime.limits import Limits


@contextmanager
def open_agent(options: AgentOptions) -> Iterator[Agent]:
    tools = load_tools(options.tools or ())
    limits = Limits() if options.max_turns is None else Limits(turns=options.max_turns)
    store = locate_store(options.store)
    with (
        Model(options.model, base_url=options.base_url) as model,
        Agent(model, tools, instructions=options.instructions, limits=limits, store=store) as agent,
    ):
        yield agent
