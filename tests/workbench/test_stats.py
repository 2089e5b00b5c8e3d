import json
import subprocess
import sys
from typing import Literal

import pytest
from play import play

from callsheet import Reply, Store, ToolError, Usage
from callsheet.testing import call
from callsheet.workbench import stats


def ship(speed: Literal["slow", "fast"], chars: int = 1):
    if chars == 0:
        raise ToolError("Nothing to ship.")
    return "x" * chars


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("stats") / "runs.db"
    good = [call("ship", speed="slow", chars=chars) for chars in range(11)]
    play([ship], good, [call("ship", speed=speed) for speed in ("quick", "now")], store=path)
    play([ship], [call("ship"), call("sh\x1b[2Jip"), call("post")], store=path)
    cached = Usage(input=1000, output=100, cached=750)
    counted = Reply(calls=(call("ship"),), usage=cached)
    play([ship], counted, store=path)
    return path


def command(store, *options):
    line = [sys.executable, "-m", "callsheet", "stats", "--store", str(store), *options]
    return subprocess.check_output(line, text=True)


def test_by_tool(store):
    shipping, invented = json.loads(command(store, "--json"))
    assert (shipping["tool"], shipping["calls"], shipping["errors"]) == ("ship", 15, 5)
    assert shipping["failures"] == {"invalid_arguments": 4, "tool_error": 1}
    assert shipping["result_chars"] == {"p50": 5, "p90": 9, "p99": 10}
    assert 0 < shipping["latency"]["p50"] <= shipping["latency"]["p99"]
    assert sorted(shipping["mistakes"].values()) == [2, 2]
    assert not any("quick" in mistake for mistake in shipping["mistakes"])
    assert (invented["tool"], invented["calls"]) == ("(unknown tool)", 2)


def test_text_is_inert(store):
    text = command(store)
    assert "5 (33%)" in text
    assert "called sh\\x1b[2Jip" in text


def test_by_run(store):
    (newest,) = json.loads(command(store, "--by", "run", "--runs", "1", "--json"))
    assert (newest["calls"], newest["cached_tokens"]) == (1, 750)
    assert newest["cache_hit_rate"] == 750 / newest["input_tokens"]


async def test_paging_misses_no_run(store, monkeypatch):
    monkeypatch.setattr(stats, "_PAGE", 2)
    async with Store(store) as opened:
        assert [row.calls for row in await stats.run_stats(opened.storage)] == [1, 3, 13]
