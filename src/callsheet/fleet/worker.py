"""A worker process: it takes runs from a queue, relays news, and drains."""

import asyncio
from collections.abc import Callable
from datetime import timedelta

from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from callsheet.agent import Agent
from callsheet.fleet.activities import Activities, DepsFactory
from callsheet.fleet.queue import Queue
from callsheet.fleet.relay import Relay
from callsheet.fleet.workflow import RunWorkflow

_LONGEST_DRAIN = timedelta(days=1)  # whoever sent SIGTERM decides when to send SIGKILL


async def work(
    agent: Agent,
    queue: Queue,
    make_deps: DepsFactory | None,
    runs: int,
    drain: asyncio.Event,
    announce: Callable[[], None],
) -> None:
    """Advance up to `runs` runs at once until `drain` is set, then hand them over."""
    await queue.check()
    activities = Activities(agent, queue, make_deps)
    worker = Worker(
        await queue.client(),
        task_queue=queue.name,
        workflows=[RunWorkflow],
        activities=[activities.advance, activities.stop],
        # The sandbox would import callsheet anew for each run, to guard a few lines of our own.
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_concurrent_activities=runs,
        max_heartbeat_throttle_interval=timedelta(seconds=1),  # the activities set the pace
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=2),
        graceful_shutdown_timeout=_LONGEST_DRAIN,
    )
    async with worker, asyncio.TaskGroup() as tasks:
        relaying = tasks.create_task(Relay(queue).run())
        announce()
        await drain.wait()
        relaying.cancel()
