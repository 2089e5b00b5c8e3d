"""Who is answered, and what a decision may be."""

import json
from urllib.parse import urlsplit

import pytest

from callsheet.journal.opening import storage_behind
from callsheet.viewer import approvals
from callsheet.viewer.escaping import escaped_json


def decision_on(ask):
    (shown,) = ask("/api/inbox").data["requests"]
    return {"run": shown["run"], "call": shown["call"], "request": shown["key"], "approve": True}


@pytest.mark.parametrize("path", ["/", "/api/runs", "/api/inbox", "/api/tools"])
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Host": "localhost:8000", "Origin": "http://localhost:8000"}, 200),
        ({"Authorization": ""}, 401),
        ({"Authorization": "Bearer wröng"}, 401),
        ({"Host": "other.example:80"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
    ],
)
def test_only_the_page_with_its_token_is_answered(viewer, ask, path, headers, status):
    assert urlsplit(viewer.url).hostname == "127.0.0.1"
    assert ask(path, **headers).status == status


@pytest.mark.parametrize("path", ["/", "/missing", "/api/run"])
def test_every_answer_has_the_policy_and_keeps_the_token_to_itself(viewer, ask, path):
    headers = ask(f"{path}?token={viewer.token}", Authorization="").headers
    assert "default-src 'none'" in headers["Content-Security-Policy"]
    assert headers["Referrer-Policy"] == "no-referrer"
    assert viewer.token not in viewer.log.read_text() + str(headers)


@pytest.mark.parametrize(
    ("change", "headers", "cause"),
    [
        ({}, {"Authorization": ""}, "token"),
        ({}, {"Origin": "http://127.0.0.1:1"}, "Only this page"),
        ({"request": "another"}, {}, "replaced"),
        ({"approve": "no"}, {}, "A decision is JSON"),
        ({"arguments": "{"}, {}, "must be JSON"),
        ({"arguments": '{"to": "ada", "cents": NaN}'}, {}, "must be JSON"),
        ({"arguments": "[]"}, {}, "JSON object"),
        ({"arguments": '{"to": "ada"}'}, {}, "cannot remove cents"),
    ],
)
def test_a_faulty_decision_records_nothing(ask, start, change, headers, cause):
    agent, run = start("ada")
    assert cause in ask("/api/decision", decision_on(ask) | change, **headers).data["error"]
    assert len(agent.load(run).pending) == 1


def test_a_decision_does_not_pass_to_a_new_run_with_the_same_id(ask, start, store):
    start("ada", run_id="reused")
    stale = decision_on(ask)
    store.delete("reused")
    agent, run = start("eve", run_id="reused")
    assert run.pending[0].id == stale["call"]
    assert "replaced" in ask("/api/decision", stale).data["error"]
    assert ask("/api/decision", decision_on(ask)).status == 200
    assert agent.resume(run).status == "done"


async def test_the_inbox_pages_past_decided_runs_to_every_request(start, store, monkeypatch):
    for name, value in {"_INBOX_RUNS": 1, "_SEARCH_PAGE": 2, "_SEARCH_PAGES": 1}.items():
        monkeypatch.setattr(approvals, name, value)
    for name in "abcde":
        _, run = start("ada", run_id=name)
        if name in "de":
            store.deny(name, run.pending[0].id)
    pages = [await approvals.inbox(storage_behind(store), None)]
    while older := pages[-1]["older"]:
        pages.append(await approvals.inbox(storage_behind(store), older))
    assert [request["run"] for page in pages for request in page["requests"]] == ["c", "b", "a"]


def test_a_huge_result_is_cut(ask, start):
    _, run = start("ada", text="word " * 40_000)
    parts = dict(ask(f"/api/detail?id={run.id}&row=call:{run.calls[0].id}").data["parts"])
    assert parts["Result"].endswith("… and 150,000 more characters")


@pytest.mark.parametrize("hidden", "\x1b\x7f\x85\xa0\u200b\u202e\u2066\u3164\ufe0f\U000e0041")
def test_hidden_characters_are_spelled_out_and_read_back_the_same(hidden):
    arguments = {f"é{hidden}": f"日本{hidden}"}
    text = escaped_json(arguments)
    assert hidden not in text and "日本" in text
    assert json.loads(text) == arguments
