"""The campaign's audit finds each thing that it looks for."""

from importlib import import_module
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("temporalio")


@pytest.fixture
def audit(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    script = import_module("fleet_audit")

    def audit(ledger="approved wrote", status="done", outcome="ok", fault="drain"):
        run = SimpleNamespace(
            status=status, reason=None, calls=[SimpleNamespace(name="pay", outcome=outcome)]
        )
        entries = [script.Entry(what, "r", 0, 1) for what in ledger.split()]
        runs, hits = {"r": run} if status else {}, [(fault, entries[-1])]
        return [text.split(":")[0] for text in script.problems({"r": ["pay"]}, hits, runs, entries)]

    return audit


@pytest.mark.parametrize(
    ("story", "found"),
    [
        ({}, []),
        ({"fault": "kill", "outcome": "unknown"}, []),
        ({"ledger": "approved wrote wrote"}, ["repeated write"]),
        ({"ledger": "wrote approved"}, ["unapproved write"]),
        ({"ledger": "approved"}, ["lost call"]),
        ({"outcome": "error"}, ["lost call"]),
        ({"status": "waiting"}, ["lost run"]),
        ({"status": None}, ["lost run"]),
        ({"outcome": "unknown"}, ["unexpected outcome"]),
        ({"fault": "freeze"}, ["unexpected outcome"]),
    ],
)
def test_the_audit_finds(audit, story, found):
    assert audit(**story) == found
