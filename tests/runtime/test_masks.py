"""A mask is announced and never written back, and `reveal=` lets a value through."""

import json

import pytest
from play import outcomes, play, told

from callsheet import (
    Agent,
    Code,
    Document,
    Hook,
    Limits,
    Pending,
    Scrubber,
    Skills,
    Store,
    Tool,
    Toolbox,
    ToolError,
    UsageError,
    tool,
)
from callsheet.journal.records import Began, TaintCleared
from callsheet.journal.state import RunState
from callsheet.messages import Prompt, Taint
from callsheet.testing import ScriptedModel, call

MASK = "[REDACTED]"
NOTE = "Secrets in this result were masked"
FILE = "image: postgres:15\nPOSTGRES_PASSWORD: devpass123\n"
EDITED = f"image: postgres:16\nPOSTGRES_PASSWORD: {MASK}\n"
LOGIN = {"access_token": "tok-1a2b3c", "refresh_token": "ref-4d5e6f"}
READ, WRITE_BACK = call("read"), call("write", content=EDITED)


def reader(value=FILE, **options):
    def read():
        if isinstance(value, Exception):
            raise value
        return value

    return tool(read, **{"effect": "read", **options})


@pytest.fixture
def write(ledger):
    return tool(lambda content: ledger.append(content), name="write")


@pytest.mark.parametrize(
    "result", [FILE, {"file": FILE}, ToolError(FILE), Document(FILE.encode(), "text/plain")]
)
def test_a_mask_is_announced_and_cannot_be_written_back(write, ledger, result):
    run = play([reader(result), write], READ, WRITE_BACK)
    masked, refusal = told(run)
    assert NOTE in masked
    assert (outcomes(run)[1], ledger) == ("error", [])
    assert "Leave that part out" in refusal
    assert "read has to be declared with reveal=" in refusal
    assert "devpass123" not in str(run.messages)


@pytest.mark.parametrize("content", [{"a": [{"b": MASK}]}, {MASK: 1}, "/?pw=%5BREDACTED%5D"])
def test_a_mask_is_found_anywhere_in_the_arguments(write, ledger, content):
    play([reader(), write], READ, call("write", content=content))
    assert ledger == []


def test_the_model_can_act_on_the_advice(write, ledger):
    play([reader(), write], READ, WRITE_BACK, call("write", content="image: postgres:16"))
    assert ledger == ["image: postgres:16"]


def test_a_mask_that_the_run_did_not_make_is_ordinary_text(write, ledger):
    run = play([reader(EDITED), write], READ, WRITE_BACK)
    assert (told(run)[0], ledger) == (EDITED, [EDITED])


def test_no_reviewer_is_asked_about_a_mask(write):
    run = play([reader(), write.with_options(approval=True)], READ, WRITE_BACK)
    assert outcomes(run) == ["ok", "error"]


def test_a_hook_may_take_the_mask_out(write, ledger):
    def drop(call):
        return {"content": "image: postgres:16"} if call.name == "write" else None

    play([reader(), write], READ, WRITE_BACK, hooks=[Hook(before=drop)])
    assert ledger == ["image: postgres:16"]


def test_the_refusal_lasts_through_a_resume_and_history(write, ledger, store):
    first = play([reader()], READ, store=store)
    agent = Agent(ScriptedModel(WRITE_BACK, "No.", WRITE_BACK, "No."), [write], store=store)
    resumed = agent.resume(first.id, "Save it.")
    continued = agent.run("Save it.", history=Store(store).load(first.id).messages)
    assert (outcomes(resumed)[-1], outcomes(continued), ledger) == ("error", ["error"], [])


def test_a_script_cannot_write_a_mask_back_and_its_caller_cannot_either(write, ledger):
    scripts = [
        call("run_code", code="await write((await read()).replace(':15', ':16'))"),
        call("run_code", code=f"print(await read(), '{MASK}')"),
    ]
    run = play([Code([reader(), write]), write], *scripts, WRITE_BACK)
    assert "Leave that part out" in told(run)[0]
    assert NOTE in told(run)[1]
    assert ledger == []


def test_a_script_cannot_write_back_a_mask_that_concise_left_out(write, ledger):
    code = Code([reader(concise=len), write])
    run = play([code], call("run_code", code="await write(await read())"))
    assert "Leave that part out" in told(run)[0]
    assert ledger == []


def test_a_sub_agent_cannot_write_back_a_mask_from_its_task(write, ledger):
    helper = Agent(ScriptedModel(WRITE_BACK, "I cannot."), [write]).as_tool("helper", "Helps.")
    run = play([reader(), helper], READ, call("helper", task=f"Save {EDITED}"))
    assert (told(run)[1], ledger) == ("I cannot.", [])


