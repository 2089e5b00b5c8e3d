import asyncio
import os

import pytest
from play import outcomes, play, told

from callsheet import Agent, Context, Image, Reply, Result, ToolError, tool
from callsheet.messages import ToolCall
from callsheet.testing import ScriptedModel, call


@tool(effect="read")
def get_tides(port: str = "Hull"):
    return f"High at {port}"


def test_invented_names_get_near_matches_and_are_never_redirected():
    run = play([get_tides], [call("wrapper.batch"), call("get_tids"), call("get_tides")])
    assert outcomes(run) == ["error", "error", "ok"]
    assert "get_tides" in told(run)[1]
    assert "read_result" not in told(run)[1]


@pytest.mark.parametrize(
    ("fault", "raw", "hint"),
    [("malformed", '{"days": thirty}', "thirty"), ("cut_off", '{"days": 3', "Send less")],
)
def test_broken_arguments_never_run_and_the_sibling_does(fault, raw, hint):
    purged = []

    def purge(days: int = 0):
        purged.append(days)

    run = play([purge, get_tides], [call("get_tides"), ToolCall("", "purge", {}, fault, raw)])
    assert (outcomes(run), purged) == (["ok", "error"], [])
    assert hint in told(run)[1]
    assert run.messages[1].calls[1].raw == raw


def test_the_model_cannot_supply_deps_and_concurrent_runs_keep_their_own():
    @tool(effect="read")
    async def my_loans(member: Context[str], limit: int = 5):
        await asyncio.sleep(0)
        return member.deps

    def step(request):
        return "Done." if request.results else [call("my_loans", member="m9"), call("my_loans")]

    async def both():
        agent = Agent(ScriptedModel(*[step] * 4), [my_loans])
        return await asyncio.gather(*(agent.arun("Go.", deps=deps) for deps in ("m1", "m2")))

    for deps, run in zip(("m1", "m2"), asyncio.run(both()), strict=True):
        assert [(c.outcome, c.value) for c in run.calls] == [("error", None), ("ok", deps)]


def test_repeated_and_missing_ids_are_replaced_and_every_call_runs():
    def tides(call_id, port):
        return ToolCall(call_id, "get_tides", {"port": port})

    second = Reply(calls=(tides("c0", "b"), tides("", "c"), tides("call_3", "d")))
    run = play([get_tides], Reply(calls=(tides("c0", "a"),)), second)
    assert told(run) == [f"High at {port}" for port in "abcd"]
    assert len({c.id for c in run.calls}) == 4


def test_a_promised_call_that_is_missing_is_asked_for_a_bounded_number_of_times():
    with ScriptedModel(*[Reply(stop="invalid")] * 3) as model:
        run = Agent(model, [get_tides]).run("Go.")
    assert (run.status, run.calls) == ("stopped", [])


@pytest.mark.parametrize("error", [ValueError("bad"), asyncio.CancelledError(), SystemExit(2)])
@pytest.mark.parametrize("is_async", [True, False])
def test_one_failure_loses_no_sibling(error, is_async):
    def fail():
        raise error

    async def afail():
        raise error

    @tool(effect="read")
    async def slow():
        await asyncio.sleep(0.02)
        return "late"

    broken = tool(afail if is_async else fail, name="fail", effect="read")
    run = play([get_tides, broken, slow], [call("get_tides"), call("fail"), call("slow")])
    assert outcomes(run) == ["ok", "error", "ok"]
    assert type(error).__name__ in told(run)[1]


def test_an_unexpected_exception_is_logged_with_its_traceback(caplog):
    def divide():
        return 1 / 0

    run = play([divide], call("divide"))
    assert isinstance(run.calls[0].exception, ZeroDivisionError)
    assert "Traceback" in caplog.text
    assert "Traceback" not in told(run)[0]


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({}, "No such shelf."),
        ({"fixable": True}, "No such shelf.\nCorrect the arguments and call again."),
        ({"retry_after": 90}, "No such shelf.\nThis is temporary: try again in 90 s."),
    ],
)
def test_a_tool_error_reaches_the_model_with_what_to_do_next(options, text):
    def shelf():
        raise ToolError("No such shelf.", **options)

    assert told(play([shelf], call("shelf"))) == [text]


@pytest.mark.parametrize("handle", [object(), 10**5000], ids=["object", "huge"])
def test_an_unserialisable_result_says_that_the_tool_ran(handle):
    run = play([tool(lambda: handle, name="open")], call("open"))
    assert "did run" in told(run)[0]
    assert run.calls[0].value is handle


def test_an_image_travels_as_an_image():
    image = Image(b"\x89PNG\r\n\x1a\n....")
    run = play([tool(lambda: image, name="plot")], call("plot"))
    assert run.messages[2].results[0].images == (image,)


def test_falsy_results_differ_from_each_other_and_from_an_error():
    values = [None, "", [], 0, False]

    def get(n: int):
        if n == len(values):
            raise RuntimeError
        return values[n]

    run = play([get], [call("get", n=n) for n in range(6)])
    assert outcomes(run) == ["ok"] * 5 + ["error"]
    assert len(set(told(run))) == 6


def test_results_and_errors_can_be_encoded():
    text = os.fsdecode(b"caf\xe9") + "\0"

    def name(fail: bool):
        if fail:
            raise ValueError(text)
        return text

    for result in told(play([name], [call("name", fail=f) for f in (False, True)])):
        assert "caf\ufffd\ufffd".encode() in result.encode()


def test_data_for_the_application_never_reaches_the_model():
    run = play([tool(lambda: Result("2 rows", data=[1, 2]), name="query")], call("query"))
    assert (told(run), run.calls[0].value.data) == (["2 rows"], [1, 2])


def test_a_model_that_sends_invalid_arguments_is_told_to_call_again():
    def read_note() -> str:
        return "Hello."

    assert told(play([read_note], call("read_note", note="x"))) == [
        "The arguments are not valid, so the tool did not run.\n"
        '- arguments: unknown parameter "note". It has no parameters: send {}.\n'
        "Correct the arguments and call again."
    ]
