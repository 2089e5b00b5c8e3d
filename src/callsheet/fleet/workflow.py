"""A run's workflow, and all that Temporal is told of the run.

Open workflows are replayed against this code, so a change to its steps needs `workflow.patched`.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

ADVANCE, STOP = "callsheet.advance", "callsheet.stop"
NO_DEPS = "null"

_HEARTBEAT_TIMEOUT = timedelta(seconds=25)  # after which a worker is taken for dead
_NO_DEADLINE = timedelta(days=365)  # Temporal demands one; a run's own is `Limits.seconds`
_RETRIES = RetryPolicy(maximum_interval=timedelta(seconds=10))
_FIRST_RECHECK_SECONDS = 60.0


@dataclass(frozen=True)
class Order:
    """`deps` is JSON text. With `NO_DEPS`, a run keeps those that it was given last."""

    run_id: str
    deps: str = NO_DEPS


@dataclass(frozen=True)
class Progress:
    """`status` is a run's, or "queued". `expiry` is the seconds until a call's wait runs out."""

    status: str
    expiry: float | None = None


@workflow.defn(name="callsheet.run")
class RunWorkflow:
    @workflow.init
    def __init__(self, order: Order) -> None:
        self._order = order
        self._is_woken = self._is_cancelled = False
        self._recheck = _FIRST_RECHECK_SECONDS

    @workflow.run
    async def run(self, order: Order) -> None:
        while await self._step() or self._is_woken or self._is_cancelled:
            if workflow.info().is_continue_as_new_suggested() and not self._is_cancelled:
                workflow.continue_as_new(self._order)

    @workflow.signal
    def wake(self) -> None:
        self._is_woken, self._recheck = True, _FIRST_RECHECK_SECONDS

    @workflow.signal
    def resume(self, deps: str) -> None:
        self._order = replace(self._order, deps=deps)
        self.wake()

    @workflow.signal
    def cancel(self) -> None:
        self._is_cancelled = True

    async def _step(self) -> bool:
        """One activity, and the wait that follows it. False means that the run is over."""
        self._is_woken = False  # first, so that news that comes during the activity counts
        if self._is_cancelled:
            await self._start(STOP)
            self._is_cancelled = False
            return False
        advancing = self._start(ADVANCE)
        await workflow.wait_condition(lambda: advancing.done() or self._is_cancelled)
        if self._is_cancelled:
            advancing.cancel()
            return True
        if advancing.exception() and self._is_woken:  # resumed since it failed
            return True
        progress = advancing.result()
        if progress.status == "waiting":
            await self._sleep(progress.expiry)
        return progress.status in ("waiting", "queued")

    def _start(self, activity: str) -> workflow.ActivityHandle[Progress]:
        return workflow.start_activity(
            activity,
            self._order,
            result_type=Progress,
            start_to_close_timeout=_NO_DEADLINE,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=_RETRIES,
        )

    async def _sleep(self, expiry: float | None) -> None:
        # No signal comes if another caller acts on the decision first, so look, ever less often.
        seconds = min(self._recheck, expiry or self._recheck)
        self._recheck += seconds
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: self._is_woken or self._is_cancelled, timeout=seconds
            )
