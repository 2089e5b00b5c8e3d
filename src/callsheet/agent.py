"""The front door: a model, its tools, and the rules between them."""

import logging
import secrets
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from callsheet.concurrency.blocking import block, iterate
from callsheet.concurrency.closing import Closing
from callsheet.concurrency.feeds import feed
from callsheet.errors import UsageError
from callsheet.events import Event
from callsheet.journal.history import mend_history
from callsheet.journal.memory import MemoryStorage
from callsheet.journal.records import Began, Resumed
from callsheet.journal.run import Run, load_run, origin_of
from callsheet.journal.storage import Storage, check_run_id
from callsheet.messages import Message
from callsheet.policy.hooks import Hook
from callsheet.policy.scrub import Scrubber
from callsheet.providers.model import Model
from callsheet.providers.prompts import PromptInput, as_prompt
from callsheet.runtime.bindings import check_needs_no_deps, check_resumable
from callsheet.runtime.choices import ToolChoice, read_wish
from callsheet.runtime.decisions import decide
from callsheet.runtime.director import Director
from callsheet.runtime.limits import Limits
from callsheet.runtime.loop import Loop
from callsheet.runtime.rules import Rules, ToolSource
from callsheet.runtime.session import Emit, Session
from callsheet.runtime.stores import StoreSpec, storage_of
from callsheet.runtime.subagents import subagent
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context
from callsheet.tools.options import BehaviourOptions
from callsheet.tools.tool import Tool


