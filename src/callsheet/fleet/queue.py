"""One task queue at one Temporal server, and the store that its runs are in."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.service import RPCError, RPCStatusCode

from callsheet.agent import Agent, runner_of
from callsheet.errors import CallsheetError, UsageError
from callsheet.fleet.workflow import Order, RunWorkflow

_LOCAL = "127.0.0.1:7233"
_RPC_SECONDS = 5.0


class Queue:
    def __init__(self, agent: Agent, address: str | None, name: str) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"A fleet runs an `Agent`, not a {type(agent).__name__}.")
        store = runner_of(agent).store
        if store is None:
            raise UsageError(
                "This agent has no store, and a fleet's workers and clients meet in one. "
                'Give it `store="postgresql://..."`, or a SQLite file if all are on one machine.'
            )
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"{name!r} does not name a queue. Give some printable text.")
        self.name = name
        self.store = store
        self._config = _settings()
        self.address = self._config["target_host"] = (
            address or self._config.get("target_host") or _LOCAL
        )
        self._client: Client | None = None

    async def client(self) -> Client:
        if self._client is None:
            with self.explained(RuntimeError, ValueError):
                self._client = await Client.connect(**self._config)
        return self._client

    async def check(self) -> None:
        """Raise unless Temporal has the namespace and the store can be used."""
        client = await self.client()
        with self.explained():
            request = DescribeNamespaceRequest(namespace=client.namespace)
            await client.workflow_service.describe_namespace(request, retry=True)
        await self.store.decided(1)

    async def start(
        self, order: Order, signal: str | None = None, *arguments: str
    ) -> WorkflowHandle[RunWorkflow, None]:
        """Start the run's workflow unless it is open, and signal it in the same step."""
        client = await self.client()
        with self.explained():
            return await client.start_workflow(
                RunWorkflow.run,
                order,
                id=self.workflow_id(order.run_id),
                task_queue=self.name,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                start_signal=signal,
                start_signal_args=arguments,
            )

    async def wake(self, run_id: str) -> bool:
        """Have the run's workflow look at its journal. False means that it has no open one."""
        handle = (await self.client()).get_workflow_handle(self.workflow_id(run_id))
        with self.explained():
            try:
                timeout = timedelta(seconds=_RPC_SECONDS)
                await handle.signal(RunWorkflow.wake, rpc_timeout=timeout)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND:
                    return False
                raise
        return True

    async def lacks(self, run_id: str) -> bool:
        """Whether Temporal says that the run has no open workflow. False if it does not answer."""
        with suppress(CallsheetError, TimeoutError):
            async with asyncio.timeout(_RPC_SECONDS):
                handle = (await self.client()).get_workflow_handle(self.workflow_id(run_id))
                try:
                    return (await handle.describe()).status != WorkflowExecutionStatus.RUNNING
                except RPCError as error:
                    return error.status == RPCStatusCode.NOT_FOUND
        return False

    def workflow_id(self, run_id: str) -> str:
        return f"{quote(self.name, safe='')}/{run_id}"

    @contextmanager
    def explained(self, *others: type[Exception]) -> Iterator[None]:
        kinds: tuple[type[Exception], ...] = (RPCError, *others)
        try:
            yield
        except kinds as error:
            raise CallsheetError(
                f"Temporal at {self.address} cannot be used: {error}\n"
                "Check the address and that the server is up, then try again."
            ) from error


def _settings() -> ClientConnectConfig:
    try:
        return ClientConfig.load_client_connect_config()
    except Exception as error:  # the SDK does not export its class
        detail = str(error).partition("\n")[0]  # the rest quotes the file, which may hold a key
        raise UsageError(
            f"Temporal's settings cannot be read: {detail}. "
            "Check the TEMPORAL_ variables and the profile."
        ) from None
