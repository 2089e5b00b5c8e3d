import asyncio
import json
import sys
from pathlib import Path

import pytest
import yaml

from callsheet.mcp import MCP

SHOP = Path(__file__).with_name("shop_server.py")


class Guard:
    """Two shops, `a` and `b`, with the policy that is proposed for them, in a folder."""

    def __init__(self, folder):
        self.folder = folder
        self.config, self.store = folder / "mcp.json", folder / "runs.db"
        self.policy_file = folder / "policy.yaml"
        command = {"command": sys.executable}
        entries = {name: command | {"args": ["-S", str(SHOP), str(folder), name]} for name in "ab"}
        self.config.write_text(json.dumps({"mcpServers": entries}))
        self.policy = None

    def terms(self, tool, server="a"):
        return self.policy["servers"][server]["tools"][tool]

    def save(self):
        self.policy_file.write_text(yaml.safe_dump(self.policy))

    def server(self):
        from callsheet.mcp.server.policy_file import read_policy
        from callsheet.mcp.server.service import make_server

        self.save()
        policy = read_policy(self.policy_file)
        return make_server(MCP.from_config(self.config), self.store, policy=policy)

    def host(self, user=None, name="editor", **options):
        """The official client, on a new guard over the same store."""
        from mcp import Client, types

        info = types.Implementation(name=name, version="1")
        return Client(self.server(), client_info=info, elicitation_callback=user, **options)

    def ledger(self):
        file = self.folder / "ledger"
        return file.read_text().splitlines() if file.exists() else []

    async def until_paid(self, times=1):
        while len(self.ledger()) < times:  # noqa: ASYNC110
            await asyncio.sleep(0.01)


class User:
    """Gives the same answer to each question, and keeps the questions."""

    def __init__(self, action="accept", content=None):
        self.action, self.content, self.asked = action, content, []

    async def __call__(self, _, question):
        from mcp import types

        self.asked.append(question)
        return types.ElicitResult(action=self.action, content=self.content)


@pytest.fixture(scope="session")
def proposed(tmp_path_factory):
    pytest.importorskip("mcp")
    from callsheet.mcp.server.policy_draft import draft_policy

    servers = MCP.from_config(Guard(tmp_path_factory.mktemp("shops")).config)
    return asyncio.run(draft_policy(servers)).text


@pytest.fixture
def guard(tmp_path, proposed):
    made = Guard(tmp_path)
    made.policy = yaml.safe_load(proposed)
    return made


@pytest.fixture
def user():
    return User()


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    """The SDK's names for revisions 2025-11-25 and 2026-07-28."""
    return request.param
