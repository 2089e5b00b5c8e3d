"""A conversation through the routes, with the server in this process."""

import asyncio
import contextvars

import httpx
import pytest
from chat_shop import (
    SECRET,
    TOKEN,
    ShopModel,
    User,
    events,
    identify,
    paid,
    settle_as_the_run_ends,
    shop_agent,
    shop_chat,
    text_of,
    texts,
    tool_parts,
    until,
)
from fastapi import FastAPI

from callsheet import Agent, Store, UsageError
from callsheet.journal.opening import open_storage
from callsheet.journal.records import Resumed
from callsheet.journal.storage import state_of
from callsheet.runtime.loop import waiting_for
from callsheet.testing import ScriptedModel, call
from callsheet.web import ChatApp


def kinds(response):
    return [event["type"] for event in events(response)]


async def crash(folder, run_id):
    """Leave a run as the death of its process would."""
    store = open_storage(folder / "runs.db")
    lease = await store.acquire(run_id, new=False)
    lease.append(Resumed())
    await lease.release()
    await store.aclose()


async def test_an_answer_streams_and_is_the_history(shop):
    response = await shop.ada.say("hello")
    assert response.headers["x-vercel-ai-ui-message-stream"] == "v1"
    assert response.text.endswith("data: [DONE]\n\n")
    assert text_of(response) == "You said: hello"
    history = await shop.ada.history()
    assert (history["status"], texts(history)) == ("done", ["hello", "You said: hello"])
    assert history["messages"][1]["id"] == events(response)[0]["messageId"]


async def test_a_refund_waits_through_more_talk_and_is_paid_with_the_customers_deps(shop, tmp_path):
    asked = await shop.ada.say("refund A-1")
    assert kinds(asked).count("tool-input-delta") == 2
    assert events(asked)[-1]["finishReason"] == "tool-calls"
    assert text_of(await shop.ada.say("thanks")) == "You said: thanks"

    assert (await shop.manager.decide()).status_code == 204
    history = await shop.ada.at_rest()
    assert paid(tmp_path) == ["A-1 for ada"]
    assert [part["output"] for part in tool_parts(history)] == [{"refunded": "A-1"}]
    assert texts(history) == ["refund A-1", "thanks", "You said: thanks", "Here is an update."]
    async with Store(tmp_path / "runs.db") as store:
        assert "the manager" in str(await store.aexport("c1"))


async def test_a_call_inside_a_sub_agent_is_shown_when_it_waits(shop, tmp_path):
    assert "tool-approval-request" in kinds(await shop.ada.say("delegate A-1"))
    await shop.manager.decide()
    parts = tool_parts(await shop.ada.at_rest())
    assert [(part["type"], part["state"]) for part in parts] == [
        ("tool-delegate", "output-available"),
        ("tool-refund", "output-available"),
    ]
    assert paid(tmp_path) == ["A-1 for ada"]


async def test_a_message_sent_many_times_at_once_to_two_servers_is_answered_once(open_shop):
    first, second = await open_shop(), await open_shop()
    sends = [shop.ada.say("hello", id="m") for shop in (first, second) * 3]
    assert {text_of(response) for response in await asyncio.gather(*sends)} == {"You said: hello"}
    assert len(first.model.requests + second.model.requests) == 1


async def test_a_message_during_an_answer_gets_the_next_one(shop, tmp_path):
    first = asyncio.create_task(shop.ada.say("slow go"))
    await until(lambda: shop.model.requests)
    second = asyncio.create_task(shop.ada.say("more"))
    while "more" not in texts(await shop.ada.history()):
        pass
    (tmp_path / "go").touch()
    assert (text_of(await first), text_of(await second)) == ("One, two.", "You said: more")


async def test_a_run_outlives_its_request_and_any_server_replays_it(open_shop, tmp_path):
    shop, other = await open_shop(), await open_shop()
    request = asyncio.create_task(shop.ada.say("slow go"))
    await until(lambda: shop.model.requests)
    request.cancel()
    streams = [asyncio.create_task(each.ada.get("/c1/stream")) for each in (shop, other)]
    assert (await other.ada.history())["status"] == "running"
    (tmp_path / "go").touch()
    assert [text_of(await stream) for stream in streams] == ["One, two."] * 2
    assert text_of(await shop.ada.get("/c1/stream")) == "One, two."
    assert (len(shop.model.requests), other.model.requests) == (1, [])


async def test_a_stop_keeps_the_text_and_no_later_wake_undoes_it(open_shop):
    shop, other = await open_shop(), await open_shop()
    answer = asyncio.create_task(shop.ada.say("slow never"))
    await until(lambda: shop.model.requests)
    assert (await other.ada.post("/c1/stop")).status_code == 204
    assert events(await answer)[-1]["finishReason"] == "interrupted"

    shop.chat._host.wake("c1", (await shop.agent.aload("c1")).labels)
    history = await shop.ada.at_rest()
    assert (history["status"], texts(history)) == ("stopped", ["slow never", "One, "])
    assert text_of(await shop.ada.say("hello")) == "You said: hello"


