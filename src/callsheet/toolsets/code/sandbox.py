"""One script in one pydantic-monty process. Every method blocks.

Monty's async API is not used, since it can abort an interpreter that exits soon after it.
"""

import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeAlias

import pydantic_monty as monty

from callsheet.calls import Call
from callsheet.errors import UsageError
from callsheet.journal.records import Callee
from callsheet.text import JsonObject
from callsheet.tools.wording import shorten
from callsheet.toolsets.code.stubs import Function, Stubs
from callsheet.toolsets.code.type_errors import fatal_errors
from callsheet.toolsets.code.values import Budget, Output, ScriptFailed, as_json, shown

Batch: TypeAlias = list[tuple[str, JsonObject]]

# Monty makes a host call as soon as it is written. Inside a coroutine it waits to be awaited, so
# calls keep the order that they would have in Python.
_PRELUDE = """
ToolError = RuntimeError  # Monty cannot subclass exceptions

def _tool(name):
    async def call(*positional, **named):
        answer = await _call_tool(name, positional, named)
        if not answer[0]:
            raise ToolError(answer[1])
        return answer[1]
    return call
"""
_SCRIPT_FILE = "<python-input-1>"  # the prelude is input 0
_REPLAYABLE: monty.OSPolicy = {
    "datetime": "call_host",
    "random_start": "call_host",
    "sleep": "zero",
}
_STEPS_PER_CALL = 2
_OTHER_STEPS = 1000
_CHECK_SECONDS = 30
_ERROR_CHARS = 2000
_TYPE_ERRORS_SHOWN = 10

# Monty starts threads on first use. A forked child has none of them, and would wait for ever.
_first_process: dict[str, int] = {}
_FORKED = (
    "Scripts cannot run in a process that was forked after its parent ran one. Start workers "
    'with multiprocessing\'s "spawn" or "forkserver" method, or run no script before the fork.'
)


