"""callsheet beside five frameworks and a bare loop: python benchmarks/compare.py

Needs Linux and uv. Prints Markdown; docs/evidence.md explains the workloads.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

from harness.environments import DEFAULT_FOLDER, REQUIREMENTS, Environment, scripted_server
from harness.report import Samples, report
from harness.sampling import Sampler
from harness.setups import ON_MESSAGES, ON_SQLITE, PEERS, READS, SETUPS, WRITES


@dataclass(frozen=True)
class Workload:
    function: str  # In harness/workloads.py
    setups: tuple[str, ...] = ()  # Those measured in every round
    once: tuple[str, ...] = ()  # Those for which one sample is enough, as it is long or exact
    slices: int = 1  # Measurements that make up a sample
    samples: int = 1  # In a round
    covers: tuple[str, ...] = ()  # Workloads whose figures it gives too


EVERYONE = tuple(REQUIREMENTS)
PAIR = ("floor", "callsheet")
IN_MEMORY = (*PAIR, ON_MESSAGES, *PEERS)
WORKLOADS = {
    "install": Workload("install", once=(*PAIR, *PEERS)),
    "turn": Workload("turn", IN_MEMORY, slices=10, covers=("cold",)),
    "sqlite": Workload("turn", (*IN_MEMORY, *ON_SQLITE), slices=10, covers=("turn", "cold")),
    "syncs": Workload("syncs", once=(READS, WRITES)),
    "long": Workload("long", PAIR, once=PEERS, slices=6),
    # Not in slices, as a second one would find its 500 connections open.
    "concurrent": Workload("concurrent", PAIR, once=PEERS, samples=3),
    "cold": Workload("cold", (*PAIR, *PEERS)),
    "overlap": Workload("overlap", PAIR, once=PEERS),
    "define": Workload("define", PAIR, once=PEERS),
    "memory": Workload("memory", PAIR),
    "argument": Workload("argument", PAIR),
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


def measure(sampler: Sampler, workloads: list[str], contestants: list[str], rounds: int) -> Samples:
    samples: Samples = {}

    def present(setups: tuple[str, ...]) -> list[str]:
        return [
            name for name in SETUPS if name in setups and SETUPS[name].contestant in contestants
        ]

    def take(function: str, names: list[str], slices: int = 1) -> None:
        for name, figures in sampler.together(function, names, slices).items():
            for figure, value in figures.items():
                samples.setdefault(figure, {}).setdefault(name, []).append(value)

    covered = {each for title in workloads for each in WORKLOADS[title].covers}
    # `install` always runs, and first, to fill the caches of files and bytecode for the cold start.
    workloads = [title for title in WORKLOADS if title in {"install", *workloads} - covered]
    for number in range(rounds):
        for title in workloads:
            print(f"Round {number + 1}: {title}", file=sys.stderr)
            workload = WORKLOADS[title]
            names = present(workload.setups)
            for sample in range(number * workload.samples, (number + 1) * workload.samples):
                take(workload.function, names[::-1] if sample % 2 else names, workload.slices)
            if number == 0:
                for name in present(workload.once):
                    take(workload.function, [name])
    return samples


def main() -> None:
    options = parse_arguments()
    environments = {
        name: Environment(options.envs / name, REQUIREMENTS[name]) for name in options.contestants
    }
    host = Environment(options.envs / "floor", REQUIREMENTS["floor"])
    with scripted_server(host, "harness.server") as url:
        # Stores go beside the environments, as the system's temporary folder may not be on a disk.
        sampler = Sampler(environments, url, scratch=options.envs)
        samples = measure(sampler, options.workloads, options.contestants, options.rounds)
    if options.json:
        options.json.write_text(json.dumps(samples, indent=2) + "\n")
    print(report(samples))


if __name__ == "__main__":
    main()
