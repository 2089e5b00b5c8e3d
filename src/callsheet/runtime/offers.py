"""Which tools a model is offered."""

from collections.abc import Sequence
from dataclasses import replace

from callsheet.concurrency.callbacks import call_quick
from callsheet.runtime.bounds import read_result
from callsheet.runtime.session import Session
from callsheet.tools.catalog import Catalog
from callsheet.tools.definition import Definition
from callsheet.tools.tool import Tool


def definitions(catalog: Catalog, hidden: Sequence[Tool] = ()) -> list[Definition]:
    return [
        replace(catalog.definition(tool), standby=True)
        if tool is read_result
        else catalog.definition(tool)
        for tool in catalog.tools
        if tool not in hidden
    ]


async def is_available(tool: Tool, session: Session) -> bool:
    if tool.options.available is None:
        return True
    try:
        return bool(await call_quick(tool.options.available, session.context))
    except Exception as error:
        session.log_failure(f"The `available` check of {tool.full_name} raised", error)
        return False


async def unavailable_tools(session: Session) -> tuple[Tool, ...]:
    gated = session.rules.gated
    return tuple([tool for tool in gated if not await is_available(tool, session)])


async def available_tools(session: Session) -> list[Tool]:
    hidden = (*await unavailable_tools(session), read_result)
    return [tool for tool in session.rules.catalog.tools if tool not in hidden]