class Sandbox:
    """Runs one script, and pauses it whenever it waits for tools.

    `start` and `resume` return the calls that it waits for, or `None` at its end. `callees` has the
    tools' signatures from when the script was written, which it keeps using after a tool changes.
    """

    def __init__(
        self, stubs: Stubs, callees: Mapping[str, Callee], budget: Budget, output: Output
    ) -> None:
        self._stubs = stubs
        self._functions = stubs.functions | {name: Function.of(c) for name, c in callees.items()}
        self._budget = budget
        self._output = output
        self._resources = ExitStack()
        self._running = threading.Lock()
        self._is_closed = False
        self._pid: int | None = None
        self._requested_calls: dict[int, tuple[str, JsonObject]] = {}
        self._calls_left = budget.calls
        self._waiting: monty.FutureSnapshot

    def start(self, code: str) -> Batch | None:
        with self._running_script():
            return self._advance(self._check_and_feed(self._open(), code))

    def resume(self, calls: Sequence[Call]) -> Batch | None:
        with self._running_script():
            ids = sorted(self._waiting.pending_call_ids)
            answers = dict(zip(ids, map(_answer, calls), strict=True))
            return self._advance(self._waiting.resume(answers))

    def close(self) -> None:
        """Ends the script, even while another thread runs it."""
        self._is_closed = True
        while not self._running.acquire(timeout=0.01):
            pid, self._pid = self._pid, None
            if pid is not None:
                with suppress(OSError):  # it has just ended
                    os.kill(pid, signal.SIGTERM)
        self._running.release()
        self._resources.close()

    @contextmanager
    def _running_script(self) -> Iterator[None]:
        """Hold the lock while the script runs, and turn Monty's errors into `ScriptFailed`."""
        with self._running:
            if self._is_closed:
                raise ScriptFailed("The script was cancelled.")
            try:
                yield
            except monty.MontyError as error:
                raise ScriptFailed(f"The script failed. {_describe(error)}") from None

    def _open(self) -> monty.MontySession:
        if _first_process.setdefault("pid", os.getpid()) != os.getpid():
            raise UsageError(_FORKED)
        budget = self._budget
        pool = monty.Monty(min_processes=0, request_timeout=budget.seconds + _CHECK_SECONDS)
        checkout = self._resources.enter_context(pool).checkout(
            limits={
                "max_feed_duration_secs": budget.seconds,
                "max_memory": budget.memory,
                "max_suspensions": _STEPS_PER_CALL * budget.calls + _OTHER_STEPS,
            },
            type_check=True,
            type_check_stubs=self._stubs.text,
            type_check_format="concise",
            os_policy=_REPLAYABLE,
        )
        session = self._resources.enter_context(checkout)
        functions = "".join(f"{name} = _tool({name!r})\n" for name in self._functions)
        session.feed_run(_PRELUDE + functions, skip_type_check=True)
        self._pid = session.worker_pid
        return session

    def _check_and_feed(self, session: monty.MontySession, code: str) -> monty.SyncSnapshot:
        # The stubs describe today's tools, so a script for older ones would not pass.
        is_old = self._functions != self._stubs.functions
        try:
            step = session.feed_start(
                code, print_callback=self._output.write, skip_type_check=is_old
            )
            if isinstance(step, monty.FunctionSnapshot) and step.function_name == "import_stubs":
                modules = shown(step.args[0], self._budget)
                raise ScriptFailed(f"The script did not run. It cannot import {modules}.")
        except monty.MontyTypingError as error:
            if found := fatal_errors(error.display(), code)[:_TYPE_ERRORS_SHOWN]:
                lines = [shorten(line, _ERROR_CHARS) for line in found]
                raise ScriptFailed("\n".join(["The script did not run.", *lines])) from None
            return session.feed_start(code, print_callback=self._output.write, skip_type_check=True)
        return step

    def _advance(self, step: monty.SyncSnapshot) -> Batch | None:
        while isinstance(step, monty.FunctionSnapshot | monty.NameLookupSnapshot):
            if isinstance(step, monty.FunctionSnapshot):
                step = step.resume(self._receive(step))
            else:
                step = step.resume()  # the name stays undefined
        if isinstance(step, monty.MontyComplete):
            self._output.end_with(shown(step.output, self._budget))
            return None
        self._waiting = step
        return [self._requested_calls.pop(call_id) for call_id in sorted(step.pending_call_ids)]

    def _receive(self, step: monty.FunctionSnapshot) -> monty.ExternalResult:
        if step.is_os_function:
            return {"exception": PermissionError(f"{step.function_name} is not allowed here")}
        match (step.function_name, *step.args):
            case ("_call_tool", str(name), tuple(positional), dict(named)) if (
                function := self._functions.get(name)
            ):
                try:
                    arguments = as_json(function.arguments(positional, named), self._budget)
                except ValueError as error:
                    return {"exception": TypeError(f"{name}(): {error}")}
                self._count_call()
                self._requested_calls[step.call_id] = (function.callee.tool, arguments)
                return {"future": ...}
        return {"exception": NameError(f"name {step.function_name!r} is not defined")}

    def _count_call(self) -> None:
        if not self._calls_left:
            raise ScriptFailed(
                f"The script was stopped at its limit of {self._budget.calls} calls."
            )
        self._calls_left -= 1


def _answer(call: Call) -> monty.ExternalSettledResult:
    is_ok = call.outcome == "ok"
    answer = call.value if is_ok else f"{call.name}: {call.reason}"
    return {"return_value": (is_ok, answer)}


def _describe(error: monty.MontyError) -> str:
    if not isinstance(error, monty.MontyRuntimeError | monty.MontySyntaxError):
        return shorten(str(error), _ERROR_CHARS)
    frames = [frame for frame in error.traceback() if frame.filename == _SCRIPT_FILE]
    places = [f"line {frame.line}: {(frame.source_line or '').strip()}" for frame in frames[-3:]]
    return "\n".join(shorten(text, _ERROR_CHARS) for text in [error.display("type-msg"), *places])
