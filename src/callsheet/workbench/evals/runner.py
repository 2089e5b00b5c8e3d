"""Ask every case that has no reply yet."""

import asyncio
from collections.abc import Callable, Sequence

from callsheet.workbench.evals.asking import Asker
from callsheet.workbench.evals.cases import Case
from callsheet.workbench.evals.results import Result, ResultsFile

GIVE_UP_AFTER = 5  # provider failures in a row


def remaining(cases: Sequence[Case], file: ResultsFile) -> list[Case]:
    """Those that failed come last, so that they cannot keep the others from being asked."""
    asked = file.results
    new = [case for case in cases if case.id not in asked]
    return new + [case for case in cases if case.id in asked and asked[case.id].failure]


async def ask_all(
    asker: Asker,
    cases: Sequence[Case],
    record: Callable[[Result], None],
    concurrency: int,
) -> None:
    queue = iter(cases)
    failures = 0

    async def work() -> None:
        nonlocal failures
        while failures < GIVE_UP_AFTER and (case := next(queue, None)):
            result = await asker.ask(case)
            failures = failures + 1 if result.failure else 0
            record(result)

    try:
        async with asyncio.TaskGroup() as workers:
            for _ in range(min(concurrency, len(cases))):
                workers.create_task(work())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
