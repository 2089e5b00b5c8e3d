"""Images and documents on each protocol, and servers that refuse or cut a conversation."""

import json
import random
from base64 import b64encode
from dataclasses import replace
from itertools import product

import pytest
from aiohttp import web
from pydantic import BaseModel

from callsheet import Agent, Document, Image, Model, ProviderError, UsageError, tool
from callsheet.messages import Prompt, Reply, Results, ToolCall, ToolResult
from callsheet.providers.backend import FREE
from callsheet.providers.model import backend_of
from callsheet.providers.prompts import as_prompt
from callsheet.testing import LoopbackProvider, ScriptedModel, call

PNG = b"\x89PNG\r\n\x1a\n"
PDF = b"%PDF-1.7\n\xe2\xe3"
ENCODED_PDF = b64encode(PDF).decode()
PDF_URL = f"data:application/pdf;base64,{ENCODED_PDF}"
PDF_PARTS = {
    "anthropic": {
        "type": "document",
        "source": {"type": "base64", "media_type": "application/pdf", "data": ENCODED_PDF},
    },
    "openai": {"type": "input_file", "filename": "document.pdf", "file_data": PDF_URL},
    "openai-chat": {"type": "file", "file": {"filename": "document.pdf", "file_data": PDF_URL}},
    "gemini": {"inlineData": {"mimeType": "application/pdf", "data": ENCODED_PDF}},
    "bedrock:amazon.nova-2-lite-v1:0": {"bytes": ENCODED_PDF},
}


def returning(value):
    return tool(lambda: value, name="read", effect="read")


@pytest.mark.parametrize("protocol", PDF_PARTS)
def test_a_pdf_is_sent_as_a_document_between_its_captions_and_from_a_result(protocol):
    with LoopbackProvider(call("read"), "Done.") as provider:
        prompt = ["Before", Document(PDF, "application/octet-stream"), "After"]
        Agent(provider.model(protocol), [returning(PDF)]).run(prompt)
    first, second = map(json.dumps, provider.requests)
    part = json.dumps(PDF_PARTS[protocol])
    assert first.index("Before") < first.index(part) < first.index("After")
    assert second.count(part) == 2


def test_every_order_of_parts_is_kept():
    kinds = ["one\n\ntwo", Image(PNG), Document(PDF, "application/pdf")]
    for parts in product(kinds, repeat=4):
        prompt = as_prompt(parts)
        expected = "".join(p + "\n\n" if isinstance(p, str) else repr(p) for p in parts)
        assert (
            "".join(p + "\n\n" if isinstance(p, str) else repr(p) for p in prompt.parts) == expected
        )
    edited = replace(as_prompt([Image(PNG), "Old"]), text="Something else")
    assert edited.parts == ["Something else", Image(PNG)]


def test_a_files_type_comes_from_its_bytes():
    assert Image(b"\xff\xd8\xff\xe0").media_type == "image/jpeg"
    assert Image(b"\0\0\0\x18ftypheic").media_type == "image/heic"
    assert as_prompt([Image(PDF)]).documents == (Document(PDF, "application/pdf"),)
    assert Document("é".encode("utf-16"), "Text/CSV; charset=utf-16").text == "é"
    with pytest.raises(UsageError, match="read_bytes"):
        Document("report.pdf", "application/pdf")


@pytest.mark.parametrize(
    ("text", "encoding", "declared"),
    [
        ("Café,5€", "utf-8-sig", "text/csv"),
        ("Café,5€", "utf-16", "application/octet-stream"),
        ("Café,5€", "cp1252", "application/vnd.ms-excel"),
        ("Café,5€", "cp1252", "text/csv; charset=utf-8"),
        ("Café,5€", "utf-8", "text/csv; charset=iso-unheard-of"),
        ("a,b-c", "ascii", "text/csv; charset=punycode"),
        ("日本,5", "shift_jis", "text/csv; charset=Shift_JIS"),
    ],
)
def test_a_text_file_reads_the_same_however_it_was_saved(text, encoding, declared):
    document = Document(text.encode(encoding), declared, name="Prices.CSV")
    assert (document.media_type, document.text) == ("text/csv", text)
    assert replace(document) == document


def test_a_document_that_is_a_picture_is_sent_as_one_and_still_taints():
    with LoopbackProvider("A cat.") as provider:
        run = Agent(provider.model("anthropic")).run([Document(PNG, "application/octet-stream")])
    assert provider.requests[0]["messages"][0]["content"][0]["type"] == "image"
    assert run.messages[0].taint.untrusted


@pytest.mark.parametrize("untrusted", [True, False])
@pytest.mark.parametrize("in_prompt", [True, False])
def test_a_document_holds_later_writes_unless_it_is_trusted(untrusted, in_prompt):
    document = Document(PDF, "application/pdf", untrusted=untrusted)
    tools = [returning("Nothing" if in_prompt else [document]), tool(lambda: 1, name="pay")]
    agent = Agent(ScriptedModel(call("read"), call("pay"), "Done."), tools)
    run = agent.run(["Pay it.", document] if in_prompt else "Pay it.")
    assert [held.name for held in run.pending] == ["pay"] * untrusted


