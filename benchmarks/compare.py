"""callsheet beside four frameworks and a bare loop: python benchmarks/compare.py

Needs Linux and uv. Prints Markdown; docs/performance.md explains the workloads.
"""

import argparse
import json
import sys
import time
from pathlib import Path

from harness.environments import (
    DEFAULT_FOLDER,
    REQUIREMENTS,
    Environment,
    output_of,
    scripted_server,
)
from harness.report import Samples, report

EVERYONE = tuple(REQUIREMENTS)
# Who runs each workload. The frameworks sit out those whose targets do not mention them.
WORKLOADS = {
    "turn": EVERYONE,
    "long": EVERYONE,
    "concurrent": EVERYONE,
    "cold": EVERYONE,
    "overlap": EVERYONE,
    "define": EVERYONE,
    "install": EVERYONE,
    "memory": ("callsheet", "floor"),
    "argument": ("callsheet", "floor"),
    "sqlite": ("callsheet",),
}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--contestants", nargs="+", choices=EVERYONE, default=EVERYONE)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--envs", type=Path, default=DEFAULT_FOLDER, help="keep environments here")
    parser.add_argument("--json", type=Path, help="write every sample to this file")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.json and not options.json.parent.is_dir():
        parser.error(f"--json needs the folder {options.json.parent}, which does not exist")
    return options


def sample(environment: Environment, workload: str, name: str, url: str) -> dict[str, float]:
    process = environment.start("harness.workloads", workload, name, url, time.time())
    return json.loads(output_of(process))


def measure(
    environments: dict[str, Environment], workloads: list[str], rounds: int, url: str
) -> Samples:
    samples: Samples = {}
    for name, environment in environments.items():
        sample(environment, "cold", name, url)  # Fills the caches of files and bytecode
    for number in range(rounds):
        for workload in workloads:
            if workload == "install" and number:
                continue
            names = [name for name in environments if name in WORKLOADS[workload]]
            for name in reversed(names) if number % 2 else names:
                print(f"Round {number + 1}: {workload}, {name}", file=sys.stderr)
                for figure, value in sample(environments[name], workload, name, url).items():
                    samples.setdefault(figure, {}).setdefault(name, []).append(value)
    return samples


def main() -> None:
    options = parse_arguments()
    environments = {
        name: Environment(options.envs / name, REQUIREMENTS[name]) for name in options.contestants
    }
    host = Environment(options.envs / "floor", REQUIREMENTS["floor"])
    with scripted_server(host, "harness.server") as url:
        samples = measure(environments, options.workloads, options.rounds, url)
    if options.json:
        options.json.write_text(json.dumps(samples, indent=2) + "\n")
    print(report(samples))


if __name__ == "__main__":
    main()
