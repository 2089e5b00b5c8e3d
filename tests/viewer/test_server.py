"""Who is answered, what an answer may be, and what the endpoints give."""

import json
from datetime import date
from decimal import Decimal
from typing import Annotated, Literal
from urllib.parse import urlsplit

import pytest
from console import export, hold, kill_a_run, pay
from pydantic import BaseModel, Field

from callsheet import Agent, Tool, tool
from callsheet.journal.opening import storage_behind
from callsheet.journal.records import Began, Binding, Held
from callsheet.testing import ScriptedModel, call
from callsheet.viewer import inbox
from callsheet.viewer.display import escaped_json
from callsheet.viewer.fields import Form, InvalidEdit
from callsheet.viewer.stored_runs import StoredRuns


@pytest.mark.parametrize("path", ["/api/runs", "/api/inbox", "/api/tools", "/api/clients"])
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
def test_only_the_page_with_its_token_is_answered(viewer, path, headers, status):
    assert urlsplit(viewer.url).hostname == "127.0.0.1"
    assert viewer.ask(path, **headers).status == status


@pytest.mark.parametrize("action", ["decide", "settle", "stop", "clear_taint"])
def test_only_the_page_with_its_token_may_act(viewer, action):
    assert viewer.ask(f"/api/{action}", {"id": "r"}, Authorization="").status == 401
    assert viewer.ask(f"/api/{action}", {"id": "r"}, Origin="http://127.0.0.1:1").status == 403


@pytest.mark.parametrize("path", ["/", "/missing", "/api/run"])
def test_every_answer_has_the_policy_and_keeps_the_token_to_itself(viewer, folder, path):
    reply = viewer.ask(f"{path}?token={viewer.token}", Authorization="")
    assert "default-src 'none'" in reply.headers["Content-Security-Policy"]
    assert reply.headers["Referrer-Policy"] == "no-referrer"
    assert viewer.token not in f"{(folder / 'stderr').read_text()}{reply.headers}{reply.data}"


@pytest.mark.parametrize(
    ("question", "cause"),
    [
        ("runs?since=nan", "since"),
        ("runs?outcome=bad", "outcome"),
        ("runs?label=a,b", "name=value"),
        ("runs?label=a=", "label"),
        ("runs?before=%00", "printable"),
        ("runs?text=" + "x" * 1001, "1000"),
        ("inbox?skip=-1", "skip"),
        ("run", "id"),
        ("run?id=gone", "no run"),
        ("run?id=r&page=last", "page"),
    ],
    ids=lambda text: text[:20],
)
def test_a_faulty_question_is_explained(viewer, question, cause):
    reply = viewer.ask(f"/api/{question}")
    assert reply.status == 400 and cause in reply.data["error"]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"key": "another"}, "replaced"),
        ({"yes": "no"}, "not valid, in yes"),
        ({"edits": {"cnets": "80"}}, "no such parameter"),
        ({"edits": {"cents": "NaN"}}, "a whole number"),
        ({"edits": {"cents": ""}}, "a whole number"),
        ({"edits": {"cents": "null"}}, "a whole number"),
    ],
)
def test_a_faulty_decision_records_nothing(viewer, store, change, cause):
    agent, run = hold(store, "ada")
    assert cause in str(viewer.answer(*viewer.cards(), **change))
    assert len(agent.load(run).pending) == 1


class Address(BaseModel):
    zip: int


def ship(
    price: Decimal,
    day: date,
    to: Address,
    speed: Literal["slow", "fast"] = "slow",
    boxes: Annotated[int, Field(le=9)] = 1,
    note: str | None = None,
    legacy: int = None,  # noqa: RUF013 (a default that its own schema refuses)
): ...


def form_of(shipping):
    asked = {"price": "1.5", "day": "2030-01-01", "to": {"zip": 1}}
    shown = shipping.validate(asked).json
    return Form(Held("c", Binding("ship", 1, shown), "", parameters=shipping.parameters))


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("price", "79.99", "79.99"),
        ("day", "2031-02-03", "2031-02-03"),
        ("to", '{"zip": 2}', {"zip": 2}),
        ("speed", "fast", "fast"),
        ("boxes", " 9\r\n", 9),
        ("note", "Ring twice", "Ring twice"),
        ("note", '"12"', "12"),
    ],
)
def test_a_field_is_read_as_its_type(name, text, value):
    assert form_of(tool(ship)).read({name: text}) == {name: value}


@pytest.mark.parametrize(
    ("name", "text", "problem"),
    [
        ("day", "tomorrow", "a date like"),
        ("to", "{", "a JSON object"),
        ("to", '{"zpi": 2}', "to.zip: required"),
        ("to", '{"zip": true}', "to.zip: true is not of type"),
        ("speed", "fats", 'Did you mean "fast"'),
        ("boxes", "10", "maximum of 9"),
        ("note", "12", "fits none"),
    ],
)
def test_a_field_that_breaks_the_schema_is_explained(name, text, problem):
    with pytest.raises(InvalidEdit) as raised:
        form_of(tool(ship)).read({name: text})
    assert list(raised.value.problems) == [name] and problem in raised.value.problems[name]


def test_an_optional_argument_can_be_added():
    schema = {"properties": {"urgent": {"type": "boolean"}, "memo": {"type": "string"}}}
    parameters = Tool.from_schema(name="t", parameters=schema, handler=str).parameters
    form = Form(Held("c", Binding("t", 1, {}), "", parameters=parameters))
    assert [field["choices"] for field in form.describe()] == [["", "true", "false"], []]
    assert form.read({"urgent": "true", "memo": "12"}) == {"urgent": True, "memo": "12"}


