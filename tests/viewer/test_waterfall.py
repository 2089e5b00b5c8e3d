"""Rows, bars and badges from journals whose times are known."""

import pytest

from callsheet.journal.calls import Phase
from callsheet.journal.records import (
    Answered,
    Began,
    Binding,
    Compacted,
    Decided,
    Deferred,
    Ended,
    Finished,
    Held,
    Nested,
    Proposed,
    Resumed,
    Settled,
    Started,
)
from callsheet.messages import Prompt, Reply, ToolCall
from callsheet.viewer.status import call_status
from callsheet.viewer.steps import page_of
from callsheet.viewer.stored_runs import StoredRun
from callsheet.viewer.waterfall import waterfall

BOUND = Binding("tool", 1, {})
DAY = 86_400


def reply(*ids, at, duration=1.0):
    return Proposed(Reply(calls=tuple(ToolCall(id, "tool", {}) for id in ids)), duration, at=at)


def ran(id, began, ended):
    end = Finished(id, "tool", "ok", "Done.", duration=ended - began, at=ended)
    return [Started(id, BOUND, "read", at=began), end]


def draw(*records, is_live=False, page=1):
    run = StoredRun("run", [Began("nonce", at=0), *records], is_live)
    return waterfall(run, page_of(run, page))


def extents(row):
    return [(bar["kind"], bar["from"], bar["to"]) for bar in row["bars"]]


def test_an_early_read_overlaps_its_reply():
    chart = draw(reply("a", "b", at=2, duration=2), *ran("a", 1, 3), *ran("b", 2, 4))
    bars = [bar for row in chart["rows"] for bar in extents(row)]
    assert bars == [("model", 0, 0.5), ("ok", 0.25, 0.75), ("ok", 0.5, 1)]
    assert [row["badges"] for row in chart["rows"]] == [[], ["early"], []]
    assert [(tick["seconds"], tick["at"]) for tick in chart["ticks"]][:2] == [(0, 0), (1, 0.25)]


@pytest.mark.parametrize("keeps_its_process", [True, False])
def test_a_long_wait_for_approval_is_folded(keeps_its_process):
    wait = [Decided("a", 1, True, at=1 + DAY)]
    if not keeps_its_process:
        wait = [Ended("waiting", at=1), *wait, Resumed(at=1 + DAY)]
    held = Held("a", BOUND, "it must", at=1)
    chart = draw(reply("a", at=1), held, *wait, *ran("a", 1 + DAY, 2 + DAY))
    (pause,) = chart["pauses"]
    assert (pause["seconds"], chart["seconds"]) == (DAY, 2)
    assert 0 < pause["to"] - pause["from"] < 0.15
    assert extents(chart["rows"][1])[0] == ("wait", pause["from"], pause["to"])


@pytest.mark.parametrize("later", [[], [Resumed(at=2 * DAY)]])
def test_the_time_after_a_crash_is_not_work_even_if_someone_decides_in_it(later):
    before = (
        reply("a", "b", at=1),
        Held("a", BOUND, "why", at=1),
        Started("b", BOUND, "write", at=1),
    )
    assert draw(*before, Decided("a", 1, True, at=DAY), *later)["seconds"] == 1


def test_inner_calls_are_indented_and_a_compaction_has_a_row():
    script = Nested("outer", reply("inner", at=1, duration=0), at=1)
    start, end = ran("outer", 1, 2)
    compacted = Compacted(Prompt("So far."), 0, Reply(), at=3)
    steps = reply("outer", at=1), start, script, *ran("inner", 1, 2), end, Answered(at=2), compacted
    rows = [(row["kind"], row["depth"]) for row in draw(*steps)["rows"]]
    assert rows == [("turn", 0), ("call", 1), ("call", 2), ("compaction", 0)]


