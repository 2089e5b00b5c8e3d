"""The `run_code` tool."""

from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import Any

from callsheet.concurrency.threads import in_thread
from callsheet.errors import ToolError, UsageError
from callsheet.runtime.config import Composite, RunConfig
from callsheet.runtime.nested import ScriptCalls, as_composite
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.options import Effect
from callsheet.tools.tool import Tool, tool
from callsheet.tools.toolset import ToolList, Toolset
from callsheet.toolsets.code.stubs import Stubs
from callsheet.toolsets.code.values import Budget, Output

_DESCRIPTION = """\
Run a Python script that calls the functions below. You see only what it prints and the value of \
its last expression, so filter and add up results in the script.

- The functions are already defined. Use `await` at the top level, and `asyncio.gather` (without \
return_exceptions) for calls that can run together.
- Results are JSON data: write `result["key"]`. Print a sample of a result whose type is Any.
- A call that fails or is denied raises ToolError, which you can catch.
- This is a subset of Python, without `yield` or `del`. You can import asyncio, collections, \
datetime, decimal, functools, itertools, json, math, re and statistics.
- There are no files, network, environment, clock, sleep or randomness. No variable outlasts its \
script.
- A script may make {budget.calls} calls and compute for {budget.seconds:g} s.

```python
{stubs.text}
```"""


class Code(Toolset):
    """Gives the model `run_code`, whose sandboxed Python scripts call `tools`.

    Args:
        tools: Functions, tools and toolsets.
        seconds: How long one script may compute. Waiting for its tools does not count.
        memory: The bytes that one script may hold.
        calls: The tool calls that one script may make.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Toolset],
        *,
        seconds: float = 10,
        memory: int = 128_000_000,
        calls: int = 200,
    ) -> None:
        if find_spec("pydantic_monty") is None:
            raise UsageError('Code needs pydantic-monty. In a clone, run: pip install ".[code]"')
        self._budget = Budget(seconds, memory, calls)
        self._config = RunConfig(tools, scrub=False)  # the agent's scrubbers apply
        if self._config.provider_tools:
            raise UsageError("A script cannot call a `ProviderTool`. Give it to the agent itself.")
        self._latest: tuple[Catalog | None, Sequence[Tool]] = (None, ())

    async def atools(self) -> Sequence[Tool]:
        catalog = (await self._config.view()).given
        known, tools = self._latest
        if catalog is not known:
            run_code = _run_code(self._config, catalog, self._budget)
            tools = ToolList([run_code], instructions="\n\n".join(catalog.instructions))
            self._latest = (catalog, tools)
        return tools

    async def aclose(self) -> None:
        await self._config.inventory.aclose()


def _run_code(config: RunConfig, catalog: Catalog, budget: Budget) -> Tool:
    from callsheet.toolsets.code.sandbox import Sandbox

    stubs = Stubs(catalog.tools)

    async def run_code(ctx: Context[Any], code: str) -> str:
        inner, output = ScriptCalls(ctx), Output()
        sandbox = Sandbox(stubs, inner.callees, budget, output)
        try:
            batch = await in_thread(sandbox.start, code)
            while batch is not None:
                batch = await in_thread(sandbox.resume, await inner.make(batch))
        except ToolError as error:
            so_far = f"\n\nIts output so far:\n{output}" if str(output) else ""
            raise ToolError(f"{error}{so_far}", unknown=False) from None
        finally:
            await in_thread(sandbox.close)
        return str(output) or "The script finished with no output."

    description = _DESCRIPTION.format(budget=budget, stubs=stubs)
    only_reads = all(inner.options.effect == "read" for inner in catalog.tools)
    effect: Effect = "read" if only_reads else "idempotent"
    made = tool(run_code, description=description, effect=effect, defer=False)
    return as_composite(made, Composite(config, lambda given: stubs.named_in(given.get("code"))))
