from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import httpx
import pytest
from chat_shop import ShopModel, User, mounted, shop_agent, shop_chat


@pytest.fixture
async def open_shop(tmp_path):
    """Start a server in this process. Several share one store, as a server's workers do."""

    @asynccontextmanager
    async def running(agent_options, options):
        model = ShopModel(tmp_path)
        async with shop_agent(tmp_path, model, **agent_options) as agent:
            chat = shop_chat(agent, **options)
            transport = httpx.ASGITransport(mounted(chat))
            async with httpx.AsyncClient(
                transport=transport, base_url="http://shop/chat"
            ) as client:
                people = {"ada": "acme/ada", "bo": "acme/bo", "manager": "acme"}
                users = {name: User(client, who) for name, who in people.items()}
                async with AsyncExitStack() as life:
                    await life.enter_async_context(chat.lifespan())
                    parts = {"agent": agent, "model": model, "chat": chat, "client": client}
                    yield SimpleNamespace(**parts, **users, shut_down=life.aclose)

    async with AsyncExitStack() as stack:

        async def open_shop(agent_options=None, **options):
            return await stack.enter_async_context(running(agent_options or {}, options))

        yield open_shop


@pytest.fixture
async def shop(open_shop):
    return await open_shop()


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr("callsheet.web.hosts.SWEEP_SECONDS", 0.05)
    monkeypatch.setattr("callsheet.web.hosts.SHUTDOWN_SECONDS", 0.1)
