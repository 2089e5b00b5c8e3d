"""A virtual environment for each contestant, made by uv, and the processes that run in them."""

import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

BENCHMARKS = Path(__file__).resolve().parents[1]
CHECKOUT = BENCHMARKS.parent
DEFAULT_FOLDER = BENCHMARKS / ".envs"

# Their versions are in pins.txt. callsheet itself runs from the checkout.
REQUIREMENTS = {
    "callsheet": ["--requirements", str(CHECKOUT / "pyproject.toml")],
    "pydantic-ai": ["pydantic-ai-slim[openai]"],
    "openai-agents": ["openai-agents"],
    "langchain": ["langchain", "langchain-openai"],
    "agno": ["agno", "openai"],
    "anthropic": ["anthropic"],
    "langgraph": ["langchain", "langchain-openai", "langgraph-checkpoint-sqlite"],
    "floor": ["aiohttp"],
}
FRAMEWORKS = ("pydantic-ai", "openai-agents", "langchain", "agno")

# All that a child gets, so that no key, proxy or tracing setting of the caller's reaches it.
VARIABLES = {
    "PYTHONPATH": f"{BENCHMARKS}:{CHECKOUT / 'src'}",
    "AGNO_TELEMETRY": "false",
    "ANTHROPIC_OPEN_TELEMETRY": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "true",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Environment:
    """Makes the environment, or brings it up to date."""

    def __init__(self, folder: Path, requirements: list[str]) -> None:
        self._folder = folder.resolve()
        self._python = self._folder / "bin" / "python"
        _uv("venv", "--allow-existing", "--python", sys.executable, self._folder)
        options = [
            "--exact",
            "--compile-bytecode",
            "--constraints",
            BENCHMARKS / "harness/pins.txt",
        ]
        _uv("pip", "install", "--python", self._python, *options, *requirements)

    def start(
        self,
        module: str,
        *arguments: object,
        cwd: Path | None = None,
        stderr: int | None = subprocess.PIPE,
    ) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [self._python, "-m", module, *map(str, arguments)],
            cwd=cwd or self._folder,
            env=VARIABLES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            text=True,
        )


def output_of(process: subprocess.Popen[str]) -> str:
    """Waits for a process, and stops the benchmark if it failed."""
    output, errors = process.communicate()
    if process.returncode:
        sys.exit(f"{errors}\nThis exited with {process.returncode}: {process.args}")
    return output


@contextmanager
def scripted_server(
    host: Environment, module: str, *arguments: str, cwd: Path | None = None
) -> Iterator[str]:
    """Runs a server, which needs only aiohttp, and gives its address."""
    with host.start(module, *arguments, cwd=cwd, stderr=None) as process:
        yield f"http://127.0.0.1:{int(process.stdout.readline())}/v1"


def _uv(*arguments: str | Path) -> None:
    subprocess.run(["uv", "--quiet", *arguments], check=True)
