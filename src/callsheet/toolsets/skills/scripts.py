"""Runs a skill's script in a subprocess."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from callsheet.errors import ToolError, UsageError

Command: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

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


@dataclass(frozen=True, slots=True)
class ScriptRunner:
    """How scripts are started. With no `cwd`, they run in the process's working directory."""

    interpreters: Mapping[str, Sequence[str]]
    cwd: Path | None
    env: Mapping[str, str]

    async def run(self, script: Path, args: Sequence[str], skill: Path) -> str:
        """Run a script and return its output. However it ends, it and its children are killed."""
        process, collector = await self._start(script, args, skill)
        with closing(process):
            try:
                await collector.exited.wait()
                await _drain(collector)  # a child such as `tee` may still be finishing
            finally:
                _kill(process)
                await _drain(collector)
        if code := process.get_returncode():
            # One that was killed did not choose where to stop, so its work may be half done.
            how = f"was killed by signal {-code}" if code < 0 else f"failed with exit code {code}"
            raise ToolError(f"The script {how}.\n{collector.output()}".rstrip(), unknown=code < 0)
        return collector.output() or "The script succeeded and printed nothing."

    async def _start(
        self, script: Path, args: Sequence[str], skill: Path
    ) -> tuple[asyncio.SubprocessTransport, _OutputCollector]:
        suffix = script.suffix.lower()
        if suffix in (".bat", ".cmd"):
            raise ToolError("Batch files are not run, as a shell would interpret their arguments.")
        command = [*self.interpreters.get(suffix, []), str(script), *args]
        try:
            return await asyncio.get_running_loop().subprocess_exec(
                _OutputCollector,
                *command,
                stdin=DEVNULL,
                stdout=PIPE,
                stderr=STDOUT,
                cwd=self.cwd,
                env=self._environment(skill),
                start_new_session=True,
            )
        except OSError as error:
            message = f"Cannot start {Path(command[0]).name}: {error.strerror}."
            raise ToolError(message, unknown=False) from error

    def _environment(self, skill: Path) -> dict[str, str]:
        inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        # Scripts written for `python -m scripts.name` import from the skill's folder.
        imports = os.pathsep.join(filter(None, [str(skill), self.env.get("PYTHONPATH")]))
        return {**inherited, "PYTHONUTF8": "1", **self.env, "PYTHONPATH": imports}


def read_interpreters(given: Mapping[str, Command]) -> dict[str, list[str]]:
    """The default interpreters by suffix, with the user's in their place."""
    if not (isinstance(given, Mapping) and all(str(key).startswith(".") for key in given)):
        raise UsageError('interpreters must give commands by suffix, like {".py": ["uv", "run"]}.')
    return _INTERPRETERS | {suffix.lower(): _argv(given[suffix]) for suffix in given}


def _argv(command: Command) -> list[str]:
    words = list(command) if isinstance(command, list | tuple) else [command]
    if not (words and all(isinstance(word, str | os.PathLike) for word in words)):
        raise UsageError("An interpreter must be a program, or a list of it and its arguments.")
    program, *arguments = map(str, words)
    if Path(program).name != program:  # a path, which must not depend on where the script runs
        program = str(Path(program).expanduser().absolute())
    return [program, *arguments]


def _kill(process: asyncio.SubprocessTransport) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.get_pid(), signal.SIGKILL)


async def _drain(collector: _OutputCollector) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(collector.drained.wait(), _DRAIN_SECONDS)