def test_a_text_file_is_masked_and_reaches_a_model_that_takes_no_files():
    secret = "ghp_" + "a1B2c3" * 6
    notes = Document(f"colour,{secret}".encode(), "text/csv", name="notes.csv")
    with LoopbackProvider(call("read"), "Done.") as provider:
        Agent(provider.model("openai-chat"), [returning(notes)]).run("Read it.")
    result = provider.requests[1]["messages"][-1]["content"]
    assert '<document name="notes.csv">\ncolour,' in result and secret not in result


def test_a_file_that_the_model_cannot_see_is_an_error_at_first_and_later_a_note():
    prompt = ["See", Image(b"GIF89a")]
    with LoopbackProvider("Hello.", "I cannot.") as provider:
        agent = Agent(provider.model("gemini"))
        with pytest.raises(UsageError, match="cannot see image/gif"):
            agent.run(prompt)
        agent.resume(agent.run("Hi"), prompt)
    assert "inlineData" not in str(provider.requests[1])
    assert "image/gif is left out" in str(provider.requests[1])


def test_gemini_holds_calls_to_their_schemas_only_where_that_loses_nothing():
    def closed(n: int): ...
    def free_form(fields: dict[str, int]): ...

    for tools, strict, mode in [
        ([closed], True, {"functionCallingConfig": {"mode": "VALIDATED"}}),
        ([closed], False, None),
        ([closed, free_form], True, None),
    ]:
        with LoopbackProvider("Hi") as provider:
            model = Model(
                "gemini:gemini-flash-latest", base_url=provider.url, api_key="", strict=strict
            )
            Agent(model, tools).run("Hi")
        assert provider.requests[0].get("toolConfig") == mode


@pytest.fixture
async def serve():
    """Starts a Chat Completions server that asks `judge` for an error about each request."""
    runners, models = [], []

    async def start(name, judge=lambda _: None, tokens=lambda _: 0):
        seen = []

        async def answer(request):
            seen.append(body := await request.json())
            if refusal := judge(body):
                return web.json_response({"error": {"message": refusal[1]}}, status=refusal[0])
            choice = {"message": {"role": "assistant", "content": "OK"}, "finish_reason": "stop"}
            usage = {"prompt_tokens": tokens(body), "completion_tokens": 1}
            return web.json_response({"choices": [choice], "usage": usage})

        runners.append(runner := web.ServerRunner(web.Server(answer)))
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}"
        models.append(Model(name, base_url=url, api_key="", stream=False, retries=0))
        return models[-1], seen

    yield start
    for model in models:
        await model.aclose()
    for runner in runners:
        await runner.cleanup()


def images_in(body):
    images = {name: b64encode(PNG + name.encode()).decode() for name in ("old", "bad", "new")}
    return [name for name, data in images.items() if data in json.dumps(body)]


def picture(name):
    return Image(PNG + name.encode())


@pytest.mark.parametrize(
    "refusal",
    [(400, "Could not process image"), (400, "Invalid argument"), (500, "Failed to load image")],
)
async def test_a_refused_upload_becomes_a_note_and_other_images_are_still_seen(
    serve, refusal, tmp_path
):
    model, seen = await serve("vllm:m", lambda body: "bad" in images_in(body) and refusal)
    async with Agent(model, store=tmp_path / "runs.db") as agent:
        run = await agent.arun(["First", picture("old")])
        await agent.aresume(run.id, ["Second", picture("bad")])
    assert "the provider refused it" in str(seen[-1])
    async with Agent(model, store=tmp_path / "runs.db") as agent:
        run = await agent.aresume(run.id, ["Third", picture("new")])
    assert run.status == "done"
    assert list(map(images_in, seen)) == [["old"], ["old", "bad"], ["old"], ["old", "new"]]


async def test_of_two_uploads_only_the_refused_one_is_left_out(serve):
    model, seen = await serve("vllm:m", lambda b: "bad" in images_in(b) and (400, "Bad image"))
    await Agent(model).arun([picture("bad"), picture("new")])
    assert images_in(seen[-1]) == ["new"]


async def test_when_there_are_too_many_images_the_old_ones_go(serve):
    refusal = (400, "At most 1 image(s) may be provided in one prompt.")
    model, seen = await serve("vllm:m", lambda body: len(images_in(body)) > 1 and refusal)
    agent = Agent(model)
    await agent.aresume(await agent.arun([picture("old")]), [picture("new")])
    assert images_in(seen[-1]) == ["new"]


@pytest.mark.parametrize("refusal", [(400, "Content Exists Risk"), (403, "Your input was flagged")])
@pytest.mark.parametrize("rude", [1, 2])
async def test_a_conversation_goes_on_without_what_a_filter_refused(serve, refusal, rude):
    model, seen = await serve("deepseek:m", lambda body: "Rude" in str(body) and refusal)
    agent = Agent(model)
    run = await agent.arun("Hello.")
    for _ in range(rude):
        with pytest.raises(ProviderError, match=refusal[1]) as caught:
            await agent.aresume(run, "Rude.")
        assert caught.value.kind == "bad_request"
    for prompt in ("Sorry.", "Go on."):
        run = await agent.aresume(run, prompt)
    sent = str(seen[-1])
    assert run.status == "done" and sent.count("content filter refused it") == rude
    assert all(text in sent for text in ("Hello.", "Sorry.", "Go on."))


