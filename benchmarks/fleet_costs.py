"""What a run costs in Temporal's billable actions, and how long a killed process keeps its runs.

    python benchmarks/fleet_costs.py

Actions are counted by the server itself, in its `action` metric. Prints the figures of
docs/evidence.md.
"""

import asyncio
import re
import sys
import time
from collections import Counter
from pathlib import Path
from urllib.request import urlopen

sys.path.append(str(Path(__file__).parents[1] / "scripts"))

from fleet_rig import Rig, rigged

# The plan of each run, and the seconds that each of its replies and calls takes.
RUNS = {
    "A run of under a second": (["write"], 0),
    "A run of 30 seconds": (["write"], 10),
    "A short run with one approval": (["pay"], 0),
}


def actions(rig: Rig) -> Counter[str]:
    with urlopen(rig.temporal.metrics_url) as response:
        metrics = response.read().decode()
    counts: Counter[str] = Counter()
    for labels, count in re.findall(r"^action\{(.*)\} (\S+)$", metrics, re.MULTILINE):
        named = dict(re.findall(r'(\w+)="([^"]*)"', labels))
        if named["namespace"] == "default":
            counts[named["action_type"]] += int(float(count))
    return counts


async def count_actions() -> None:
    async with rigged() as rig:
        await rig.start_worker()
        for name, (tools, seconds) in RUNS.items():
            before = actions(rig)
            await rig.submit(name, tools, seconds)
            while (run := await rig.fleet.aresult(name)).pending:
                await rig.store.aapprove(run.id, run.pending[0].id)
            await asyncio.sleep(3)  # for the workflow to close, and the metrics to be published
            used = actions(rig) - before
            print(f"{name}: {used.total()} actions, {dict(used)}")


async def time_takeover(*, is_pooled: bool) -> None:
    async with rigged(is_pooled=is_pooled) as rig:
        await rig.start_worker()
        await rig.submit("run", ["write"], seconds=600)
        while not rig.ledger.entries():  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        rig.kill_workers()
        killed = time.monotonic()
        while await rig.store.aruns("running"):  # noqa: ASYNC110
            await asyncio.sleep(0.05)
        way = "through PgBouncer" if is_pooled else "connected directly"
        print(f"A killed worker's run is free, {way}, after {time.monotonic() - killed:.1f} s")


async def main() -> None:
    await count_actions()
    for is_pooled in (False, True):
        await time_takeover(is_pooled=is_pooled)


if __name__ == "__main__":
    asyncio.run(main())
