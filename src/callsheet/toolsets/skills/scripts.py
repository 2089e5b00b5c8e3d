"""Runs a skill's script in a subprocess."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path

from callsheet.errors import ToolError

MAX_OUTPUT_BYTES = 100_000

_INTERPRETERS = {".py": [sys.executable], ".sh": ["bash"], ".js": ["node"], ".mjs": ["node"]}
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR", "TEMP", "USERPROFILE", "SYSTEMROOT")
_DRAIN_SECONDS = 1


class _OutputCollector(asyncio.SubprocessProtocol):
    """Keeps the first `MAX_OUTPUT_BYTES` of a script's output, and counts the rest.

    A script that prints too much is not killed, since that could leave its work half done.
    """

    def __init__(self) -> None:
        self.exited = asyncio.Event()
        self.drained = asyncio.Event()  # later than the exit, if a child holds the pipe
        self._kept = b""
        self._dropped = 0

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        kept = data[: MAX_OUTPUT_BYTES - len(self._kept)]
        self._kept += kept
        self._dropped += len(data) - len(kept)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.drained.set()

    def output(self) -> str:
        text = self._kept.decode(errors="replace").rstrip()
        return f"{text}\n[{self._dropped} more bytes were dropped.]" if self._dropped else text


async def run_script(script: Path, args: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    """Run a script and return its output. However it ends, it and its children are killed."""
    process, collector = await _start(script, args, cwd, env)
    with closing(process):
        try:
            await collector.exited.wait()
            await _drain(collector)  # a child such as `tee` may still be finishing
        finally:
            _kill(process)
            await _drain(collector)
    if code := process.get_returncode():
        raise ToolError(f"The script failed with exit code {code}.\n{collector.output()}".rstrip())
    return collector.output() or "The script succeeded and printed nothing."


async def _start(
    script: Path, args: Sequence[str], cwd: Path, env: Mapping[str, str]
) -> tuple[asyncio.SubprocessTransport, _OutputCollector]:
    if script.suffix.lower() in (".bat", ".cmd"):
        raise ToolError("Batch files are not run, as a shell would interpret their arguments.")
    command = [*_INTERPRETERS.get(script.suffix, []), str(script), *args]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        return await asyncio.get_running_loop().subprocess_exec(
            _OutputCollector,
            *command,
            stdin=DEVNULL,
            stdout=PIPE,
            stderr=STDOUT,
            cwd=cwd,
            env={**inherited, "PYTHONUTF8": "1", **env},
            start_new_session=True,
        )
    except OSError as error:
        raise ToolError(f"Cannot start {Path(command[0]).name}: {error.strerror}.") from error


def _kill(process: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.get_pid(), signal.SIGKILL)


async def _drain(collector: _OutputCollector) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(collector.drained.wait(), _DRAIN_SECONDS)