def test_a_long_run_comes_in_pages_that_each_fill_the_axis():
    ids = [str(n) for n in range(700)]
    records = [reply(*ids, at=1), *(r for n in range(700) for r in ran(str(n), n + 1, n + 2))]
    pages = [draw(*records, page=page)["rows"] for page in (1, 2, 3)]
    assert [row["id"] for rows in pages for row in rows][1:] == [f"call:{id}" for id in ids]
    assert {(extents(rows[0])[0][1], extents(rows[-1])[0][2]) for rows in pages} == {(0, 1)}


def test_a_run_with_nothing_recorded_yet_is_drawn():
    assert draw()["rows"] == []
    assert [row["kind"] for row in draw(is_live=True)["rows"]] == ["now"]


def test_a_clock_that_went_back_keeps_bars_on_the_axis():
    chart = draw(reply("a", at=5), Ended("stopped", at=5), Resumed(at=-9), *ran("a", -9, -8))
    assert [extents(row) for row in chart["rows"]] == [[("model", 0.8, 1)], [("ok", 0, 0)]]


def test_a_wait_for_a_result_is_folded_and_each_hold_has_a_bar():
    holds = [Held("a", BOUND, "it must", at=1), Decided("a", 1, True, at=2)]
    holds += [Held("a", BOUND, "it changed", at=3), Decided("a", 2, True, at=4)]
    start = [Started("a", BOUND, "write", at=4), Deferred("a", at=5)]
    chart = draw(reply("a", at=1), *holds, *start, Settled("a", DONE, at=5 + DAY))
    assert [kind for kind, *_ in extents(chart["rows"][1])] == ["wait", "wait", "wait", "ok"]
    assert chart["pauses"][-1]["seconds"] == DAY


HELD, LATE = Held("a", BOUND, "it must"), Held("a", BOUND, "it must", expires=1)
WRITE, DONE = Started("a", BOUND, "write"), Finished("a", "tool", "ok", "Done.")
REFUSED = Finished("a", "tool", "denied", "Not authorized.\nDo not retry.")
DENIAL = Decided("a", 1, False, "kim", "Too much.")
STATUSES = [
    ([], "queued", ""),
    ([HELD], "needs approval", ""),
    ([LATE], "expired", "has expired"),
    ([LATE, Decided("a", 1, True)], "expired", "has expired"),
    ([HELD, Decided("a", 1, True, "kim", arguments={})], "approved", "by kim with changes"),
    ([HELD, DENIAL], "denied", "Denied by kim: Too much."),
    ([HELD, DENIAL, Decided("a", 1, True, "ada")], "denied", "by kim"),
    ([HELD, DENIAL, REFUSED], "denied", "by kim"),
    ([REFUSED], "denied", "Not authorized."),
    ([WRITE], "unknown", "it may have taken effect"),
    ([Started("a", BOUND, "read")], "interrupted", "It is safe"),
    ([Started("a", BOUND, "idempotent")], "interrupted", "may have taken effect"),
    ([WRITE, Deferred("a")], "awaits result", ""),
    ([WRITE, Deferred("a", expires=1)], "overdue", "in time"),
    ([WRITE, Settled("a", DONE, "ops")], "ok", "Settled by ops"),
    ([WRITE, Finished("a", "tool", "unknown", "Lost.")], "unknown", "it may have taken effect"),
    ([WRITE, DONE], "ok", ""),
]


def run_with(records, is_live=False):
    return StoredRun("run", [Began("nonce"), reply("a", at=1), *records], is_live)


@pytest.mark.parametrize(("records", "badge", "note"), STATUSES)
def test_a_calls_badge_follows_from_its_state(records, badge, note):
    run = run_with(records)
    status = call_status(run, run.state.calls["a"])
    assert status.badge == badge and note in status.note


def test_every_state_has_a_case_above():
    assert {run_with(records).state.calls["a"].phase for records, *_ in STATUSES} == set(Phase)


def test_a_write_is_running_while_a_process_has_its_run():
    run = run_with([WRITE], is_live=True)
    assert call_status(run, run.state.calls["a"]).badge == "running"
