"""Uploads, limits and requests that are not valid."""

import asyncio
import base64
import json

import pytest
from chat_shop import events, text_of, until, user_message
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from callsheet import Document, Image
from callsheet.web import ag_ui, ai_sdk, bodies

PNG = b"\x89PNG\r\n\x1a\n...."
JSON = {"who": "acme/ada", "content-type": "application/json"}


def file(data, media_type="text/plain", **fields):
    url = f"data:{media_type};base64,{base64.b64encode(data).decode()}"
    return {"type": "file", "mediaType": media_type, "url": url, **fields}


async def test_uploads_reach_the_model_in_order_and_come_back_as_downloads(shop):
    page = file(b"<script>", "text/html", filename='a"\r\nb.html')
    await shop.ada.say(file(PNG, "text/plain"), "see", page, file(b"x", "a\r\nb: c"), id="m/1?")
    image, text, document, other = shop.model.requests[0][0].parts
    assert (image, text, other.media_type) == (Image(PNG), "see", "application/octet-stream")
    assert isinstance(document, Document) and document.untrusted

    parts = (await shop.ada.history())["messages"][0]["parts"]
    assert (await shop.ada.get("http://shop" + parts[0]["url"])).content == PNG
    download = await shop.ada.get("http://shop" + parts[2]["url"])
    assert download.content == b"<script>"
    assert download.headers["content-disposition"].endswith("UTF-8''a%22%0D%0Ab.html")
    assert download.headers["content-security-policy"] == "sandbox"
    for index in ("1", "9", "x", "9" * 5_000):
        assert (await shop.ada.get(f"/c1/files/{index}", message="m/1?")).status_code == 404

    # The message as the history gave it, with URLs for its files, is known to be the same.
    assert text_of(await shop.ada.say(*parts, id="m/1?")) == "You said: see"


async def test_an_ag_ui_upload(shop):
    source = {"type": "data", "value": base64.b64encode(PNG).decode(), "mimeType": "image/png"}
    said = {"id": "m", "role": "user", "content": [{"type": "image", "source": source}]}
    stream = await shop.ada.post("/ag-ui", {"threadId": "c1", "runId": "r", "messages": [said]})
    assert shop.model.requests[0][0].parts == [Image(PNG)]
    (shown,) = events(stream)[1]["messages"][0]["content"]
    assert (await shop.ada.get("http://shop" + shown["source"]["value"])).content == PNG