async def test_only_the_refused_result_is_left_out_and_only_if_that_helps(serve):
    model, seen = await serve("deepseek:m", lambda b: "Rude" in str(b) and (400, "content_filter"))
    asks = Reply(calls=(ToolCall("c", "f", {}),))
    history = [Prompt("Summary."), Prompt("Read."), asks, Results((ToolResult("c", "f", "Rude."),))]
    conversation = backend_of(model).prefix(None, ()).converse()
    with pytest.raises(ProviderError):
        await conversation.reply(history, FREE, print)
    await conversation.reply([*history, Prompt("Never mind.")], FREE, print)
    first, _, _, result, _ = seen[-1]["messages"]
    assert first["content"] == "Summary." and "content filter" in result["content"]


async def test_a_file_is_not_lost_to_a_refusal_that_had_another_cause(serve):
    model, seen = await serve("vllm:m", lambda _: len(seen) <= 2 and (404, "No such model"))
    conversation, messages = (
        backend_of(model).prefix(None, ()).converse(),
        [as_prompt([picture("new")])],
    )
    with pytest.raises(ProviderError, match="No such model"):
        await conversation.reply(messages, FREE, print)
    reply = await conversation.reply(messages, FREE, print)
    assert images_in(seen[-1]) == ["new"] and not reply.refused_files


def mistrals_template(body):
    messages = body["messages"]
    roles = [m["role"] for m in messages if m["role"] != "tool" and not m.get("tool_calls")]
    if any(role != ("user", "assistant")[n % 2] for n, role in enumerate(roles)):
        return 400, "Conversation roles must alternate user/assistant/user/assistant/..."
    return None


@pytest.mark.parametrize("name", ["llama.cpp:Devstral-Small", "vllm:unheard-of"])
async def test_any_history_alternates_where_the_template_needs_it(serve, name):
    model, seen = await serve(name, mistrals_template)
    chance = random.Random(0)
    for _ in range(25):
        messages = []
        for n in range(6):
            result = ToolResult(f"c{n}", "f", f"said{n}", (picture("old"),) * (n % 2))
            messages += chance.choice(
                [
                    [Prompt(f"said{n}")],
                    [as_prompt([picture("new"), f"said{n}"])],
                    [Reply(f"said{n}")],
                    [Prompt(f"said{n}"), Reply("")],
                    [Reply(calls=(ToolCall(f"c{n}", "f", {}),)), Results((result,))],
                ]
            )
        await backend_of(model).prefix(None, ()).converse().reply(messages, FREE, print)
        places = [str(seen[-1]).index(f"said{n}") for n in range(6)]
        assert places == sorted(places)
    assert (len(seen) == 25) == ("Devstral" in name)  # a known template costs no refused request


@pytest.mark.parametrize(
    ("text", "times", "counted", "warnings"),
    [
        ("word ", 1000, 1010, 0),
        ("word ", 5000, 2050, 1),
        ("wording ", 3000, 4096, 1),
        ("天气", 1000, 1010, 0),
        ("天气", 5000, 2050, 1),
        ("123456789,", 1500, 2050, 1),
    ],
)
async def test_a_prompt_that_ollama_cut_is_reported(serve, caplog, text, times, counted, warnings):
    model, _ = await serve("ollama:m", tokens=lambda _: counted)
    await Agent(model).arun(text * times)
    assert caplog.text.count("OLLAMA_CONTEXT_LENGTH") == warnings


async def test_so_is_a_count_that_stops_growing(serve, caplog):
    model, _ = await serve("ollama:m", tokens=lambda _: 4000)
    conversation, messages = backend_of(model).prefix(None, ()).converse(), [Prompt("Hi")]
    await conversation.reply(messages, FREE, print)
    assert not caplog.text
    messages += [Reply(calls=(ToolCall("c", "f", {}),)), Results((ToolResult("c", "f", "1"),))]
    await conversation.reply(messages, FREE, print)
    assert "read only 4000 tokens" in caplog.text


class Address(BaseModel):
    postcode: str


class Folder(BaseModel):
    children: list["Folder"]


async def test_ollama_gets_schemas_without_references(serve):
    def ship(to: Address, bill: Address | None, folder: Folder): ...

    model, seen = await serve("ollama:m")
    await model.areply("Hi", tools=[ship])
    schema = seen[0]["tools"][0]["function"]["parameters"]
    to, bill, folder = schema["properties"].values()
    assert "$ref" not in str(schema) and "$defs" not in schema
    assert to["properties"] == bill["anyOf"][0]["properties"] == {"postcode": {"type": "string"}}
    assert "Folder" in folder["description"]
    assert "same form as Folder" in folder["properties"]["children"]["items"]["description"]
