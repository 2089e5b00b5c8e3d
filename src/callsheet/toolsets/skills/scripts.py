"""Running a skill's script."""

import asyncio
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT, Process
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from callsheet.errors import ToolError

MOST_OUTPUT_BYTES = 100_000

_INTERPRETERS = {".py": [sys.executable], ".sh": ["bash"], ".js": ["node"], ".mjs": ["node"]}
_INHERITED = ("PATH", "HOME", "LANG", "TZ", "TMPDIR", "TEMP", "USERPROFILE", "SYSTEMROOT")
_REAP_SECONDS = 2


async def run_script(script: Path, args: Sequence[str], cwd: Path, env: Mapping[str, str]) -> str:
    """What it printed. However this ends, the script and its children are killed."""
    process = await _start(script, args, cwd, env)
    try:
        output = await _output(process)
        code = await process.wait()
    finally:
        await _kill(process)
    if code:
        raise ToolError(f"The script failed with exit code {code}.\n{output}".rstrip())
    return output or "The script succeeded and printed nothing."


async def _start(script: Path, args: Sequence[str], cwd: Path, env: Mapping[str, str]) -> Process:
    if script.suffix.lower() in (".bat", ".cmd"):
        raise ToolError("Batch files are not run, as a shell would interpret their arguments.")
    command = [*_INTERPRETERS.get(script.suffix, []), str(script), *args]
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    try:
        return await asyncio.create_subprocess_exec(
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


async def _output(process: Process) -> str:
    """The rest is read and dropped, since stopping a script midway could leave half an effect."""
    assert process.stdout is not None
    kept, total = b"", 0
    while chunk := await process.stdout.read(MOST_OUTPUT_BYTES):
        kept += chunk[: MOST_OUTPUT_BYTES - len(kept)]
        total += len(chunk)
    text = kept.decode(errors="replace").rstrip()
    return f"{text}\n[{total - len(kept)} more bytes were dropped.]" if total > len(kept) else text


async def _kill(process: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)
    with suppress(TimeoutError):  # a child that left the group may still hold the pipe
        await asyncio.wait_for(process.communicate(), _REAP_SECONDS)
