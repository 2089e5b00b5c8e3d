"""Real PostgreSQL and Temporal servers on loopback, in scratch folders, for tests and trials.

    python scripts/servers.py

starts both, prints where they are, and stops them at Ctrl-C. Programs are looked for in the conda
prefix that CALLSHEET_SERVERS names, on PATH, and in Debian's folder.
"""

import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

_PATIENCE_SECONDS = 90


class MissingProgram(Exception):
    pass


def find(program: str, package: str) -> Path:
    prefix = os.environ.get("CALLSHEET_SERVERS")
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    folders = [*([Path(prefix, "bin")] if prefix else []), *os.get_exec_path(), *debian]
    if found := shutil.which(program, path=os.pathsep.join(map(str, folders))):
        return Path(found).resolve()
    raise MissingProgram(
        f"`{program}` was not found. Install {package}, and put it on PATH or name its conda "
        "prefix in CALLSHEET_SERVERS."
    )


class _Server:
    """A program that serves on `port` and keeps its data in `folder`."""

    folder: Path
    stop_signal: int

    def __init__(self) -> None:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port: int = probe.getsockname()[1]
        self._account: dict[str, Any] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="callsheet-server-")
            self.folder = Path(stack.enter_context(scratch))
            self._prepare()
            self.start()
            self._scratch = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._scratch:
            self.stop()

    @property
    def pid(self) -> int:
        return self._process.pid

    def start(self) -> None:
        log = self.folder / "log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                self._command(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                cwd=self.folder,
                **self._account,
            )
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while subprocess.run(self._health_check(), capture_output=True).returncode:
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError(f"{type(self).__name__} did not start:\n{log.read_text()}")
            time.sleep(0.1)

    def stop(self) -> None:
        self._process.send_signal(self.stop_signal)
        self._process.wait()

    def restart(self) -> None:
        """Crash, and come back with the same port and data."""
        self.stop()
        self.start()

    def _prepare(self) -> None:
        pass

    def _command(self) -> list[str | Path]:
        raise NotImplementedError

    def _health_check(self) -> list[str | Path]:
        raise NotImplementedError


class Postgres(_Server):
    def __init__(self) -> None:
        super().__init__()
        self._programs = find("initdb", "postgresql from Debian or conda-forge").parent
        self.stop_signal = signal.SIGQUIT  # no checkpoint, so unsynced commits are really lost
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._account = {"user": "postgres" if _has_user("postgres") else "nobody"}

    def _prepare(self) -> None:
        if self._account:
            shutil.chown(self.folder, self._account["user"])
        options = ["--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-locale"]
        subprocess.run(
            [self._programs / "initdb", "--no-sync", *options, "data"],
            check=True,
            stdout=subprocess.DEVNULL,
            cwd=self.folder,
            **self._account,
        )

    def _command(self) -> list[str | Path]:
        listen = ["-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        return [self._programs / "postgres", "-D", "data", *listen]

    def _health_check(self) -> list[str | Path]:
        return [self._programs / "pg_isready", "--dbname", self.url]


class Temporal(_Server):
    def __init__(self) -> None:
        super().__init__()
        self._program = find("temporal", "temporalio-cli from conda-forge")
        self.stop_signal = signal.SIGKILL
        self.address = f"127.0.0.1:{self.port}"

    def _command(self) -> list[str | Path]:
        listen = ["--ip", "127.0.0.1", "--port", str(self.port), "--headless"]
        # By default it syncs several times a commit. It must outlive a kill, but not a power cut.
        pragmas = ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=OFF"]
        database = ["--db-filename", "temporal.db", *pragmas]
        return [self._program, "server", "start-dev", *listen, *database]

    def _health_check(self) -> list[str | Path]:
        describe = ["operator", "namespace", "describe", "--namespace", "default"]
        return [self._program, *describe, "--address", self.address, "--command-timeout", "5s"]


def _has_user(name: str) -> bool:
    import pwd

    return any(user.pw_name == name for user in pwd.getpwall())


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), Postgres() as postgres, Temporal() as temporal:
            print(f"export CALLSHEET_STORE={postgres.url}")
            print(f"export TEMPORAL_ADDRESS={temporal.address}", flush=True)
            signal.pause()
    except MissingProgram as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