class Agent(Closing):
    """Immutable configuration, safe to share between threads and tasks.

    Each blocking method has an async twin whose name starts with `a`.

    Args:
        model: A `Model`, or the string that names one.
        tools: Plain functions, `Tool`s, toolsets and `ProviderTool`s.
        instructions: The system prompt.
        store: A SQLite file for the journals. Without one, each `Run` holds its own.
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
        model: Model | str,
        tools: Iterable[ToolSource] = (),
        *,
        instructions: str | None = None,
        store: StoreSpec | None = None,
        limits: Limits | None = None,
        output: Any = None,
        tool_choice: ToolChoice | Callable[[Context[Any]], ToolChoice] = "auto",
        parallel: bool = True,
        authorize: Callable[..., Any] | None = None,
        hooks: Iterable[Hook] = (),
        approver: Callable[..., Any] | None = None,
        approval_expiry: float | None = None,
        scrub: Scrubber | bool = True,
        embeddings: bool = False,
    ) -> None:
        self._model = model if isinstance(model, Model) else Model(model)
        self._rules = Rules(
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
        self._director = Director(self._model, self._rules, instructions, tool_choice, parallel)
        self._store = None if store is None else storage_of(store)
        if store is None:
            _warn_of_keys_without_a_store(self._rules.inventory.fixed)

    def run(
        self,
        prompt: PromptInput,
        *,
        deps: Any = None,
        run_id: str | None = None,
        history: Sequence[Message] = (),
        tool_choice: ToolChoice | None = None,
    ) -> Run:
        """Start a run, after the `messages` of another if `history` is given."""
        return block(
            self.arun(prompt, deps=deps, run_id=run_id, history=history, tool_choice=tool_choice)
        )

    async def arun(
        self,
        prompt: PromptInput,
        *,
        deps: Any = None,
        run_id: str | None = None,
        history: Sequence[Message] = (),
        tool_choice: ToolChoice | None = None,
    ) -> Run:
        return await self._start(prompt, deps, run_id, history, tool_choice)

    def resume(self, run: Run | str, prompt: PromptInput | None = None, *, deps: Any = None) -> Run:
        """Go on from the end of a run's journal, with a follow-up prompt or without."""
        return block(self.aresume(run, prompt, deps=deps))

    async def aresume(
        self, run: Run | str, prompt: PromptInput | None = None, *, deps: Any = None
    ) -> Run:
        return await self._resume(run, prompt, deps)

    def stream(
        self,
        prompt: PromptInput | None = None,
        *,
        deps: Any = None,
        run_id: str | None = None,
        history: Sequence[Message] = (),
        tool_choice: ToolChoice | None = None,
        resume: Run | str | None = None,
    ) -> Generator[Event | Run, None, None]:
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
                resume=resume,
            )
        )

    def astream(
        self,
        prompt: PromptInput | None = None,
        *,
        deps: Any = None,
        run_id: str | None = None,
        history: Sequence[Message] = (),
        tool_choice: ToolChoice | None = None,
        resume: Run | str | None = None,
    ) -> AsyncGenerator[Event | Run, None]:
        if resume is None:
            return feed(partial(self._start, prompt, deps, run_id, history, tool_choice))
        if run_id or history or tool_choice:
            raise UsageError("run_id, history and tool_choice are for a new run, not for `resume`.")
        return feed(partial(self._resume, resume, prompt, deps))

    def load(self, run: Run | str) -> Run:
        """The run as it stands now."""
        return block(self.aload(run))

    async def aload(self, run: Run | str) -> Run:
        return await load_run(*self._locate(run), self._rules.output)

    def approve(
        self,
        run: Run | str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        """Record that a pending call may run, with any `arguments` changed. This runs nothing."""
        block(self.aapprove(run, call_id, by=by, arguments=arguments))

    async def aapprove(
        self,
        run: Run | str,
        call_id: str,
        *,
        by: str | None = None,
        arguments: Mapping[str, Any] | None = None,
    ) -> None:
        catalog = self._rules.latest_menu.catalog
        await decide(*self._locate(run), call_id, True, by=by, edits=arguments, catalog=catalog)

    def deny(
        self, run: Run | str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        """Record that a pending call may not run. The model is told the `reason`."""
        block(self.adeny(run, call_id, reason=reason, by=by))

    async def adeny(
        self, run: Run | str, call_id: str, *, reason: str | None = None, by: str | None = None
    ) -> None:
        await decide(*self._locate(run), call_id, False, by=by, reason=reason)

    def as_tool(self, name: str, description: str, **options: Unpack[BehaviourOptions]) -> Tool:
        """This agent as another's tool, which takes a `task` and returns this one's output.

        It runs inside its caller's run, with that run's deps, store and approvals.
        """
        return subagent(self._rules, self._director, name=name, description=description, **options)

    async def aclose(self) -> None:
        await self._rules.inventory.aclose()
        await self._model.aclose()
        if self._store:
            await self._store.aclose()

    async def _start(
        self,
        prompt: PromptInput | None,
        deps: Any,
        run_id: str | None,
        history: Sequence[Message],
        tool_choice: ToolChoice | None,
        emit: Emit | None = None,
    ) -> Run:
        first, menu = as_prompt(prompt), await self._rules.menu()
        wish = None if tool_choice is None else read_wish(tool_choice, menu.catalog)
        began = Began(secrets.token_hex(16), mend_history(history or ()), wish, deps is not None)
        store = self._store or MemoryStorage()
        run_id = f"run_{began.nonce[:16]}" if run_id is None else check_run_id(run_id)
        lease = await store.acquire(run_id, new=True)
        async with Session(self._rules, menu, store, run_id, lease, deps, emit) as session:
            session.record(began)
            return await Loop(session, self._director).advance(first)

    async def _resume(
        self, run: Run | str, prompt: PromptInput | None, deps: Any, emit: Emit | None = None
    ) -> Run:
        follow_up = None if prompt is None else as_prompt(prompt)
        store, run_id = self._locate(run)
        menu = await self._rules.menu()
        lease = await store.acquire(run_id, new=False)
        async with Session(self._rules, menu, store, run_id, lease, deps, emit) as session:
            if deps is None:
                check_needs_no_deps(session.state, menu.catalog, bool(self._rules.authorize))
            await check_resumable(session.state, menu.catalog, withdrawing=follow_up is not None)
            session.record(Resumed())
            return await Loop(session, self._director).advance(follow_up)

    def _locate(self, run: Run | str) -> tuple[Storage, str]:
        if isinstance(run, Run):
            origin = origin_of(run)
            return origin if isinstance(origin, MemoryStorage) else self._store or origin, run.id
        if self._store is None:
            raise UsageError(
                f"This agent has no store in which to find {run!r}. "
                "Pass the `Run` itself, or give the agent a `store=`."
            )
        return self._store, run


def _warn_of_keys_without_a_store(catalog: Catalog) -> None:
    if names := [tool.full_name for tool in catalog.tools if isinstance(tool.options.once, str)]:
        logging.getLogger("callsheet").warning(
            "Without a store, the once= keys of %s hold only within each run. Pass store=.",
            ", ".join(names),
        )
