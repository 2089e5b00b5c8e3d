"""Real PostgreSQL, PgBouncer and Temporal on loopback, in scratch folders, for tests and trials.

    python scripts/servers.py

starts PostgreSQL and Temporal, prints where they are, and stops them at Ctrl-C. Programs are looked
for in the conda prefix that CALLSHEET_SERVERS names, on PATH, and in Debian's folders.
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
    debian.append(Path("/usr/sbin"))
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
        self.port = _free_port()
        self._account: dict[str, Any] = {}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            scratch = tempfile.TemporaryDirectory(prefix="callsheet-server-")
            self.folder = Path(stack.enter_context(scratch))
            if self._account:
                shutil.chown(self.folder, self._account["user"])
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
        self.is_ready = self._programs / "pg_isready"
        self.stop_signal = signal.SIGQUIT  # no checkpoint, so unsynced commits are really lost
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        self._account = _unprivileged()

    def _prepare(self) -> None:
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
        return [self.is_ready, "--dbname", self.url]


class PgBouncer(_Server):
    """A pooler in transaction mode, in front of each of a server's databases."""

    def __init__(self, postgres: Postgres) -> None:
        super().__init__()
        self._program = find("pgbouncer", "pgbouncer from Debian")
        self._postgres = postgres
        self._account = _unprivileged()
        self.stop_signal = signal.SIGKILL

    def in_front_of(self, url: str) -> str:
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")

    def _prepare(self) -> None:
        settings = [
            "[databases]",
            f"* = host=127.0.0.1 port={self._postgres.port} user=postgres",
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            f"listen_port = {self.port}",
            "unix_socket_dir =",
            "auth_type = any",
            "pool_mode = transaction",
            "default_pool_size = 3",  # fewer than one store has connections
            "server_round_robin = 1",  # so that a client seldom gets the same session twice
            "server_login_retry = 1",
            "query_wait_timeout = 8",  # for which it keeps a client waiting if the server is down
        ]
        (self.folder / "pgbouncer.ini").write_text("\n".join(settings) + "\n")

    def _command(self) -> list[str | Path]:
        return [self._program, "pgbouncer.ini"]

    def _health_check(self) -> list[str | Path]:
        return [self._postgres.is_ready, "--dbname", self.in_front_of(self._postgres.url)]


class Temporal(_Server):
    def __init__(self) -> None:
        super().__init__()
        self._program = find("temporal", "temporalio-cli from conda-forge")
        self.stop_signal = signal.SIGKILL
        self.address = f"127.0.0.1:{self.port}"
        self._metrics_port = _free_port()
        self.metrics_url = f"http://127.0.0.1:{self._metrics_port}/metrics"

    def _command(self) -> list[str | Path]:
        listen = ["--ip", "127.0.0.1", "--port", str(self.port), "--headless"]
        listen += ["--metrics-port", str(self._metrics_port)]
        # By default it syncs several times a commit. It must outlive a kill, but not a power cut.
        pragmas = ["--sqlite-pragma=journal_mode=WAL", "--sqlite-pragma=synchronous=OFF"]
        database = ["--db-filename", "temporal.db", *pragmas]
        return [self._program, "server", "start-dev", *listen, *database]

    def _health_check(self) -> list[str | Path]:
        describe = ["operator", "namespace", "describe", "--namespace", "default"]
        return [self._program, *describe, "--address", self.address, "--command-timeout", "5s"]


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _unprivileged() -> dict[str, Any]:
    """PostgreSQL and PgBouncer refuse to run as root."""
    import pwd

    if os.geteuid() != 0:
        return {}
    has_own = any(user.pw_name == "postgres" for user in pwd.getpwall())
    return {"user": "postgres" if has_own else "nobody"}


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
