"""The recipes' servers answer requests. `test_docs.py` shows only that they can be built."""

import re
from pathlib import Path

import httpx
import pytest

from callsheet.testing import LoopbackProvider, call

pytest.importorskip("fastapi")

RECIPES = (Path(__file__).parents[1] / "docs" / "recipes.md").read_text("utf-8")


@pytest.fixture
def recipe(tmp_path, monkeypatch):
    """Run the block under a heading, with its hosted model's name leading to `provider`."""

    def run(heading, provider):
        monkeypatch.chdir(tmp_path)
        for name in ("anthropic", "openai"):
            monkeypatch.setenv(f"{name.upper()}_BASE_URL", provider.base_url(name))
            monkeypatch.setenv(f"{name.upper()}_API_KEY", "dummy")
        names = {}
        exec(re.search(rf"(?s)## {heading}\n.*?```python\n(.*?)```", RECIPES)[1], names)
        transport = httpx.ASGITransport(names["app"])
        return names, httpx.AsyncClient(transport=transport, base_url="http://app")

    return run


async def test_the_chat_answers(recipe):
    message = {"id": "m1", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
    with LoopbackProvider("Welcome") as provider:
        names, client = recipe("A web chat", provider)
        async with names["agent"], names["app"].lifespan(names["app"]), client:
            response = await client.post("/", json={"id": "chat-1", "messages": [message]})
    assert "Welcome" in response.text


async def test_the_webhook_finishes_the_run_once(recipe, monkeypatch):
    monkeypatch.setenv("WEBHOOK_TOKEN", "sesame")
    with LoopbackProvider(call("export_orders", month="May"), "Exported.") as provider:
        names, client = recipe("A webhook", provider)
        async with names["agent"] as agent, client:
            run = await agent.arun("Export May's orders.")
            (job,) = names["jobs"]
            statuses = []
            for token in ("wrong", "sesame", "sesame"):
                response = await client.post(
                    "/exported", json=job | {"rows": 120}, headers={"x-token": token}
                )
                statuses.append((response.status_code, (await agent.aload(run)).status))
            assert statuses == [(401, "waiting"), (200, "done"), (200, "done")]
            assert [each.value for each in (await agent.aload(run)).calls] == [{"rows": 120}]
