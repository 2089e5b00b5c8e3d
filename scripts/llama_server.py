"""Run the warehouse example through a real llama-server, over each protocol that it speaks.

Needs micromamba, `pip install ".[local]" gguf`, and about 6 GB of disk.
"""

import argparse
import runpy
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from pathlib import Path

from huggingface_hub import snapshot_download
from make_gguf import make_gguf

from callsheet import Agent, Limits, Model, ProviderError, Run

HERE = Path(__file__).parent
HOST = "127.0.0.1"
REPOSITORY = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
BASE_PATHS = {"openai-chat": "/v1", "anthropic": "", "openai": "/v1"}
STARTUP_SECONDS = 120

QUESTION = "What's the weather in London, and which Sev1 tickets are open at LON-WH?"
CALLS = [
    ("get_weather", {"city": "London"}),
    ("list_open_tickets", {"site": "LON-WH", "severity": "Sev1"}),
]
FACTS = ["rain", "T-4102", "T-4117"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path.home() / ".cache" / "callsheet" / "llama-server"
    parser.add_argument("--cache", type=Path, default=default, help="default: %(default)s")
    cache = parser.parse_args().cache
    cache.mkdir(parents=True, exist_ok=True)
    with serve(install(cache / "env"), convert(cache / "model.gguf"), cache / "server.log") as url:
        passed = [try_protocol(protocol, url + path) for protocol, path in BASE_PATHS.items()]
    return 0 if all(passed) else 1


def install(prefix: Path) -> Path:
    program = prefix / "bin" / "llama-server"
    if not program.exists():
        if not shutil.which("micromamba"):
            sys.exit("Install micromamba first: it fetches llama.cpp from conda-forge.")
        package = ["--override-channels", "--channel", "conda-forge", "llama.cpp=*=cpu*"]
        subprocess.run(["micromamba", "create", "--yes", "--prefix", prefix, *package], check=True)
    return program


def convert(weights: Path) -> Path:
    if not weights.exists():
        files = ["config.json", "tokenizer.json", "model.safetensors"]
        make_gguf(Path(snapshot_download(REPOSITORY, allow_patterns=files)), weights)
    return weights


@contextmanager
def serve(program: Path, weights: Path, log: Path) -> Iterator[str]:
    port = free_port()
    command = [
        *(program, "--model", weights, "--jinja", "--chat-template-file", HERE / "smollm2.jinja"),
        *("--host", HOST, "--port", port, "--offline", "--no-ui"),
        *("--ctx-size", 4096, "--parallel", 1, "--temp", 0),
    ]
    with (
        log.open("wb") as output,
        subprocess.Popen(list(map(str, command)), stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + STARTUP_SECONDS
            while not is_ready(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"llama-server did not start. See {log}.")
                time.sleep(0.5)
            yield f"http://{HOST}:{port}"
        finally:
            server.kill()


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def is_ready(port: int) -> bool:
    with suppress(OSError), closing(HTTPConnection(HOST, port, timeout=5)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().status == 200
    return False


def try_protocol(protocol: str, base_url: str) -> bool:
    example = runpy.run_path(str(HERE.parent / "examples" / "warehouse.py"))
    tools = [example["get_weather"], example["list_open_tickets"]]
    with Model(f"{protocol}:smollm2", base_url=base_url, api_key="", max_tokens=200) as model:
        try:
            run = Agent(model, tools, limits=Limits(turns=3)).run(QUESTION)
        except ProviderError as error:
            print(f"{protocol}: FAILED: {error}")
            return False
    faults = list(find_faults(run))
    print(f"{protocol}: {'FAILED: ' + '; '.join(faults) if faults else 'passed'}")
    for call in run.calls:
        print(f"  {call.name} {call.arguments}: {call.outcome}")
    print(f"  {run.text!r}\n  {run.usage}", flush=True)
    return not faults


def find_faults(run: Run) -> Iterator[str]:
    if run.status != "done":
        yield f"the run is {run.status} ({run.reason})"
    made = [(call.name, call.arguments) for call in run.calls if call.outcome == "ok"]
    if len(run.calls) != len(CALLS) or any(call not in made for call in CALLS):
        yield "the calls are not the two expected"
    if missing := [fact for fact in FACTS if fact not in run.text]:
        yield f"the answer lacks {', '.join(missing)}"


if __name__ == "__main__":
    sys.exit(main())
