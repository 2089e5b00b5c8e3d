"""Builds the agent and the model that the command-line options describe."""

from collections.abc import Iterator
from contextlib import contextmanager

from callsheet.agent import Agent
from callsheet.cli.options import AgentOptions
from callsheet.cli.sources import load_tools
from callsheet.cli.stores import locate_store
from callsheet.errors import UsageError
from callsheet.mcp import MCP
from callsheet.providers.model import Model
from callsheet.runtime.config import ToolSource
from callsheet.runtime.limits import Limits
from callsheet.toolsets.skills import Skills


@contextmanager
def open_agent(options: AgentOptions) -> Iterator[Agent]:
    """Build the agent, and close it and its model on exit."""
    tools = _tools(options)
    limits = Limits() if options.max_turns is None else Limits(turns=options.max_turns)
    store = locate_store(options.store)
    with (
        open_model(options.model, options.base_url) as model,
        Agent(model, tools, instructions=options.instructions, limits=limits, store=store) as agent,
    ):
        yield agent


def _tools(options: AgentOptions) -> list[ToolSource]:
    servers = [server for file in options.mcp or () for server in MCP.from_config(file)]
    skills = [Skills(*options.skills)] if options.skills else []
    return [*load_tools(options.tools or ()), *servers, *skills]


def open_model(name: str | None, base_url: str | None) -> Model:
    """Open the named model, or the embedded one if there is no name."""
    if name is not None:
        return Model(name, base_url=base_url)
    try:
        return Model("local", base_url=base_url)
    except UsageError as error:
        raise UsageError(
            "Give --model PROVIDER:NAME, or set CALLSHEET_MODEL. "
            f"Without either, the embedded model is used.\n{error}"
        ) from error
