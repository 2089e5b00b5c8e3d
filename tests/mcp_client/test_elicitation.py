import asyncio
import sys

import pytest
from mcp_client.stubs import HERE

from callsheet import Agent
from callsheet.mcp import Elicitation
from callsheet.mcp.elicitation import Elicitor
from callsheet.mcp.endpoint import Endpoint
from callsheet.testing import ScriptedModel, call

types = pytest.importorskip("mcp_types")

FIELDS = {"seats": {"type": "integer"}, "meal": {"type": "string", "default": "none"}}
FORM = types.ElicitRequestFormParams(
    message="How many?",
    requested_schema={"type": "object", "properties": FIELDS, "required": ["seats"]},
)


def page(url):
    return types.ElicitRequestURLParams(message="Pay\x1b here.", url=url)


async def answered(params, callback):
    result = await Elicitor(Endpoint("air", ["x"], None, None, None, None), callback)(params)
    return result.action, result.content


@pytest.mark.parametrize(
    ("answer", "sent"),
    [
        ({"seats": 2}, ("accept", {"seats": 2, "meal": "none"})),
        ({"seats": 2, "meal": "fish"}, ("accept", {"seats": 2, "meal": "fish"})),
        (None, ("decline", None)),
        (False, ("decline", None)),
        (True, ("cancel", None)),
        ({"seats": "many"}, ("cancel", None)),
        ("no", ("cancel", None)),
    ],
)
async def test_only_an_answer_that_fits_the_form_is_sent(caplog, answer, sent):
    assert await answered(FORM, lambda _: answer) == sent
    assert ("was cancelled" in caplog.text) == (sent[0] == "cancel")


async def test_a_page_is_offered_only_if_it_is_on_the_web():
    asked = []
    for url in ("http://127.0.0.1/pay", "file:///pay"):
        await answered(page(url), asked.append)
    assert asked == [Elicitation("air", "Pay here.", url="http://127.0.0.1/pay")]
    assert await answered(page("http://127.0.0.1/pay"), lambda _: True) == ("accept", None)


async def test_a_callback_that_fails_cancels(caplog):
    assert await answered(FORM, lambda _: 1 / 0) == ("cancel", None)
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.slow
@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
async def test_a_question_is_asked_on_the_loop_of_the_run(connect, revision):
    loop = asyncio.get_running_loop()

    async def ask(question):
        assert asyncio.get_running_loop() is loop
        return {"seat": question.message}

    server = connect([sys.executable, HERE / "full_server.py", revision], elicit=ask)
    run = await Agent(ScriptedModel(call("book"), "done"), [server]).arun("Book.")
    assert "accept {'meal': 'none', 'seat': 'Which seat?'}" in str(run.calls[0].value)