async def test_a_crashed_run_is_taken_up_at_start_and_another_agents_is_not(open_shop, tmp_path):
    before = await open_shop()
    await before.ada.say("refund A-1")
    await before.shut_down()
    await before.agent.aapprove("c1", "call_1")
    job = await before.agent.arun("refund B-2", deps={"user": "x"}, labels={"tenant": "acme"})
    await before.agent.aapprove(job, "call_1")
    for run_id in ("c1", job.id):
        await crash(tmp_path, run_id)

    after = await open_shop()
    await until(lambda: after.model.requests)
    assert (await after.ada.at_rest())["status"] == "done"
    assert paid(tmp_path) == ["A-1 for ada"]
    assert (await after.agent.aload(job.id)).crashed


async def test_a_result_from_outside_the_app_wakes_the_run(shop, tmp_path):
    await shop.ada.say("charge A-1")
    async with Store(tmp_path / "runs.db") as store:
        await store.asettle("c1", "call_1", value="Charged.")
    await until(lambda: len(shop.model.requests) == 2)
    assert texts(await shop.ada.at_rest())[-1] == "Done."


async def test_a_stream_waits_for_a_result_that_came_as_the_run_ended(open_shop, monkeypatch):
    monkeypatch.setattr("callsheet.web.hosts.SWEEP_SECONDS", 3600)
    shop = await open_shop()
    await shop.ada.say("locate A-1")
    await settle_as_the_run_ends(shop.chat._host.store, "c1", "call_1")
    assert text_of(await shop.ada.get("/c1/stream")) == "Done."


@pytest.mark.parametrize(("decided", "payments"), [("A", ["A for ada"]), ("B", [])])
async def test_a_stream_waits_for_one_of_several_decisions_that_came_as_the_run_ended(
    open_shop, tmp_path, monkeypatch, decided, payments
):
    """B stays approved behind A, which must not keep the run going for ever."""
    monkeypatch.setattr("callsheet.web.hosts.SWEEP_SECONDS", 3600)
    shop = await open_shop()
    await shop.ada.say("refunds A B")
    lease = await shop.chat._host.store.acquire("c1", new=False)
    end = waiting_for(state_of(lease))
    lease.append(Resumed())
    await lease.commit()
    await shop.agent.aapprove("c1", decided)
    lease.append(end)
    await lease.release()

    stream = await shop.ada.get("/c1/stream")
    assert (events(stream)[-1]["finishReason"], paid(tmp_path)) == ("tool-calls", payments)
    assert kinds(stream).count("tool-output-available") == len(payments)


async def test_an_approved_call_that_still_waits_is_not_left_for_the_client_to_send_again(shop):
    await shop.ada.say("wire A-1")
    approval = {"id": "call_1:1", "approved": True}
    part = {"type": "tool-wire", "state": "approval-responded", "approval": approval}
    answer = {"id": "m1:answer", "role": "assistant", "parts": [{"type": "step-start"}, part]}
    # Ada may not decide, but her page can hold the manager's decision, and posts all that it holds.
    for user in (shop.manager, shop.ada):
        stream = await user.post("/", {"id": "c1", "messages": [answer]})
        assert kinds(stream)[-2:] == ["tool-input-available", "finish"]
    assert [part["state"] for part in tool_parts(await shop.ada.history())] == ["input-available"]

    assert (await shop.ada.post("/c1/decisions", approval)).status_code == 403
    approval["approved"] = False
    assert (await shop.ada.post("/", {"id": "c1", "messages": [answer]})).status_code == 403


async def test_an_approved_call_of_an_earlier_step_is_not_shown_twice(shop):
    await shop.ada.say("charge A-1")
    await shop.ada.say("wire A-1")  # with one call detached, the model goes on past this one
    await shop.manager.decide()
    answer = (await shop.ada.at_rest())["messages"][-1]
    assert [part["type"] for part in answer["parts"]].count("step-start") == 2
    stream = await shop.ada.post("/", {"id": "c1", "messages": [answer]})
    assert kinds(stream) == ["start", "finish"]


async def test_with_no_lifespan_any_request_takes_crashed_runs_up(open_shop, tmp_path, caplog):
    before = await open_shop()
    await before.ada.say("refund A-1")
    await before.shut_down()
    await before.agent.aapprove("c1", "call_1")
    await crash(tmp_path, "c1")
    assert "lifespan" not in caplog.text

    async with shop_agent(tmp_path, model := ShopModel(tmp_path)) as agent:
        app, chat = FastAPI(), shop_chat(agent)
        app.mount("/chat", chat)
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
            for _ in range(2):
                assert (await client.get("http://shop/chat/")).status_code == 401
        assert caplog.text.count("lifespan=chat.lifespan") == 1
        await until(lambda: model.requests)
        await chat._host.aclose()
    assert paid(tmp_path) == ["A-1 for ada"]


