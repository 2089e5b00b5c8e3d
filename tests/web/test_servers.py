"""Real servers: the npm clients against one, and several that share a store."""

import asyncio
import os
import shutil
import subprocess
from pathlib import Path

import httpx
import pytest
from chat_shop import User, paid, served, text_of, texts

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("package", "script"), [("ai", "ai_sdk"), ("@ag-ui/client", "ag_ui")])
def test_the_real_client(tmp_path, package, script):
    installed = Path(os.environ.get("CALLSHEET_NPM", ""), "node_modules", package)
    if not (shutil.which("node") and installed.is_dir()):
        pytest.skip(f"CALLSHEET_NPM does not name a folder where npm installed {package}")
    path = Path(__file__).parent / "clients" / f"{script}.mjs"
    with served(tmp_path) as (_, url):
        done = subprocess.run(["node", path, url, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    for scenario in ("an approval", "a browser tool", "a reconnect", "a stop"):
        assert f"passed: {scenario}\n" in done.stdout


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    return request.getfixturevalue("postgres_url") if request.param == "postgres" else ""


async def test_workers_share_the_conversations_and_take_over_from_one_that_dies(tmp_path, store):
    """One worker has a port of its own, so that the test knows which one to kill."""
    with (
        served(tmp_path, store) as (doomed, first),
        served(tmp_path, store, workers=2) as (_, second),
    ):
        async with (
            httpx.AsyncClient(base_url=first, timeout=60, trust_env=False) as one,
            httpx.AsyncClient(base_url=second, timeout=60, trust_env=False) as two,
        ):
            adas = [User(client, "acme/ada") for client in (one, two)]
            managers = [User(client, "acme") for client in (one, two)]

            async def refund_through_both(chat):
                await asyncio.gather(*(a.say(f"refund {chat}", chat=chat, id="m") for a in adas))
                decision = {"id": "call_1:1", "approved": True}
                *said, _, _ = await asyncio.gather(
                    *(ada.say(f"hi {n}", chat=chat, id=f"hi{n}") for n, ada in enumerate(adas)),
                    *(manager.post(f"/{chat}/decisions", decision) for manager in managers),
                )
                assert [response.status_code for response in said] == [200, 200]
                history = await adas[0].at_rest(chat)
                assert history["status"] == "done"
                assert [texts(history).count(f"hi {n}") for n in (0, 1)] == [1, 1]

            chats = [f"c{number}" for number in range(8)]
            await asyncio.gather(*map(refund_through_both, chats))
            assert sorted(paid(tmp_path)) == [f"{chat} for ada" for chat in chats]

            message = {"id": "m", "role": "user", "parts": [{"type": "text", "text": "slow go"}]}
            body = {"id": "last", "messages": [message]}
            async with one.stream("POST", "/", json=body, headers=adas[0].headers) as stream:
                lines = stream.aiter_lines()
                while "One, " not in await anext(lines):
                    pass
                watching = asyncio.create_task(adas[1].get("/last/stream"))
                doomed.kill()
            (tmp_path / "go").touch()
            assert text_of(await watching) == "One, two."
