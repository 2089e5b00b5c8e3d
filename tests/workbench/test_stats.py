import json
import re
import subprocess
import sys
from typing import Annotated, Literal
from uuid import UUID

import pytest
from play import play
from pydantic import AfterValidator, Field

from callsheet import Reply, Store, Tool, ToolError, Usage
from callsheet.journal.opening import storage_behind
from callsheet.journal.records import Began, Binding, Proposed, Started
from callsheet.messages import ToolCall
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
        assert [row.calls for row in await stats.run_stats(storage_behind(opened))] == [1, 3, 13]


async def test_paging_outlasts_the_deletion_of_a_pages_last_run(tmp_path, monkeypatch):
    monkeypatch.setattr(stats, "_PAGE", 2)
    ids = [play([], store=tmp_path / "runs.db").id for _ in range(4)]
    seen = []
    async with Store(tmp_path / "runs.db") as opened:
        async for run, _ in stats._journals(storage_behind(opened), None):
            seen.append(run.id)
            if len(seen) == 2:
                await storage_behind(opened).delete(run.id)
    assert seen == ids[::-1]


async def mistakes_of(tool, values, path):
    play([tool], [call("send", x=value) for value in values], store=path / "runs.db")
    return (await only_row(path / "runs.db")).mistakes


def refuse(value):
    raise ValueError(f"{value} does not match a city")


@pytest.mark.parametrize(
    ("hint", "values", "kind"),
    [
        (int, ["one", "greater than 2"], "wrong type"),
        (Literal["a. b", "c"], ["x", "y"], "not an allowed value"),
        (Annotated[int, Field(lt=3)], [7, 8], "out of range"),
        (Annotated[str, Field(max_length=1)], ["xx", "yyy"], "wrong length"),
        (UUID, ["x", "y"], "wrong format"),
        (Annotated[str, AfterValidator(refuse)], ["x", "y"], "refused by a validator"),
    ],
)
async def test_a_functions_mistakes_are_grouped_by_kind(hint, values, kind, tmp_path):
    def send(x: hint): ...

    assert await mistakes_of(send, values, tmp_path) == {f"x: {kind}": 2}


@pytest.mark.parametrize(
    ("schema", "values", "kind"),
    [
        ({"type": "integer"}, ["one", "two"], "wrong type"),
        ({"enum": ["a", "b"]}, ["x", "y"], "not an allowed value"),
        ({"maximum": 3}, [7, 8], "out of range"),
        ({"minItems": 2}, [["x"], ["y"]], "wrong length"),
        ({"pattern": "^a$"}, ["x" * 200, "is not of type"], "wrong format"),
        ({"uniqueItems": True}, [[1, 1], [2, 2]], "invalid"),
    ],
)
async def test_a_schemas_mistakes_are_grouped_by_kind(schema, values, kind, tmp_path):
    parameters = {"type": "object", "properties": {"x": schema}, "required": ["x"]}
    send = Tool.from_schema(name="send", description="Send.", parameters=parameters, handler=str)
    assert await mistakes_of(send, values, tmp_path) == {f"x: {kind}": 2}


async def test_null_for_an_omitted_argument_is_no_mistake(tmp_path):
    def send(x: int = 1): ...

    assert await mistakes_of(send, [None], tmp_path) == {}


@pytest.mark.parametrize(
    ("arguments", "mistake"),
    [
        ({'a"b': 1}, 'a"b: unknown name'),
        ({"n" * 500: 1}, "n+…: unknown name"),
        ({"x": [1, "- y: wrong length"]}, "x: wrong type"),
    ],
)
async def test_a_mistake_is_named_by_its_parameter(arguments, mistake, tmp_path):
    def send(x: tuple[int, ...] = ()): ...

    play([send], [call("send", **arguments)], store=tmp_path / "runs.db")
    (found,) = (await only_row(tmp_path / "runs.db")).mistakes
    assert re.fullmatch(mistake, found)


async def only_row(path):
    async with Store(path) as opened:
        (row,) = await stats.tool_stats(storage_behind(opened))
    return row


async def test_messages_that_differ_in_an_id_count_as_one_and_lead_to_runs(tmp_path):
    def fail(why: str):
        raise ToolError(why, fixable=False)

    path, whys = tmp_path / "runs.db", ["HTTP 404", "HTTP 500", *(f"No A-{n}" for n in range(4))]
    runs = [play([fail], call("fail", why=why), store=path).id for why in whys]
    assert [(m.text, m.count, m.runs) for m in (await only_row(path)).messages] == [
        ("No A-3", 4, runs[:2:-1]),
        ("HTTP 500", 1, [runs[1]]),
        ("HTTP 404", 1, [runs[0]]),
    ]


async def test_a_write_that_was_cut_off_counts_until_it_is_settled(tmp_path):
    async with Store(tmp_path / "runs.db") as store:
        lease = await storage_behind(store).acquire("r", new=True)
        lease.append(Began("nonce"))
        lease.append(Proposed(Reply(calls=(ToolCall("c", "ship", {}),))))
        lease.append(Started("c", Binding("ship", 1, {}), "write"))
        await lease.commit()
        assert await stats.tool_stats(storage_behind(store)) == []
        await lease.release()
        assert (await only_row(tmp_path / "runs.db")).failures == {"interrupted": 1}
        await store.asettle("r", "c", value="Shipped.")
        row = await only_row(tmp_path / "runs.db")
        assert (row.calls, row.errors) == (1, 0)