async def test_a_server_that_shuts_down_hands_its_runs_over(open_shop, tmp_path):
    old = await open_shop()
    request = asyncio.create_task(old.ada.say("slow never"))
    await until(lambda: old.model.requests)
    request.cancel()
    await old.shut_down()
    assert (await old.agent.aload("c1")).crashed

    new = await open_shop()
    await until(lambda: new.model.requests)
    assert texts(await new.ada.at_rest()) == ["slow never", "One, ", "Here is an update."]


async def test_an_expired_approval_ends_when_someone_looks(open_shop, tmp_path):
    shop = await open_shop({"approval_expiry": 0.05})
    await shop.ada.say("refund A-1")
    await asyncio.sleep(0.06)
    history = await shop.ada.at_rest()
    assert [part["state"] for part in tool_parts(history)] == ["output-denied"]
    assert (history["status"], paid(tmp_path)) == ("done", [])


async def test_a_failure_is_logged_and_not_shown_and_can_be_retried(shop, tmp_path, caplog):
    failed = await shop.ada.say("fail fixed", id="m")
    assert kinds(failed)[-1] == "error"
    assert SECRET in caplog.text
    seen = [failed, await shop.ada.get("/c1/messages"), await shop.ada.get("/")]
    assert not any(SECRET in response.text for response in seen)
    assert seen[1].json()["status"] == seen[2].json()["conversations"][0]["status"] == "failed"

    (tmp_path / "fixed").touch()
    assert kinds(await shop.ada.say("fail fixed", id="m"))[-1] == "error"  # only sent twice
    again = await shop.ada.say("fail fixed", id="m", trigger="regenerate-message")
    assert text_of(again) == "You said: fail fixed"


async def test_deps_that_fail_end_the_stream_and_lose_no_message(open_shop):
    broken = [RuntimeError(SECRET)]

    def deps(labels):
        if broken:
            raise broken[0]
        return labels

    shop = await open_shop(deps=deps)
    failed = await shop.ada.say("hello")
    assert kinds(failed)[-1] == "error" and SECRET not in failed.text
    broken.clear()
    assert text_of(await shop.ada.get("/c1/stream")) == "You said: hello"


@pytest.mark.parametrize("verb", ["crash", "charge", "sign_in"])
async def test_errors_pending_data_and_secrets_stay_on_the_server(shop, verb):
    said = {"id": "m", "role": "user", "content": f"{verb} A-1"}
    seen = [
        await shop.ada.say(f"{verb} A-1"),
        await shop.ada.post("/ag-ui", {"threadId": "c2", "runId": "r", "messages": [said]}),
        await shop.ada.get("/c1/messages"),
        await shop.ada.get("/c1/messages", format="ag-ui"),
    ]
    assert events(seen[0]) and events(seen[1])
    for response in seen:
        assert "call_1" in response.text
        assert SECRET not in response.text and TOKEN not in response.text


async def test_a_value_is_masked_while_its_run_is_still_live(tmp_path):
    def sign_in():
        return {"token": TOKEN}

    async def later(request):
        await asyncio.sleep(0.05)
        return "Done."

    model = ScriptedModel(call("sign_in"), later)
    async with Agent(model, [sign_in], store=tmp_path / "runs.db") as agent:
        chat = ChatApp(agent, identify=identify)
        transport = httpx.ASGITransport(chat)
        async with chat.lifespan(), httpx.AsyncClient(transport=transport) as client:
            client.base_url = "http://shop"
            response = await User(client, "acme/ada").say("hello")
    assert "tool-output-available" in kinds(response) and TOKEN not in response.text


async def test_a_run_does_not_inherit_the_context_of_a_request(open_shop):
    current, seen = contextvars.ContextVar("current", default=None), []

    async def remember(request):
        current.set(request.headers["who"])
        return identify(request)

    async def deps(labels):
        seen.append(current.get())

    await (await open_shop(identify=remember, deps=deps)).ada.say("hello")
    assert set(seen) == {None}


async def test_conversations_are_listed_by_page_and_searched(shop, monkeypatch):
    monkeypatch.setattr("callsheet.web.app._PAGE", 2)
    for chat in "abc":
        await shop.ada.say(f"topic {chat}", chat=chat)
    first = (await shop.ada.get("/")).json()
    assert [each["title"] for each in first["conversations"]] == ["topic c", "topic b"]
    second = (await shop.ada.get("/", before=first["next"])).json()
    assert ([each["id"] for each in second["conversations"]], second["next"]) == (["a"], None)
    (found,) = (await shop.ada.get("/", text="TOPIC B")).json()["conversations"]
    assert (found["id"], found["labels"]) == ("b", {"tenant": "acme", "user": "ada"})


def test_mistakes_in_setting_up_are_explained(tmp_path):
    with pytest.raises(UsageError, match="store="):
        ChatApp(Agent(ScriptedModel()), identify=identify)
    with pytest.raises(UsageError, match="an Agent or a Fleet"):
        ChatApp("local", identify=identify)
    with pytest.raises(UsageError, match="list of names"):
        ChatApp(Agent(ScriptedModel(), store=tmp_path / "s"), identify=identify, browser_tools="a")
