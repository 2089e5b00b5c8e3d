"""Samples of one workload, from processes that are all warmed up first and then take turns."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory, TemporaryFile

from harness.environments import Environment
from harness.setups import SETUPS

Figures = dict[str, float]


class Sampler:
    def __init__(self, environments: dict[str, Environment], url: str, scratch: Path) -> None:
        self._environments, self._url, self._scratch = environments, url, scratch

    def together(self, workload: str, names: list[str], slices: int) -> dict[str, Figures]:
        """A sample for each setup: the mean of its slices, which alternate with the others'.

        A median would leave out the costs that come seldom, such as a full garbage collection.
        """
        taken: dict[str, list[Figures]] = {name: [] for name in names}
        with ExitStack() as stack:
            measure = {name: stack.enter_context(self._process(workload, name)) for name in names}
            for number in range(slices):
                for name in reversed(names) if number % 2 else names:
                    taken[name].append(measure[name]())
        return {
            name: {figure: mean(each[figure] for each in figures) for figure in figures[0]}
            for name, figures in taken.items()
        }

    @contextmanager
    def _process(self, workload: str, name: str) -> Iterator[Callable[[], Figures]]:
        """Waits until the process is warm, and gives a function that has it measure once."""

        def read_line() -> str:
            if line := process.stdout.readline():
                return line
            errors.seek(0)
            sys.exit(f"{errors.read()}\nThe workload `{workload}` failed for {name}.")

        def measure() -> Figures:
            print(file=process.stdin, flush=True)
            return json.loads(read_line())

        environment = self._environments[SETUPS[name].contestant]
        arguments = "harness.workloads", workload, name, self._url, time.time()
        with (
            TemporaryDirectory(dir=self._scratch) as folder,
            TemporaryFile("w+") as errors,
            environment.start(*arguments, cwd=Path(folder), stderr=errors.fileno()) as process,
        ):
            try:
                read_line()
                yield measure
            finally:
                process.kill()
