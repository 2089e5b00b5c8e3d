"""Score SmolLM3-3B on a dozen tasks, behind a real llama-server or Ollama.

Needs micromamba, `pip install ".[local,code]" gguf`, and about 12 GB of disk.
"""

import argparse
import os
from contextlib import nullcontext
from pathlib import Path

from huggingface_hub import snapshot_download
from make_gguf import FILES, make_gguf
from open_model_servers import MODEL, llama_server, ollama
from open_model_tasks import TASKS, Task

from callsheet import Model, ProviderError, Run

REPOSITORY = "HuggingFaceTB/SmolLM3-3B"
SERVERS = {"llama.cpp": llama_server, "ollama": ollama}


def main() -> None:
    names = [task.name for task in TASKS]
    parser = argparse.ArgumentParser(description=__doc__)
    default = Path.home() / ".cache" / "callsheet" / "open-model"
    parser.add_argument("--cache", type=Path, default=default, help="default: %(default)s")
    parser.add_argument("--server", choices=SERVERS, default="llama.cpp")
    parser.add_argument("--url", help="use a server that already runs, and so keeps its cache")
    parser.add_argument("--tasks", nargs="+", choices=names, default=names, metavar="TASK")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="default: all")
    options = parser.parse_args()
    cache = options.cache.resolve()
    cache.mkdir(parents=True, exist_ok=True)
    tasks = [task for task in TASKS if task.name in options.tasks]
    serve = SERVERS[options.server]
    server = (
        nullcontext(options.url) if options.url else serve(weights(cache), cache, options.threads)
    )
    with server as url, connect(options.server, url) as model:
        passed = sum(report(task, model) for task in tasks)
    print(f"{passed} of {len(tasks)} passed")


def weights(cache: Path) -> Path:
    target = cache / f"{MODEL}.gguf"
    if not target.exists():
        make_gguf(Path(snapshot_download(REPOSITORY, allow_patterns=FILES)), target)
    return target


def connect(server: str, url: str) -> Model:
    """The model's template has no structured calls, so its calls arrive as text."""
    return Model(
        f"{server}:{MODEL}",
        base_url=f"{url}/v1",
        api_key="",
        recover_calls=True,
        temperature=0,
        max_tokens=150,
        timeout=1800,
    )


def report(task: Task, model: Model) -> bool:
    """Run one task, print its verdict and transcript, and return whether it passed."""
    try:
        run, faults = task.attempt(model)
    except ProviderError as error:
        print(f"{task.name}: FAILED: {error}", flush=True)
        return False
    print(f"{task.name}: {'FAILED: ' + '; '.join(faults) if faults else 'passed'}")
    print_transcript(run)
    return not faults


def print_transcript(run: Run) -> None:
    for message in run.messages:
        if message.role == "tool":
            lines = [repr(result.text) for result in message.results]
        elif message.role == "assistant" and message.calls:
            lines = [f"{call.name} {call.arguments}" for call in message.calls]
        else:
            lines = [repr(message.text)]
        for line in lines:
            print(f"  {message.role:>9}: {line}", flush=True)


if __name__ == "__main__":
    main()
