"""A runtime for LLM tool calling: side effects in order, only when allowed, never twice."""

from importlib import import_module
from typing import TYPE_CHECKING

from callsheet import events
from callsheet.agent import Agent
from callsheet.calls import Call
from callsheet.errors import (
    CallsheetError,
    Pending,
    RunBusy,
    RunNotDone,
    StoreError,
    ToolError,
    UsageError,
)
from callsheet.journal.run import Run
from callsheet.messages import Document, Image, Message, Reply, Usage
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.errors import ProviderError
from callsheet.providers.model import Model
from callsheet.runtime.limits import Limits
from callsheet.tools.context import Context
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.results import Result
from callsheet.tools.tool import Tool, tool

if TYPE_CHECKING:
    from callsheet.store import Store
    from callsheet.toolbox import Toolbox
    from callsheet.toolsets.code import Code
    from callsheet.toolsets.skills import Skills
else:
    # Most programs need none of these, so they are imported on first use.
    _LAZY = {
        "Code": "toolsets.code",
        "Skills": "toolsets.skills",
        "Store": "store",
        "Toolbox": "toolbox",
    }

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module 'callsheet' has no attribute {name!r}")
        return getattr(import_module(f"callsheet.{_LAZY[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY})


__all__ = [
    "Agent",
    "Call",
    "CallsheetError",
    "Code",
    "Context",
    "Document",
    "Hook",
    "Image",
    "Limits",
    "Message",
    "Model",
    "Pending",
    "ProviderError",
    "ProviderTool",
    "Reply",
    "Result",
    "Run",
    "RunBusy",
    "RunNotDone",
    "Scrubber",
    "Skills",
    "Store",
    "StoreError",
    "Tool",
    "ToolError",
    "Toolbox",
    "Usage",
    "UsageError",
    "events",
    "tool",
]
