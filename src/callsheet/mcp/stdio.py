"""The stdio transport.

It replaces the SDK's, which has three problems. When a wrapper such as `npx` exits first, its
children are left running. The server's exit goes unnoticed while a child holds the pipe. And one
deeply nested schema makes it drop the whole tool list.
"""

import json
import re
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from subprocess import PIPE
from typing import Any

import anyio
from anyio.abc import ByteReceiveStream, ByteSendStream, ObjectReceiveStream, Process
from anyio.streams.buffered import BufferedByteReceiveStream
from anyio.streams.memory import MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import jsonrpc_message_adapter

from callsheet.mcp.endpoint import Endpoint

_GRACE_SECONDS = 1.0  # to exit after stdin closes, and again after SIGTERM
_POLL_SECONDS = 0.1
_LINE_BYTES = 64 * 2**20
_STDERR_BYTES = 16_000
_PARSED_DEPTH = 200
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"|[\[\]{}]')
_PIPE_ENDED = (
    anyio.BrokenResourceError,
    anyio.ClosedResourceError,
    anyio.IncompleteRead,
    anyio.DelimiterNotFound,
    OSError,
)


class Stderr:
    """The end of what a process has written to stderr, kept for error messages."""

    def __init__(self) -> None:
        self._tail = b""

    def text(self) -> str:
        return self._tail.decode(errors="replace")

    async def follow(self, pipe: ByteReceiveStream) -> None:
        with suppress(*_PIPE_ENDED):
            async for chunk in pipe:
                self._tail = (self._tail + chunk)[-_STDERR_BYTES:]


@asynccontextmanager
async def over_stdio(
    endpoint: Endpoint, stderr: Stderr, on_exit: Callable[[], None]
) -> AsyncIterator[Any]:
    """Start the server and yield its message streams. On exit, end it and all its children."""
    with anyio.CancelScope(shield=True):
        process = await _spawn(endpoint, get_default_environment() | endpoint.env)
    assert process.stdin and process.stdout and process.stderr
    received, incoming = anyio.create_memory_object_stream[SessionMessage]()
    outgoing, to_send = anyio.create_memory_object_stream[SessionMessage]()
    with received, incoming, outgoing, to_send:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(stderr.follow, process.stderr)
            tasks.start_soon(_read, process.stdout, received, on_exit)
            tasks.start_soon(_write, process.stdin, to_send)
            tasks.start_soon(_end_children_on_exit, process)
            try:
                yield incoming, outgoing
            finally:
                with anyio.CancelScope(shield=True):
                    await _stop(process)
                tasks.cancel_scope.cancel()


async def _read(
    pipe: ByteReceiveStream,
    received: MemoryObjectSendStream[SessionMessage],
    on_exit: Callable[[], None],
) -> None:
    lines = BufferedByteReceiveStream(pipe)
    with received, suppress(*_PIPE_ENDED):
        while True:
            line = await lines.receive_until(b"\n", _LINE_BYTES)
            with suppress(ValueError):  # many servers print a banner or a log among the messages
                parsed = _parse(line.decode(errors="replace"))
                await received.send(SessionMessage(jsonrpc_message_adapter.validate_python(parsed)))
    on_exit()


async def _write(pipe: ByteSendStream, to_send: ObjectReceiveStream[SessionMessage]) -> None:
    async for item in to_send:
        line = item.message.model_dump_json(by_alias=True, exclude_unset=True)
        with suppress(*_PIPE_ENDED):  # the reader reports the loss
            await pipe.send(f"{line}\n".encode())


def _parse(line: str) -> Any:
    try:
        return json.loads(line)
    except RecursionError:
        return json.loads(_pruned(line))


def _pruned(line: str) -> str:
    """JSON with its deepest parts replaced by `null`, so that Python can parse it.

    A pruned schema is still over our depth limit, so that tool is set aside and the others are
    kept.
    """
    kept, depth, start = [], 0, 0
    for token in _STRING_OR_BRACKET.finditer(line):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == _PARSED_DEPTH:
                kept.append(line[start : token.start()])
        elif token[0] in ("]", "}"):
            if depth == _PARSED_DEPTH:
                start = token.end()
            depth -= 1
    return "null".join([*kept, line[start:]])


async def _end_children_on_exit(process: Process) -> None:
    await _wait_for_exit(process, _POLL_SECONDS)
    await _terminate_tree(process)


async def _stop(process: Process) -> None:
    assert process.stdin
    with anyio.move_on_after(_GRACE_SECONDS), suppress(*_PIPE_ENDED):
        await process.stdin.aclose()
        await _wait_for_exit(process, _POLL_SECONDS / 10)
    await _terminate_tree(process)
    with anyio.move_on_after(_GRACE_SECONDS), suppress(*_PIPE_ENDED):
        await process.aclose()


async def _wait_for_exit(process: Process, interval: float) -> None:
    # `wait()` would also wait for the pipes, which a child may hold open.
    while process.returncode is None:  # noqa: ASYNC110
        await anyio.sleep(interval)


if sys.platform == "win32":
    from mcp.os.win32 import utilities

    async def _spawn(endpoint: Endpoint, env: dict[str, str]) -> Process:
        program, *arguments = endpoint.command
        program = utilities.get_windows_executable_command(program)
        return await utilities.create_windows_process(program, arguments, env, PIPE, endpoint.cwd)

    async def _terminate_tree(process: Process) -> None:
        await utilities.terminate_windows_process_tree(process)

else:
    from mcp.os.posix import utilities

    async def _spawn(endpoint: Endpoint, env: dict[str, str]) -> Process:
        return await anyio.open_process(
            endpoint.command, env=env, cwd=endpoint.cwd, stderr=PIPE, start_new_session=True
        )

    async def _terminate_tree(process: Process) -> None:
        await utilities.terminate_posix_process_tree(process, _GRACE_SECONDS)
