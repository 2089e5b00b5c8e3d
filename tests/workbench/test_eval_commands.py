import asyncio
import json
import sys
from pathlib import Path

import pytest
from typer import Typer
from typer.testing import CliRunner
from wire import Server, chat_reply, error

from callsheet import Agent, Reply, tool
from callsheet.cli import output
from callsheet.cli.commands.evals import case, compare, score
from callsheet.cli.commands.evals import eval as evaluate
from callsheet.testing import ScriptedModel, call
from callsheet.workbench.evals.cases import read_cases
from callsheet.workbench.evals.runner import CaseRunner, run_cases

TOOLS = '''
from pathlib import Path

def weather(city: str):
    """The weather."""
    Path("ran").touch()
    return "Rain"

def clock(city: str):
    """The time."""
    return "Noon"
'''
LEEDS = [{"name": "weather", "arguments": {"city": "Leeds"}}]

app = Typer()
for command in (evaluate, score, compare, case):
    app.command()(command)


def cli(*arguments):
    return CliRunner().invoke(app, arguments, catch_exceptions=False)


def run_eval(*options, results="r.jsonl"):
    kept = ("--results", results) if results else ()
    return cli("eval", "c.jsonl", "--tools", "evaluated.py", "--concurrency", "1", *kept, *options)


def write_cases(*expectations, **fields):
    cases = [{"id": f"c{n}", "prompt": f"p{n}", "expect": e} for n, e in enumerate(expectations)]
    Path("c.jsonl").write_text("".join(json.dumps(case | fields) + "\n" for case in cases))


def calling(*names, city="Leeds"):
    return chat_reply(calls=[(f"id{n}", name, {"city": city}) for n, name in enumerate(names)])


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(output, "_take_stdout", lambda: sys.stdout)
    Path("evaluated.py").write_text(TOOLS)
    with Server() as server:
        monkeypatch.setenv("CALLSHEET_MODEL", "openai-chat:test")
        monkeypatch.setenv("CALLSHEET_STORE", "runs.db")
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.setenv("OPENAI_API_KEY", "dummy")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
    sys.modules.pop("evaluated", None)


def test_a_report_has_each_figure_and_no_tool_runs(server):
    write_cases(LEEDS, LEEDS, LEEDS, LEEDS, [], [])
    server.script += [calling("weather"), calling("weather", city="York"), calling("clock")]
    server.script += [calling("weather", "clock"), chat_reply("Hello"), calling("clock")]

    done = run_eval("--json")

    report = json.loads(done.stdout)
    assert (done.exit_code, Path("ran").exists()) == (0, False)
    assert {name: (r["count"], r["of"]) for name, r in report["rates"].items()} == {
        "passed": (2, 6),
        "right_tool": (2, 4),
        "right_arguments": (1, 2),
        "needless_calls": (1, 2),
        "extra_calls": (1, 4),
    }
    assert [tuple(cell.values()) for cell in report["confusion"]] == [
        (None, "clock", 2),
        ("weather", "clock", 1),
        ("weather", "weather", 3),
        (None, None, 1),
    ]
    assert report["costs"]["input_tokens"]["total"] > 0
    assert '2/6 ✗ c1  weather: city is "York", not "Leeds"' in done.stderr
    assert json.loads(cli("score", "r.jsonl", "--json").stdout) == report
    assert "2/6    33.3%  9.7% to 70.0%" in cli("score", "r.jsonl").stdout


def test_a_leaderboard_case_sends_its_system_message_and_dotted_names_come_back(server):
    entry = {
        "category": "simple",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "p"}],
        "tools": [{"name": "sky.now", "parameters": {"properties": {"city": {"type": "string"}}}}],
        "answers": [{"sky.now": {"city": ["leeds"]}}],
    }
    Path("c.jsonl").write_text(json.dumps(entry))
    server.script.append(calling("sky_now"))

    report = json.loads(cli("eval", "c.jsonl", "--json").stdout)

    assert report["categories"]["simple"]["count"] == 1
    assert server.bodies[0]["messages"][0]["content"] == "Be brief."
    assert "only a definition" in cli("eval", "c.jsonl", "--execute").stderr


def test_execute_runs_the_tools_and_scores_every_reply(server):
    write_cases([*LEEDS, {"name": "clock"}])
    server.script += [calling("weather"), calling("clock"), chat_reply("Rain at noon")]

    report = json.loads(run_eval("--execute", "--json").stdout)

    assert (report["rates"]["passed"]["count"], Path("ran").exists()) == (1, True)


