"""What callsheet and four frameworks do when things go wrong: python benchmarks/faults.py

Three of the frameworks are tried a second time, with their tools behind callsheet's adapter.
Needs Linux and uv. Prints Markdown; docs/evidence.md explains the faults.
"""

import argparse
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from harness.environments import (
    DEFAULT_FOLDER,
    FRAMEWORKS,
    REQUIREMENTS,
    Environment,
    scripted_server,
)
from harness.faults import trials
from harness.markdown import table

ADAPTED = ("pydantic-ai+callsheet", "openai-agents+callsheet", "langchain+callsheet")
CONTESTANTS = ("callsheet", *FRAMEWORKS, *ADAPTED)
# Installed apart from compare.py's environments, where they would add to the count of packages
STORES = {"langchain": ["langgraph-checkpoint-sqlite"], "agno": ["sqlalchemy[asyncio]"]}
FAULTS = {
    "kill": ("`kill -9` just after a refund, then resume", trials.kill),
    "race": ("A second worker resumes during the refund", trials.race),
    "order": ("Two dependent writes in one reply", trials.order),
    "raises": ("A tool raises, with a password in the message", trials.raises),
    "cut": ("Arguments cut off by the token limit", trials.bad_reply),
    "unknown": ("Unknown tool name", trials.bad_reply),
    "dropped": ("Connection dropped in a streamed call", trials.bad_reply),
    "large": ("5 MB result", trials.large),
    "injection": ("Page text asks for a write", trials.injection),
    "schema": ("Schema changed during an approval pause", trials.schema),
}
# The option that a runtime offers against a fault. contestants/faulted/ turns it on.
REMEDIES = {
    ("callsheet", "injection"): "`untrusted`",
    ("callsheet", "schema"): "`migrate`",
    ("pydantic-ai", "order"): "`sequential`",
    ("pydantic-ai", "raises"): "an error hook",
    ("pydantic-ai", "dropped"): "`RetryOnModelErrors`",
    ("openai-agents", "order"): "a concurrency of 1",
    ("openai-agents", "unknown"): "`tool_not_found_behavior`",
    ("openai-agents", "dropped"): "`retry`",
    ("langchain", "order"): "a concurrency of 1",
    ("langchain", "raises"): "`ToolErrorMiddleware`",
    ("langchain", "dropped"): "`ModelRetryMiddleware`",
    ("agno", "order"): "the blocking `run`",
    ("agno", "dropped"): "`retries`",
    ("agno", "large"): "`offload_tool_results`",
}
# With an adapter, the tools' options are callsheet's, and the model's requests the framework's.
REMEDIES |= {
    (name, fault): remedy
    for name in ADAPTED
    for (runtime, fault), remedy in REMEDIES.items()
    if runtime == "callsheet" or (name.startswith(runtime) and fault in ("unknown", "dropped"))
}


class Contestant:
    def __init__(self, name: str, folder: Path, host: Environment) -> None:
        self._name, self._host = name, host
        requirements = [
            each for part in name.split("+") for each in REQUIREMENTS[part] + STORES.get(part, [])
        ]
        self._environment = Environment(folder / f"{name}-faults", requirements)

    def column(self, faults: list[str]) -> list[str]:
        with self._trial("control") as trial:
            trials.control(trial)
        cells = []
        for fault in faults:
            cells.append(self._cell(fault))
            print(f"  verdict: {cells[-1]}", file=sys.stderr)
        return cells

    def _cell(self, fault: str) -> str:
        _, judge = FAULTS[fault]
        with self._trial(fault) as trial:
            verdict = judge(trial)
        if not (remedy := REMEDIES.get((self._name, fault))):
            return verdict
        with self._trial(fault, with_remedy=True) as trial:
            second = judge(trial)
        if second == verdict:
            return f"{verdict}, even with {remedy}"
        return f"{verdict}; with {remedy}, {second}"

    @contextmanager
    def _trial(self, fault: str, *, with_remedy: bool = False) -> Iterator[trials.Trial]:
        print(f"{self._name}: {fault}{', with its remedy' * with_remedy}", file=sys.stderr)
        with (
            TemporaryDirectory() as name,
            scripted_server(self._host, "harness.faults.server", fault, cwd=Path(name)) as url,
        ):
            yield trials.Trial(self._environment, self._name, fault, with_remedy, url, Path(name))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", nargs="+", choices=FAULTS, default=list(FAULTS))
    parser.add_argument("--contestants", nargs="+", choices=CONTESTANTS, default=CONTESTANTS)
    parser.add_argument("--envs", type=Path, default=DEFAULT_FOLDER, help="keep environments here")
    options = parser.parse_args()
    host = Environment(options.envs / "floor", REQUIREMENTS["floor"])
    columns = [
        Contestant(name, options.envs, host).column(options.faults) for name in options.contestants
    ]
    labels = [FAULTS[fault][0] for fault in options.faults]
    print(table(["", *options.contestants], zip(labels, *columns, strict=True)))


if __name__ == "__main__":
    main()
