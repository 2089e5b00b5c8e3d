"""Copying runs between stores."""

import json
import shutil
import sys

import pytest
import typer
from fixtures import make_store
from fixtures.make_store import agent, effects
from typer.testing import CliRunner

from callsheet.cli import output
from callsheet.cli.commands.stored_runs import copy
from callsheet.errors import StoreError
from callsheet.journal.sql import tables
from callsheet.journal.sql.copying import CopyReport
from callsheet.store import Store
from callsheet.testing import call

RUNS = [
    "fleet",
    "direct",
    "chat",
    "doubt",
    "done",
    "waiting",
    "images",
    "reasoning",
    "long",
    "crashed",
]
REFUND = (call("refund", order="A-1"), "Done.")


@pytest.fixture
def source(path):
    shutil.copy(make_store.PATH, path)
    effects.clear()
    with Store(path) as store:
        yield store


@pytest.fixture(params=["sqlite", "postgres"])
def target(request, tmp_path):
    is_file = request.param == "sqlite"
    with Store(tmp_path / "to.db" if is_file else request.getfixturevalue("postgres_url")) as store:
        yield store


async def test_runs_arrive_whole_with_their_decisions_and_keys(source, target):
    source.approve("waiting", source.load("waiting").pending[0].id)
    assert source.copy_to(target) == CopyReport(copied=RUNS)
    assert target.runs() == source.runs()
    assert [target.export(run) for run in RUNS] == [source.export(run) for run in RUNS]
    assert await target._storage.decided(9) == ["waiting"]
    assert agent(target, *REFUND).run("Again.").calls[0].value == {"refunded": "A-1"}
    assert effects == []
    assert agent(target, "Done.").resume("waiting").output == "Done."
    assert source.copy_to(target) == CopyReport(present=RUNS)


def test_the_key_of_a_deleted_run_is_copied(source, target):
    source.delete("done")
    source.copy_to(target)
    assert agent(target, *REFUND).run("Again.").calls[0].outcome == "denied"


def test_an_interrupted_copy_is_finished_by_the_next(source, target, monkeypatch):
    def fail(*_):
        raise StoreError("interrupted")

    with monkeypatch.context() as patch:
        patch.setattr(tables, "swap_claim", fail)
        with pytest.raises(StoreError, match="interrupted"):
            source.copy_to(target)
    assert [run.id for run in target.runs()] == ["fleet"]  # the one ahead of the first key
    assert source.copy_to(target).copied == RUNS[1:]


async def test_a_running_run_is_skipped_and_a_continued_one_catches_up(source, target):
    lease = await source._storage.acquire("crashed", new=False)
    assert await source.acopy_to(target) == CopyReport(copied=RUNS[:-1], running=["crashed"])
    await lease.release()
    agent(source, "More.").resume("images", "And?")
    assert source.copy_to(target).copied == ["images", "crashed"]
    assert target.runs() == source.runs()


def test_a_different_run_and_a_used_key_are_never_overwritten(source, target):
    agent(target, *REFUND).run("Mine.", run_id="images")
    before = target.export("images")
    report = source.copy_to(target)
    assert (report.different, report.contested) == (["images"], ["done"])
    assert target.export("images") == before


def test_the_command_reports_what_it_left(source, path, tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_take_stdout", lambda: sys.stdout)
    app, other = typer.Typer(), tmp_path / "to.db"
    app.command()(copy)
    with agent(other, "Done.") as mine:
        mine.run("Mine.", run_id="images")
    done = CliRunner().invoke(app, [str(path), str(other), "--json"])
    assert (done.exit_code, json.loads(done.stdout)["different"]) == (1, ["images"])