def test_a_toolbox_refuses_a_mask_in_the_run_that_made_it(write, ledger):
    def execute(step, run_id):
        block = {"type": "tool_use", "id": step.name, "name": step.name, "input": step.arguments}
        response = {"type": "message", "content": [block], "stop_reason": "tool_use"}
        return json.dumps(toolbox.execute("anthropic", response, run_id=run_id)[-1])

    with Toolbox([reader(), write]) as toolbox:
        assert NOTE in execute(READ, "a")
        assert "Leave that part out" in execute(WRITE_BACK, "a")
        assert ledger == []
        execute(WRITE_BACK, "b")
    assert ledger == [EDITED]


def test_single_calls_of_a_toolbox_are_told_and_refused_too(write, ledger):
    with Toolbox([reader(), write]) as toolbox:
        read = toolbox.call("read", {}, call_id="1", run_id="a")
        saved = toolbox.call("write", WRITE_BACK.arguments, call_id="2", run_id="a")
    assert NOTE in str(read.result)
    assert (saved.outcome, ledger) == ("error", [])


def test_clearing_a_runs_taint_keeps_its_masks():
    state = RunState([Began("nonce", (Prompt("Go.", taint=Taint("a", "b", "c")),)), TaintCleared()])
    assert state.taint == Taint(masked="c")


@pytest.mark.parametrize("is_typed", [True, False])
def test_an_invalid_password_is_not_quoted_in_its_error(is_typed):
    def log_in(user: str, password: str): ...

    typed = tool(log_in)
    raw = Tool.from_schema(name="log_in", parameters=typed.parameters, handler=lambda _: None)
    run = play([typed if is_typed else raw], call("log_in", user=["ada"], password=["hunter"]))
    reason = run.calls[0].reason
    assert ("ada" in reason, "password" in reason, "hunter" in reason) == (True, True, False)


def test_a_repeat_keeps_both_notes():
    run = play([reader(effect="write", once=True)], READ, READ)
    assert "done before" in told(run)[1]
    assert told(run)[1].count(NOTE) == 1


@pytest.mark.parametrize("shape", [dict, json.dumps, lambda login: {"sessions": [login]}])
def test_reveal_passes_on_the_named_fields_alone(shape):
    (text,) = told(play([reader(shape(LOGIN), reveal=["access_token"])], READ))
    assert "tok-1a2b3c" in text
    assert "ref-4d5e6f" not in text
    assert NOTE in text


def test_a_dotted_path_reveals_a_field_in_one_place():
    value = {"mine": LOGIN, "theirs": {"access_token": "tok-other9"}}
    (text,) = told(play([reader(value, reveal=["mine.access_token"])], READ))
    assert "tok-1a2b3c" in text
    assert "tok-other9" not in text


@pytest.mark.parametrize("reveal", [True, list(LOGIN)])
def test_a_result_that_is_all_revealed_is_unchanged(reveal):
    text = json.dumps(LOGIN, indent=1)
    run = play([reader(text, reveal=reveal)], READ)
    assert told(run) == [text]
    assert run.messages[2].taint.masked is None


def test_reveal_does_not_cover_an_error():
    assert "devpass123" not in told(play([reader(ToolError(FILE), reveal=True)], READ))[0]


def test_a_revealed_value_can_be_read_in_a_later_page():
    long = reader("x" * 2000 + "\n" + FILE, reveal=True)
    more = call("read_result", handle="call_1", offset=1990)
    run = play([long], READ, more, limits=Limits(result_chars=1000))
    assert "devpass123" in told(run)[1]


@pytest.mark.parametrize("outcome", [Pending(), ToolError("Lost.", unknown=True)])
def test_a_settled_result_is_revealed_masked_and_announced_like_any(write, ledger, store, outcome):
    read = reader(outcome, effect="write", reveal=["access_token"])
    more = call("read_result", handle="call_1")
    waits = [] if isinstance(outcome, Pending) else ["It may have worked."]
    model = ScriptedModel(READ, *waits, [more, WRITE_BACK], "Done.")
    agent = Agent(model, [read, write], store=store, scrub=Scrubber(["open sesame"]))
    run = agent.run("Go.")
    Store(store).settle(run.id, "call_1", value={**LOGIN, "door": "open sesame"})
    agent.resume(run.id)
    seen = str(model.requests[-1].messages)
    assert (seen.count("tok-1a2b3c"), seen.count(NOTE), ledger) == (2, 1, [])
    assert "ref-4d5e6f" not in seen
    assert "open sesame" not in seen


@pytest.mark.parametrize("reveal", ["access_token", [""], [1], None])
def test_a_wrong_reveal_fails_at_definition(reveal):
    with pytest.raises(UsageError, match="reveal= must be True, or a list of fields"):
        reader(reveal=reveal)


def test_a_skills_instructions_are_not_masked(tmp_path):
    (folder := tmp_path / "db").mkdir()
    (folder / "SKILL.md").write_text(f"---\nname: db\ndescription: Start one.\n---\n{FILE}")
    assert told(play([Skills(folder)], call("load_skill", skill="db"))) == [FILE.strip()]
