"""Serves a GGUF file on loopback, with conda-forge's build of llama.cpp or of Ollama."""

import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

MODEL = "smollm3"

_HOST = "127.0.0.1"
_STARTUP_SECONDS = 300


@contextmanager
def llama_server(weights: Path, cache: Path, threads: int) -> Iterator[str]:
    """Yields the server's URL. It uses the chat template in the file."""
    port = _free_port()
    command = [
        *(_install("llama.cpp", cache) / "llama-server", "--model", weights, "--jinja"),
        *("--host", _HOST, "--port", port, "--offline", "--no-ui"),
        *("--ctx-size", 4096, "--parallel", 1, "--threads", threads),
    ]
    with _running(command, {}, port, "/health", cache / "llama.cpp.log"):
        yield f"http://{_HOST}:{port}"


@contextmanager
def ollama(weights: Path, cache: Path, threads: int) -> Iterator[str]:
    """Yields the URL of a private Ollama, into which the file has been imported."""
    port, program = _free_port(), _install("ollama", cache) / "ollama"
    home = cache / "ollama-home"
    home.mkdir(exist_ok=True)
    variables = {
        "HOME": str(home),
        "OLLAMA_HOST": f"{_HOST}:{port}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_KEEP_ALIVE": "-1",
    }
    modelfile = home / "Modelfile"
    template = Path(__file__).with_name("smollm3.gotmpl").read_text("utf-8")
    lines = [
        f"FROM {weights}",
        f'TEMPLATE """{template}"""',
        f"PARAMETER num_thread {threads}",
        "PARAMETER repeat_penalty 1",  # as in llama-server; a penalty spoils copied ids
    ]
    modelfile.write_text("\n".join(lines), "utf-8")
    with _running([program, "serve"], variables, port, "/", cache / "ollama.log"):
        create = [program, "create", MODEL, "--file", modelfile]
        subprocess.run(create, env=os.environ | variables, check=True)
        yield f"http://{_HOST}:{port}"


def _install(package: str, cache: Path) -> Path:
    """The folder of the package's programs."""
    prefix = cache / package
    if not prefix.exists():
        if not shutil.which("micromamba"):
            sys.exit(f"Install micromamba first: it fetches {package} from conda-forge.")
        source = ["--override-channels", "--channel", "conda-forge", f"{package}=*=cpu*"]
        subprocess.run(["micromamba", "create", "--yes", "--prefix", prefix, *source], check=True)
    return prefix / "bin"


@contextmanager
def _running(
    command: Sequence[object], variables: Mapping[str, str], port: int, health: str, log: Path
) -> Iterator[None]:
    with (
        log.open("wb") as output,
        subprocess.Popen(
            list(map(str, command)),
            env={**os.environ, **variables},
            stdout=output,
            stderr=output,
            process_group=0,  # Ollama runs the model in a child, which must end with it
        ) as server,
    ):
        try:
            deadline = time.monotonic() + _STARTUP_SECONDS
            while not _is_ready(port, health):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"The server did not start. See {log}.")
                time.sleep(0.5)
            yield
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)


def _free_port() -> int:
    with socket.create_server((_HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _is_ready(port: int, path: str) -> bool:
    with suppress(OSError), closing(HTTPConnection(_HOST, port, timeout=5)) as connection:
        connection.request("GET", path)
        return connection.getresponse().status == 200
    return False
