from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from mcp_client.stubs import Stub

from callsheet.mcp import MCP


@pytest.fixture(autouse=True)
def needs_the_extra():
    if find_spec("mcp") is None:
        pytest.skip("the mcp extra is not installed")


@pytest.fixture
def stub(tmp_path):
    return lambda *tools, name="a", **plan: Stub(tmp_path / f"{name}.json", tools, **plan)


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(MCP(*args, **options))
