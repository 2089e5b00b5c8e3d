"""`Agent`: a model, its tools, and the rules between them."""

import logging
from collections.abc import (
    AsyncGenerator,
    Awaitable,
    Callable,
    Generator,
    Iterable,
    Mapping,
)
from functools import partial
from typing import Any, Generic, Unpack

from typing_extensions import TypeVar

from callsheet.concurrency.blocking import block, iterate
from callsheet.concurrency.closing import Closing
from callsheet.concurrency.feeds import feed
from callsheet.errors import UsageError
from callsheet.events import Event
from callsheet.journal.history import History
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.opening import StoreSpec, storage_of
from callsheet.journal.run import Run, load_run, store_of
from callsheet.journal.storage import Storage, check_run_id
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.model import Model
from callsheet.providers.prompts import PromptInput, as_prompt
from callsheet.runtime.config import RunConfig, ToolSource
from callsheet.runtime.following import follow
from callsheet.runtime.limits import Limits
from callsheet.runtime.nested import subagent
from callsheet.runtime.request import RequestPlanner
from callsheet.runtime.runner import NOT_GIVEN, Runner, decide, noting_run_id, send, settle, stop
from callsheet.runtime.session import Emit
from callsheet.runtime.tool_choice import ToolChoice
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.options import BehaviourOptions
from callsheet.tools.tool import Tool

# Without the bound, pyright takes `ctx.deps` in an untyped program's lambda for an `object`.
Deps = TypeVar("Deps", bound=Any, default=Any)
Output = TypeVar("Output", default=Any)


