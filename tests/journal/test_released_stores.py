"""Runs that a release left midway, on SQLite and PostgreSQL, are read and resumed by this code."""

import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from fixtures.make_release_stores import FOLDER, Shop
from play import outcomes, told

from callsheet import Store
from callsheet.testing import call

pytest.importorskip("pydantic_monty")

RECORDS = "SELECT run_id, body FROM {} ORDER BY position"


@pytest.fixture(params=["release-0.1.0.db", "release-0.1.0.sql"])
def released(request, path):
    """Where a copy of the store is, and its records as the release wrote them."""
    source = FOLDER / request.param
    if source.suffix == ".db":
        shutil.copy(source, path)
        with closing(sqlite3.connect(path)) as db:
            return path, db.execute(RECORDS.format("records")).fetchall()
    psycopg = pytest.importorskip("psycopg")
    url = request.getfixturevalue("postgres_url")
    with psycopg.connect(url) as db:
        db.execute(source.read_text("utf-8"))
        return url, db.execute(RECORDS.format("callsheet.records")).fetchall()


@pytest.fixture
def store(released):
    with Store(released[0]) as store:
        yield store


@pytest.fixture
def shop():
    return Shop()


def resume(shop, store, run_id, *steps, prompt=None, clerk=()):
    return shop.agent(store, *steps, "Done.", clerk=clerk).resume(run_id, prompt)


def refund_in_a_new_run(shop, store, order):
    return shop.agent(store, call("refund", order=order), "Done.").run("Again.").calls[0]


def test_every_run_is_listed_loaded_and_exported_as_it_was_left(store, released):
    assert [(run.id, run.status, run.calls, run.pending) for run in store.runs()] == [
        ("crashed", "stopped", 3, 0),
        ("unknown", "done", 2, 0),
        ("once", "done", 1, 0),
        ("edited", "waiting", 1, 0),
        ("subagent", "waiting", 3, 1),
        ("script", "waiting", 3, 1),
    ]
    assert [run.id for run in store.runs("waiting")] == ["edited", "subagent", "script"]

    for summary in store.runs():
        run = store.load(summary.id)
        assert (run.status, len(run.calls)) == (summary.status, summary.calls)
        written = [json.loads(body) for run_id, body in released[1] if run_id == run.id]
        assert store.export(run.id)["records"] == written

    for run_id, outer, to in [("script", "run_code", "bo"), ("subagent", "clerk", "ed")]:
        run = store.load(run_id)
        assert (run.calls[0].name, outcomes(run)) == (outer, [None, "ok", None])
        assert [(c.arguments["to"], c.parent) for c in run.pending] == [(to, run.calls[0].id)]
    assert store.load("once").output == "Refunded."
    assert outcomes(store.load("unknown")) == ["unknown", "unknown"]


def test_a_paused_script_waits_for_its_approval_and_goes_on_from_there(shop, store):
    run = resume(shop, store, "script")
    assert (run.status, shop.effects) == ("waiting", [])
    store.approve(run.id, run.pending[0].id)
    run = resume(shop, store, "script")
    assert shop.effects == [("pay", "bo", 500, "Café"), ("pay", "cy", 20, "Café")]
    assert (run.output, outcomes(run)) == ("Done.", ["ok"] * 4)
    assert json.loads(told(run)[0]) == ["Paid ada 10.", "Paid bo 500.", "Paid cy 20."]


def test_a_paused_subagent_goes_on_with_its_own_conversation(shop, store):
    def report(request):
        results = [m.results[0].text for m in request.messages if m.role == "tool"]
        return " ".join([request.messages[0].text, *results])

    store.approve("subagent", store.load("subagent").pending[0].id)
    run = resume(shop, store, "subagent", clerk=[report])
    assert shop.effects == [("pay", "ed", 600, "Café")]
    assert (run.output, told(run)) == ("Done.", ["Pay Di and Ed. Paid di 30. Paid ed 600."])


def test_an_edited_approval_runs_as_edited_and_only_once(shop, store):
    for _ in range(2):
        run = resume(shop, store, "edited")
        assert shop.effects == [("pay", "flo", 700, "Café")]
        assert (run.output, run.calls[0].arguments["cents"]) == ("Done.", 700)


def test_a_crashed_write_is_unknown_and_only_the_call_after_it_runs(shop, store):
    run = resume(shop, store, "crashed")
    assert (run.output, outcomes(run)) == ("Done.", ["ok", "unknown", "ok"])
    assert run.calls[0].value == {"refunded": "B-1"}
    assert shop.effects == [("refund", "B-3")]


def test_a_key_that_was_used_or_may_have_been_still_holds(shop, store):
    assert refund_in_a_new_run(shop, store, "A-1").value == {"refunded": "A-1"}
    for order in ("B-2", "C-2"):  # one was cut off by the crash, and one timed out
        assert refund_in_a_new_run(shop, store, order).outcome != "ok"
    store.delete("once")
    assert refund_in_a_new_run(shop, store, "A-1").outcome == "denied"
    assert refund_in_a_new_run(shop, store, "D-1").outcome == "ok"
    assert shop.effects == [("refund", "D-1")]


def test_a_repeat_of_an_unknown_call_needs_approval_and_keeps_its_idempotency_key(shop, store):
    run = resume(shop, store, "unknown", call("charge", order="C-1"), prompt="Try again.")
    assert (run.status, shop.effects) == ("waiting", [])
    store.approve(run.id, run.pending[0].id)
    run = resume(shop, store, "unknown")
    assert (run.output, shop.effects) == ("Done.", [("charge", "C-1")])
    assert f"The bank did not answer {shop.idempotency_keys[0]}." in told(run)[0]