@pytest.mark.parametrize(
    ("parts", "status", "why"),
    [
        ([], 400, "empty"),
        ([" \n"], 400, "empty"),
        (["x" * (bodies.MAX_TEXT_CHARS + 1)], 413, "100,000 characters"),
        ([file(b"x")] * (bodies.MAX_FILES + 1), 413, "10 files"),
        ([file(b"x" * (bodies.MAX_FILE_BYTES + 1))], 413, "8 MiB"),
        ([{"type": "file", "url": "http://shop/a.png"}], 400, "fetches no URL"),
        ([{"type": "file", "url": "data:text/plain;base64,é"}], 400, "base64"),
        ([{"type": "text", "text": 1}], 400, "messages.0.parts.0.text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_message_that_is_refused_leaves_no_conversation(shop, parts, status, why):
    response = await shop.ada.say(*parts)
    assert response.status_code == status and why in response.json()["error"]
    assert (await shop.ada.get("/")).json()["conversations"] == []


@pytest.mark.parametrize("chat", ["", "..", "a/b", "a\n", "a\x00", "é", "x" * 201])
async def test_an_id_must_fit_in_a_path(shop, chat):
    assert (await shop.ada.say("hello", chat=chat)).status_code == 400


async def test_a_body_is_read_no_further_than_the_limit(shop):
    sent = 0

    async def endless():
        nonlocal sent
        while True:
            sent += 2**20
            yield b" " * 2**20

    assert (await shop.client.post("/", content=endless(), headers=JSON)).status_code == 413
    assert sent == bodies.MAX_BODY_BYTES + 2**20
    headers = JSON | {"content-length": str(bodies.MAX_BODY_BYTES + 1)}
    assert (await shop.client.post("/", content=endless(), headers=headers)).status_code == 413
    assert sent == bodies.MAX_BODY_BYTES + 2**20


async def test_a_body_of_very_many_small_objects_is_refused(shop):
    response = await shop.ada.say(*[{"type": ""}] * bodies.MAX_BODY_OBJECTS)
    assert response.status_code == 413 and "200,000 JSON objects" in response.text


def test_validation_stops_at_the_first_bad_item_of_a_list():
    """Each error takes over a kilobyte, and two bytes of a request can cause one."""
    bad = [1, 1]
    message = {"id": "m", "role": "user", "parts": bad, "toolCalls": bad}
    body = {"id": "c", "threadId": "c", "runId": "r", "messages": [message] * 2, "resume": bad}
    for shape, errors in [(ai_sdk.ChatRequest, 1), (ag_ui.RunInput, 2), (ag_ui._Content, 2)]:
        with pytest.raises(ValidationError) as raised:
            shape.model_validate(body | {"content": bad})
        assert raised.value.error_count() == errors


@pytest.mark.parametrize("body", [b"", b"{", b"[]", b"\xff", b"[" * 100_000], ids=len)
async def test_a_body_must_be_a_json_object(shop, body):
    for path in ("/", "/ag-ui", "/c1/decisions"):
        assert (await shop.client.post(path, content=body, headers=JSON)).status_code == 400


async def test_half_an_emoji_and_a_nul_do_not_break_a_conversation(shop):
    for _ in range(2):
        assert text_of(await shop.ada.say("a\ud83d\x00\n\ndata: b", id="m")).endswith("data: b")
    assert (await shop.ada.get("/", text="\x00")).status_code == 200
    assert len(shop.model.requests) == 1


async def test_unread_messages_are_limited(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_UNREAD_MESSAGES", 1)
    answer = asyncio.create_task(shop.ada.say("slow go"))
    await until(lambda: shop.model.requests)
    await shop.agent.asend("c1", "unread")
    assert (await shop.ada.say("one too many")).status_code == 429
    (tmp_path / "go").touch()
    await answer


def result(output):
    part = {"type": "t", "toolCallId": "call_1", "state": "output-available", "output": output}
    return {"id": "c1", "messages": [{"id": "m1:answer", "role": "assistant", "parts": [part]}]}


async def test_a_browsers_result_is_limited(shop):
    await shop.ada.say("locate A-1")
    assert (await shop.ada.post("/", result("x" * bodies.MAX_RESULT_CHARS))).status_code == 413
    assert text_of(await shop.ada.post("/", result({"a\ud83d": float("nan")}))) == "Done."


async def test_a_result_that_is_nested_too_deeply_is_refused_and_the_call_still_waits(shop):
    def nested(depth):
        return result(json.loads("[" * depth + "]" * depth))

    await shop.ada.say("locate A-1")
    for depth in (220, 700):
        response = await shop.ada.post("/", nested(depth))
        assert response.status_code == 400 and "result cannot be used" in response.text
    assert text_of(await shop.ada.post("/", nested(100))) == "Done."
    assert (await shop.ada.history())["status"] == "done"


_WORDS = ["user", "assistant", "tool", "text", "file", "data", "call_1", "m1:answer", "\ud83d", ""]
_WORDS += ["approval-responded", "output-error", "output-available", "resolved", "c1"]
_KEYS = ["id", "role", "parts", "content", "type", "text", "source", "value", "toolCallId", "state"]
_KEYS += ["approval", "errorText", "error", "url", "filename", "status", "interruptId", "payload"]
_JUNK = st.recursive(
    st.none() | st.booleans() | st.sampled_from(_WORDS),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS), inner),
    max_leaves=4,
)
_FIELDS = st.dictionaries(st.sampled_from(_KEYS), _JUNK, max_size=3)


@pytest.mark.slow
@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(message=_FIELDS, part=_FIELDS)
async def test_no_request_is_a_server_error(shop, message, part):
    parts = [{"type": "text", "text": "hi"} | part]
    said = user_message("m1", *parts) | {"content": parts} | message
    body = {"id": "c1", "threadId": "c2", "runId": "r", "messages": [said]}
    for path in ("/", "/ag-ui"):
        response = await shop.ada.post(path, body)
        assert response.status_code < 500 and "could not finish" not in response.text
