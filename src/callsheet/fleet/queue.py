"""One task queue at one Temporal server, and the store that its runs are in."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from temporalio.client import Client
from temporalio.envconfig import ClientConfig
from temporalio.service import RPCError

from callsheet.agent import Agent
from callsheet.errors import CallsheetError, UsageError

_LOCAL = "127.0.0.1:7233"


class Queue:
    def __init__(self, agent: Agent, address: str | None, name: str) -> None:
        if not isinstance(agent, Agent):
            raise UsageError(f"A fleet runs an `Agent`, not a {type(agent).__name__}.")
        if agent._store is None:
            raise UsageError(
                "This agent has no store, and a fleet's workers and clients meet in one. "
                'Give it `store="postgresql://..."`, or a SQLite file if all are on one machine.'
            )
        if not (isinstance(name, str) and name.strip() and name.isprintable()):
            raise UsageError(f"{name!r} does not name a queue. Give some printable text.")
        self.name = name
        self.store = agent._store
        self._config = ClientConfig.load_client_connect_config()
        self.address = self._config["target_host"] = (
            address or self._config.get("target_host") or _LOCAL
        )
        self._client: Client | None = None

    async def client(self) -> Client:
        if self._client is None:
            with self.explained(RuntimeError, ValueError):
                self._client = await Client.connect(**self._config)
        return self._client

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
