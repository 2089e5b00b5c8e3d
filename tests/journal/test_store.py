"""`Store` and agents, on a copy of each store that a version has written."""

import json
import shutil
from typing import get_args

import pytest
from fixtures import make_store
from fixtures.make_store import IMAGE, NATIVE, agent, effects

from callsheet.errors import UsageError
from callsheet.journal.records import Record
from callsheet.store import Store
from callsheet.testing import call


@pytest.fixture(params=sorted(make_store.PATH.parent.glob("store-v*.db")), ids=lambda p: p.stem)
def store(request, path):
    shutil.copy(request.param, path)
    effects.clear()
    with Store(path) as store:
        yield store


async def test_the_current_formats_fixture_has_every_kind_of_record(path):
    shutil.copy(make_store.PATH, path)
    async with Store(path) as store:
        journals = [await store._storage.read(run.id) for run in await store.aruns()]
    kinds = {type(record) for journal in journals for record in journal.records}
    assert kinds == set(get_args(Record))


def test_its_content_is_intact(store):
    assert [(run.id, run.status, run.calls, run.pending) for run in store.runs(limit=6)] == [
        ("crashed", "stopped", 1, 0),
        ("long", "done", 3, 0),
        ("reasoning", "done", 0, 0),
        ("images", "done", 1, 0),
        ("waiting", "waiting", 1, 1),
        ("done", "done", 1, 0),
    ]
    done = store.load("done")
    assert (done.output, done.calls[0].value) == ("Refunded.", {"refunded": "A-1"})
    assert store.load("reasoning").messages[-1].native == NATIVE
    results = store.load("images").messages[2]
    assert results.results[0].images == (IMAGE,)
    assert results.taint.untrusted


def test_its_waiting_run_is_approved_and_resumed(store, path):
    (pending,) = store.load("waiting").pending
    store.approve("waiting", pending.id, by="ops", arguments={"name": "bob"})
    assert agent(path, "Done.").resume("waiting").output == "Done."
    assert effects == ["close bob"]


def test_its_waiting_run_is_denied_and_resumed(store, path):
    store.deny("waiting", store.load("waiting").pending[0].id, reason="No.")
    assert agent(path, "Done.").resume("waiting").calls[0].outcome == "denied"
    assert effects == []


def test_its_crashed_write_is_not_repeated(store, path):
    assert agent(path, "Done.").resume("crashed").calls[0].outcome == "unknown"
    assert effects == []


def test_its_key_holds_even_after_the_run_is_deleted(store, path):
    again = agent(path, *[call("refund", order="A-1"), "Done."] * 2)
    assert again.run("Again.").calls[0].value == {"refunded": "A-1"}
    store.delete("done")
    assert again.run("Again.", run_id="done").calls[0].outcome == "denied"
    assert effects == []


def test_an_export_is_versioned_json(store):
    export = store.export("images")
    assert json.loads(json.dumps(export)) == export
    assert (export["format"], export["id"], export["records"][0]["$kind"]) == (2, "images", "Began")


@pytest.mark.parametrize("options", [{"status": "finished"}, {"limit": -1}])
def test_a_bad_filter_is_refused(store, options):
    with pytest.raises(UsageError, match=next(iter(options))):
        store.runs(**options)