def test_with_no_schema_on_record_a_value_keeps_its_type():
    form = Form(Held("c", Binding("pay", 1, {"cents": 1}), ""))
    assert form.read({"cents": "2"}) == {"cents": 2}
    with pytest.raises(InvalidEdit):
        form.read({"cents": "true"})


def test_a_decision_does_not_pass_to_a_new_run_with_the_same_id(viewer, store):
    hold(store, "ada", run_id="reused")
    (stale,) = viewer.cards()
    store.delete("reused")
    agent, run = hold(store, "eve", run_id="reused")
    (fresh,) = viewer.cards()
    assert (fresh["call"], fresh["fields"][0]["text"]) == (stale["call"], "eve")
    assert "replaced" in viewer.answer(stale)["card"]["gone"]
    assert viewer.answer(fresh)["stands"]
    assert agent.resume(run).status == "done"


def test_of_two_settlements_the_first_stands(viewer, store):
    agent = Agent(ScriptedModel(call("export", table="t"), "Done."), [export], store=store)
    run, (card,) = agent.run("Export it."), viewer.cards(need="result")
    assert "Say what happened" in viewer.answer(card, text=" ")["error"]
    assert viewer.answer(card, text='{"rows": 3}')["stands"]
    second = viewer.answer(card, yes=False, text="It failed.")
    assert (second["stands"], second["card"]["answer"]) == (False, {"by": "kim", "yes": True})
    assert agent.resume(run).calls[0].value == {"rows": 3}


def test_an_expired_request_cannot_be_approved(viewer, store):
    hold(store, "ada", approval_expiry=0.2)
    while (card := viewer.cards()[0])["status"]["badge"] != "expired":
        pass
    reply = viewer.answer(card)
    assert (reply["stands"], reply["card"]["is_open"]) == (False, True)


async def test_the_inbox_pages_to_every_card_even_if_runs_begin_at_one_instant(store, monkeypatch):
    monkeypatch.setattr(inbox, "_RUNS_PER_PAGE", 2)
    storage = storage_behind(store)
    for run_id, at in zip("abcdefg", [1, 2, 2, 2, 2, 3, 4], strict=True):
        lease = await storage.acquire(run_id, new=True)
        lease.append(Began(run_id, at=at))
        await lease.release()
    pages = [await inbox.inbox(storage, StoredRuns(storage), None, None)]
    while older := pages[-1]["older"]:
        pages.append(await inbox.inbox(storage, StoredRuns(storage), None, older))
    assert ["".join(c["run"] for c in page["cards"]) for page in pages] == ["gf", "edcb", "a"]


def test_an_old_runs_new_request_comes_first_in_the_inbox(viewer, store):
    model = ScriptedModel("Hello.", call("pay", to="ada", cents=1))
    agent = Agent(model, [pay.with_options(approval=True)], store=store)
    old = agent.run("Good morning", run_id="old")
    hold(store, "eve", run_id="new")
    agent.resume(old, "Pay ada")
    assert [card["run"] for card in viewer.cards()] == ["old", "new"]


def test_a_default_is_not_marked_as_a_value_from_nowhere(viewer, store):
    send = tool(lambda to, fee=3: "", name="send", approval=True)
    Agent(ScriptedModel(call("send", to="ada")), [send], store=store).run("Write to ada")
    (card,) = viewer.cards()
    assert [field["sources"] for field in card["fields"]] == [[["", "from the user"]], []]


def test_a_crash_keeps_its_time_when_someone_decides_afterwards(viewer, store, folder):
    kill_a_run(folder / "runs.db")
    request, _, crash = viewer.cards()
    viewer.answer(request)
    assert viewer.cards(need="crash")[0]["since"] == crash["since"]


def test_every_request_of_one_run_can_be_reached(viewer, store):
    hold(store, *map(str, range(13)))
    first = viewer.get("inbox")
    (more,) = first["more"]
    cards = first["cards"] + viewer.cards(run=more["run"], skip=more["skip"])
    assert [card["fields"][0]["text"] for card in cards] == [*map(str, range(13))]


def test_a_search_for_a_runs_id_gives_it_first_unless_another_filter_rules_it_out(viewer, store):
    hold(store, "ada", run_id="t-1")
    hold(store, "ada", text="As in t-1.", run_id="t-2", labels={"tenant": "acme"})
    for search, found in (({}, ["t-1", "t-2"]), ({"label": "tenant"}, ["t-2"])):
        assert [run["id"] for run in viewer.get("runs", text="t-1", **search)["runs"]] == found


def test_a_huge_result_is_cut(viewer, store):
    _, run = hold(store, "ada", text="word " * 40_000)
    parts = dict(viewer.get("detail", id=run.id, step=f"call:{run.calls[0].id}")["parts"])
    assert parts["Result"].endswith("… and 150,000 more characters")


@pytest.mark.parametrize("hidden", "\r\x1b\x7f\x85\xa0\u200b\u202e\u2066\u3164\ufe0f\U000e0041")
def test_hidden_characters_are_spelled_out_and_read_back_the_same(hidden):
    arguments = {f"é{hidden}": f"日本{hidden}"}
    form = Form(Held("c", Binding("t", 1, arguments), ""))
    (field,) = form.describe()
    assert hidden not in field["label"] + field["text"] and "日本" in field["text"]
    assert form.read({field["name"]: field["text"]}) == {}
    assert json.loads(escaped_json(arguments)) == arguments