@pytest.mark.parametrize(("cut", "asked_again"), [(0, 0), (1, 0), (9, 1)])
def test_a_file_cut_anywhere_is_reported_on_and_resumed(server, cut, asked_again):
    write_cases([], [], [])
    server.script += [chat_reply("Hello")] * 5
    run_eval(results=None)
    [file] = Path().glob("eval-*.jsonl")
    kept = b"".join(file.read_bytes().splitlines(keepends=True)[:3])
    file.write_bytes(kept[: len(kept) - cut])

    assert f"{2 - asked_again} of 3 cases scored" in cli("score", str(file)).stdout
    assert run_eval(results=None).exit_code == 0
    assert "3 of 3 cases scored" in cli("score", str(file)).stdout
    assert len(server.requests) == 4 + asked_again


def test_a_file_of_anything_else_is_refused_and_left_as_it_is(server):
    write_cases([], [])
    server.script += [chat_reply("Hello")] * 2
    run_eval()
    before = Path("r.jsonl").read_bytes()
    Path("more.json").write_text('[{"name": "ping"}]')

    for options, cause in {
        ("--model", "openai-chat:other"): "another model (openai-chat:test)",
        ("--sample", "1"): "other cases",
        ("--tools", "more.json"): "other tools",
        ("--instructions", "Be brief."): "--instructions",
        ("--results", "c.jsonl"): "c.jsonl is not a results file",
    }.items():
        done = run_eval(*options)
        assert (done.exit_code, cause in done.stderr) == (2, True), done.stderr
    assert (Path("r.jsonl").read_bytes(), len(server.requests)) == (before, 2)


def test_provider_failures_are_not_scored_and_are_asked_again_last(server):
    write_cases(*[[]] * 7)
    server.script += [chat_reply("Hello"), *[error(401)] * 5]

    done = run_eval("--json")

    report = json.loads(done.stdout)
    assert (done.exit_code, len(server.requests), len(report["failures"])) == (1, 6, 5)
    assert (report["rates"]["passed"]["of"], report["mistakes"]) == (1, [])

    server.script += [chat_reply("Hello")] * 6
    report = json.loads(run_eval("--json").stdout)
    assert (report["scored"], report["failures"]) == (7, [])
    assert server.bodies[6]["messages"][-1]["content"] == "p6"


async def test_cases_are_asked_at_once_up_to_the_limit():
    write_cases(*[[]] * 6, tools=[{"name": "ping"}])
    three, results, unanswered = asyncio.Barrier(3), [], []

    async def step(request):
        unanswered.append(len(model.requests) - len(results))
        await three.wait()
        return Reply(stop="invalid")

    model = ScriptedModel(*[step] * 6)
    await run_cases(CaseRunner(model), read_cases([Path("c.jsonl")], []), results.append, 3)

    assert max(unanswered) == 3
    assert [result.calls[0].unreadable for result in results] == [True] * 6


def test_two_evals_are_compared_case_by_case(server):
    write_cases(*[[]] * 9)
    server.script += [*[calling("clock")] * 7, chat_reply("Hi"), error(400)]
    server.script += [*[chat_reply("Hi")] * 7, calling("weather"), chat_reply("Hi")]
    run_eval(results="a.jsonl")
    run_eval(results="b.jsonl")

    found = json.loads(cli("compare", "a.jsonl", "b.jsonl", "--json").stdout)

    assert (found["paired"], found["unpaired"], found["p_value"]) == (8, 1, 18 / 256)
    assert found["broken"] == [{"id": "c7", "cause": "a call of weather is needless"}]
    assert "7 fixed, 1 broken: p = 0.07" in cli("compare", "a.jsonl", "b.jsonl").stdout
    Path("b.jsonl").write_text(Path("b.jsonl").read_text().replace("p3", "another"))
    assert "has one prompt in a.jsonl" in cli("compare", "a.jsonl", "b.jsonl").stderr


def test_what_the_model_wrote_stays_text(server):
    write_cases([])
    server.script.append(calling("\x1b[2J[bold]x"))

    done = run_eval()

    assert "\x1b" not in done.output
    assert r"\x1b[2J[bold]x" in done.stdout


def test_a_stored_run_becomes_a_case_without_its_secrets(server):
    @tool(effect="read")
    def weather(city: str, password: str = ""):
        """The weather."""

    steps = call("weather", city="Leeds"), call("weather", city="York", password="hunter2hunter2")
    with Agent(ScriptedModel(*steps, "Rain", "Bye"), [weather], store="runs.db") as agent:
        agent.resume(agent.run("Wet?", run_id="r1"), "Thanks")

    line = cli("case", "r1").stdout

    assert json.loads(line) == {"id": "r1", "prompt": "Wet?", "expect": LEEDS}
    everything = cli("case", "r1", "--all-calls").stdout
    assert ("York" in everything, "hunter2" in everything) == (True, False)
    assert cli("case", "nope").exit_code == 2
    Path("c.jsonl").write_text(line)
    server.script.append(calling("weather"))
    assert "1/1 ✓ r1" in run_eval().stderr