class Agent(Closing, Generic[Deps, Output]):
    """Runs a model with tools. It is immutable, and safe to share between threads and tasks.

    Each blocking method has an async twin whose name starts with `a`. Write
    `Agent[Deps, Output](...)` to have a type checker check `deps` and know `run.output`.

    Args:
        model: A `Model`, the string that names one, or a function of the `Context` that gives
            either for each request.
        tools: Plain functions, `Tool`s, toolsets and `ProviderTool`s.
        instructions: The system prompt, or a function of the `Context` that gives it.
        store: A SQLite file or a `postgresql://` URL for the journals, or a `Store`, which agents
            can share. Without one, each `Run` holds its own, in memory.
        limits: What one `run` or `resume` may use.
        output: The type of `Run.output`, if not text.
        tool_choice: `"auto"`, `"required"`, `"none"`, a tool to force, a list of those allowed, or
            a function of the `Context` that gives one of these for each turn.
        parallel: Whether one reply may make several calls.
        authorize: A check of `(call)` or `(call, ctx)` that every call must pass.
        hooks: Functions that see, block or rewrite each call.
        approver: Decides on calls that need approval, so that the run need not wait: it returns
            `True`, `False` or a dict of edited arguments.
        approval_expiry: The seconds within which a held call must be approved and run.
        scrub: What to mask in results, errors and logs; `False` masks nothing.
        embeddings: Search deferred tools by meaning as well as by words. Needs the `search` extra.
    """

    def __init__(
        self,
        model: Model | str | Callable[[Context[Deps]], Model | str | Awaitable[Model | str]],
        tools: Iterable[ToolSource] = (),
        *,
        instructions: str
        | Callable[[Context[Deps]], str | Awaitable[str | None] | None]
        | None = None,
        store: StoreSpec | None = None,
        limits: Limits | None = None,
        output: type[Output] | Any = None,
        tool_choice: ToolChoice | Callable[[Context[Deps]], ToolChoice] = "auto",
        parallel: bool = True,
        authorize: Callable[..., Any] | None = None,
        hooks: Iterable[Hook] = (),
        approver: Callable[..., Any] | None = None,
        approval_expiry: float | None = None,
        scrub: Scrubber | bool = True,
        embeddings: bool = False,
    ) -> None:
        self._config = RunConfig(
            tools,
            output=output,
            limits=limits,
            hooks=hooks,
            scrub=scrub,
            embeddings=embeddings,
            authorize=authorize,
            approver=approver,
            approval_expiry=approval_expiry,
        )
        planner = RequestPlanner(model, self._config, instructions, tool_choice, parallel)
        self._store = None if store is None else storage_of(store)
        self._runner = Runner(self._config, planner, self._store)
        if store is None:
            _warn_of_keys_without_a_store(self._config.inventory.fixed)

    def run(
        self,
        prompt: PromptInput,
        *,
        deps: Deps | None = None,
        run_id: str | None = None,
        history: History = (),
        tool_choice: ToolChoice | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run[Output]:
        """Start a run, and return it once it is done, has to wait, or is stopped by a limit.

        Args:
            prompt: Text, or a list of text, `Image`s and `Document`s.
            deps: Any object, for tools and checks to read as `ctx.deps`. It is never stored.
            run_id: An id of your own. It must be new to the store.
            history: What to go on from: the `messages` of another run, their JSON, or messages in
                OpenAI's or Anthropic's format.
            tool_choice: In place of the agent's, for this run.
            labels: Pairs of strings to store with the run, such as its tenant and its user. Tools
                read them as `ctx.labels`, and `Store.runs` finds runs by them.
        """
        return block(
            self.arun(
                prompt,
                deps=deps,
                run_id=run_id,
                history=history,
                tool_choice=tool_choice,
                labels=labels,
            )
        )

    async def arun(
        self,
        prompt: PromptInput,
        *,
        deps: Deps | None = None,
        run_id: str | None = None,
        history: History = (),
        tool_choice: ToolChoice | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run[Output]:
        """The async form of `run`."""
        return await self._start(prompt, deps, run_id, history, tool_choice, labels)

    def resume(
        self, run: Run | str, prompt: PromptInput | None = None, *, deps: Deps | None = None
    ) -> Run[Output]:
        """Go on from the end of a run's journal: after a decision, a limit or a crash.

        Args:
            run: A `Run`, or the id of one in the agent's store.
            prompt: A follow-up. It withdraws the calls that still wait, which `send` does not.
            deps: As given to `run`, since they are never stored.

        Raises:
            RunBusy: Another caller is advancing the run. It will act on any decision.
            UsageError: An open call needs its deps, or no longer fits its tool.
        """
        return block(self.aresume(run, prompt, deps=deps))

    async def aresume(
        self, run: Run | str, prompt: PromptInput | None = None, *, deps: Deps | None = None
    ) -> Run[Output]:
        """The async form of `resume`."""
        return await self._resume(run, prompt, deps)

    def stream(
        self,
        prompt: PromptInput | None = None,
        *,
        deps: Deps | None = None,
        run_id: str | None = None,
        history: History = (),
        tool_choice: ToolChoice | None = None,
        labels: Mapping[str, str] | None = None,
        resume: Run | str | None = None,
    ) -> Generator[Event | Run[Output], None, None]:
        """Start a run, or `resume` one, and yield its events, then the `Run`.

        Closing the generator cancels the run.
        """
        return iterate(
            self.astream(
                prompt,
                deps=deps,
                run_id=run_id,
                history=history,
                tool_choice=tool_choice,
                labels=labels,
                resume=resume,
            )
        )

    def astream(
        self,
        prompt: PromptInput | None = None,
        *,
        deps: Deps | None = None,
        run_id: str | None = None,
        history: History = (),
        tool_choice: ToolChoice | None = None,
        labels: Mapping[str, str] | None = None,
        resume: Run | str | None = None,
    ) -> AsyncGenerator[Event | Run[Output], None]:
        """The async form of `stream`."""
        if resume is None:
            return feed(partial(self._start, prompt, deps, run_id, history, tool_choice, labels))
        if run_id or history or tool_choice or labels:
            raise UsageError("run_id, history, tool_choice and labels are only for a new run.")
        return feed(partial(self._resume, resume, prompt, deps))

    def send(self, run: Run | str, prompt: PromptInput, *, id: str | None = None) -> None:
        """Store a user's message, from any process. Calls that wait go on waiting.

        A run that is being advanced reads it at its next turn. Otherwise `resume(run)` answers it.

        Args:
            run: A `Run`, or the id of one in the agent's store.
            prompt: As for `run`.
            id: The message's own id, so that it is stored once however often it is sent.
        """
        block(self.asend(run, prompt, id=id))

    async def asend(self, run: Run | str, prompt: PromptInput, *, id: str | None = None) -> None:
        """The async form of `send`."""
        await send(*self._locate(run), as_prompt(prompt), id)

    def stop(self, run: Run | str) -> None:
        """Have a run end as `"stopped"`, from any process. This does not wait for that.

        No new call starts, writes under way finish and are recorded, and text that has streamed is
        kept. A run that is done stays so.
        """
        block(self.astop(run))

    async def astop(self, run: Run | str) -> None:
        """The async form of `stop`."""
        await stop(*self._locate(run), self._config)

    def follow(
        self, run: Run | str, *, after: int = 0
    ) -> Generator[Event | Run[Output], None, None]:
        """Yield a run's recorded events as they come and, once no process has it, the `Run`.

        It works from any process, and closing it stops nothing. Text comes a reply at a time.

        Args:
            run: A `Run`, or the id of one in the agent's store.
            after: How many events to leave out: those that `follow` has already given this client.
        """
        return iterate(self.afollow(run, after=after))

    def afollow(
        self, run: Run | str, *, after: int = 0
    ) -> AsyncGenerator[Event | Run[Output], None]:
        """The async form of `follow`."""
        store, run_id = self._locate(run)
        return follow(store, check_run_id(run_id), self._config.output, after)

    def load(self, run: Run | str) -> Run[Output]:
        """The run as it stands now."""
        return block(self.aload(run))

    async def aload(self, run: Run | str) -> Run[Output]:
        """The async form of `load`."""
        store, run_id = self._locate(run)
        with noting_run_id(run_id):
            return await load_run(store, run_id, self._config.output)

    def approve(
        self,
        run: Run | str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that a pending call may run, with any `arguments` changed. This runs nothing.

        The first decision stands, and delivering it again does nothing. An invalid edit raises
        `UsageError`, and the call goes on waiting.
        """
        block(self.aapprove(run, call_id, by=by, arguments=arguments))

    async def aapprove(
        self,
        run: Run | str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """The async form of `approve`."""
        await decide(*self._locate(run), call_id, True, by=by, edits=arguments, config=self._config)

    def deny(
        self, run: Run | str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """Record that a pending call may not run. The model is told the `reason`."""
        block(self.adeny(run, call_id, reason=reason, by=by))

    async def adeny(
        self, run: Run | str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """The async form of `deny`."""
        await decide(*self._locate(run), call_id, False, by=by, reason=reason)

    def settle(
        self,
        run: Run | str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """Record the outcome of a call that waits for its result, or is unknown. This runs nothing.

        The first outcome stands, and delivering it again does nothing. The model hears of it on
        the run's next turn.

        Args:
            run: A `Run`, or the id of one in the agent's store.
            call_id: The call's `id`.
            value: What the call returned. Its outcome becomes `"ok"`.
            error: Why it had no effect. Its outcome becomes `"error"`, and its `once` key is free.
            by: Who says so, for the record.
        """
        block(self.asettle(run, call_id, value=value, error=error, by=by))

    async def asettle(
        self,
        run: Run | str,
        call_id: str,
        *,
        value: Any = NOT_GIVEN,
        error: str | None = None,
        by: str | None = None,
    ) -> None:
        """The async form of `settle`."""
        await settle(*self._locate(run), call_id, value, error, by, self._config)

    def as_tool(self, name: str, description: str, **options: Unpack[BehaviourOptions]) -> Tool:
        """This agent as another's tool, which takes a `task` and returns this one's output.

        It runs inside its caller's run, with that run's deps, store and approvals.
        """
        planner = self._runner.planner
        return subagent(self._config, planner, name=name, description=description, **options)

    async def aclose(self) -> None:
        """Close the agent's toolsets and its connections to the model and the store."""
        await self._config.inventory.aclose()
        await self._runner.planner.aclose()
        if self._store:
            await self._store.aclose()

    async def _start(
        self,
        prompt: PromptInput | None,
        deps: Any,
        run_id: str | None,
        history: History,
        tool_choice: ToolChoice | None,
        labels: Mapping[str, str] | None,
        emit: Emit | None = None,
    ) -> Run[Output]:
        return await self._runner.start(
            as_prompt(prompt), deps, run_id, history, tool_choice, labels, emit
        )

    async def _resume(
        self, run: Run | str, prompt: PromptInput | None, deps: Any, emit: Emit | None = None
    ) -> Run[Output]:
        follow_up = None if prompt is None else as_prompt(prompt)
        return await self._runner.resume(*self._locate(run), follow_up, deps, emit)

    def _locate(self, run: Run | str) -> tuple[Storage, str]:
        if isinstance(run, Run):
            origin = store_of(run)
            return origin if isinstance(origin, MemoryStorage) else self._store or origin, run.id
        if self._store is None:
            raise UsageError(
                f"This agent has no store in which to find {run!r}. "
                "Pass the `Run` itself, or give the agent a `store=`."
            )
        return self._store, run


def runner_of(agent: Agent) -> Runner:
    """The runner behind an agent, for the fleet."""
    return agent._runner


def _warn_of_keys_without_a_store(catalog: Catalog) -> None:
    if names := [tool.full_name for tool in catalog.tools if isinstance(tool.options.once, str)]:
        logging.getLogger("callsheet").warning(
            "Without a store, the once= keys of %s hold only within each run. Pass store=, "
            "unless this is a sub-agent, which uses its caller's.",
            ", ".join(names),
        )
