import json
import re
import shlex
import sys

import pytest
from wire import chat_reply

from callsheet import Reply
from callsheet.cli.options import AgentOptions
from callsheet.cli.stores import locate_store
from callsheet.testing import ScriptedModel


def refunds(*orders):
    calls = [(f"c{n}", "refund", {"order": order, "amount": 9}) for n, order in enumerate(orders)]
    return chat_reply(calls=calls)


def waiting(cli, *orders):
    cli.replies(refunds(*orders))
    return json.loads(cli("run", "Refund it", "--json").stdout)["id"]


def document(cli, *arguments):
    return json.loads(cli.bare(*arguments, "--json").stdout)


@pytest.mark.parametrize("call_id", ["c1", "--by", "a b;c"])
def test_the_printed_commands_continue_the_run(cli, call_id):
    cli.replies(chat_reply(calls=[(call_id, "refund", {"order": "A"})]), chat_reply("Paid."))
    first = cli("run", "Go", "--store", "my runs.db", "--instructions", "Don't dawdle.")
    approve, _deny, resume = map(shlex.split, re.findall(r"^  callsheet (.*)", first.stderr, re.M))

    assert (first.returncode, cli.bare(*approve).returncode, cli.refunds) == (3, 0, [])
    done = cli.bare(*resume)

    assert (done.returncode, done.stdout, cli.refunds) == (0, "Paid.\n", ["A 5"])
    assert cli.server.bodies[-1]["messages"][0]["content"] == "Don't dawdle."
    assert (cli.bare(*resume).stdout, cli.refunds) == ("Paid.\n", ["A 5"])


def test_show_tells_who_decided_what(cli):
    run = waiting(cli, "A", "B")
    assert "c0 (refund), c1 (refund)" in cli.bare("approve", run).stderr
    cli.bare("approve", run, "c0", "--by", "grace", "--arguments", '{"amount": 3}')
    cli.bare("deny", run, "--reason", "Not ours")
    cli.replies(chat_reply("One paid.\nforged line"))
    cli("resume", run)

    shown = cli.bare("show", run).stdout

    assert cli.refunds == ["A 3"]
    assert "Not ours" in cli.server.bodies[-1]["messages"][-1]["content"]
    assert re.search(r'^\d{4}-\S+ approved +c0 by grace, changed to .*"amount": 3', shown, re.M)
    assert re.search(r"denied +c1 by ada: Not ours", shown)
    assert re.search(r"^ +forged line", shown, re.M)
    decisions = document(cli, "show", run)["decisions"]
    assert [(d["by"], d["approved"]) for d in decisions] == [("grace", True), ("ada", False)]


def test_arguments_awaiting_approval_are_whole_exact_and_inert(cli):
    order = "https://ada:hunter2pass@shop.test/" + "x" * 900 + "\x1b[2K\u200b\u202e\r\n é"
    cli.replies(refunds(order))
    done = cli("run", "Go", "--json")
    run = json.loads(done.stdout)

    assert run["pending"][0]["arguments"]["order"] == order
    for text in (done.stderr, cli.bare("show", run["id"]).stdout):
        (line,) = re.findall(r"^  (\{.*)", text, re.M)
        assert line.isprintable()
        assert json.loads(line) == {"order": order, "amount": 9}
    assert "hunter2pass" not in json.dumps(document(cli, "deny", run["id"]))


@pytest.mark.parametrize("more", [[], ["Well?"], ["--tools", "kit.py:echo"]])
def test_resuming_without_the_tools_changes_nothing(cli, more):
    run = waiting(cli, "A")
    cli.bare("approve", run)
    before = cli.bare("show", run, "--export").stdout

    done = cli.bare("resume", run, *more)

    assert done.returncode == 2
    assert "refund" in done.stderr
    assert json.loads(cli.bare("show", run, "--export").stdout) == json.loads(before)


def test_a_forgotten_model_does_not_hand_the_run_to_the_embedded_one(cli, monkeypatch):
    run = waiting(cli, "A")
    cli.bare("approve", run)
    monkeypatch.delenv("CALLSHEET_MODEL")
    monkeypatch.setattr("callsheet.cli.agents.Model", lambda name, base_url: ScriptedModel("Paid."))

    refused = cli("resume", run)

    assert (refused.returncode, cli.refunds) == (2, [])
    assert "the --model it began with" in refused.stderr
    assert (cli("resume", run, "--model", "local").stdout, cli.refunds) == ("Paid.\n", ["A 9"])


def test_the_embedded_models_run_is_resumed_without_naming_it(cli, monkeypatch):
    models = iter([ScriptedModel(Reply("One.", origin="local")), ScriptedModel("Two.")])
    monkeypatch.delenv("CALLSHEET_MODEL")
    monkeypatch.setattr("callsheet.cli.agents.Model", lambda name, base_url: next(models))
    run = document(cli, "run", "Count")["id"]
    assert cli.bare("resume", run, "Go on").stdout == "Two.\n"


def test_a_printed_command_keeps_a_model_that_overrode_the_environments():
    assert AgentOptions(model="local").as_arguments() == ["--model", "local"]


def test_a_run_without_tools_takes_a_follow_up(cli):
    cli.replies(chat_reply("One."), chat_reply("Two."))
    run = document(cli, "run", "Count")["id"]
    assert cli.bare("resume", run, "-", stdin="Go on").stdout == "Two.\n"


def test_runs_are_listed_filtered_and_deleted(cli):
    first = waiting(cli, "A")
    cli.replies(chat_reply("Hi."))
    second = document(cli, "run", "Hello\x1b[2J\nthere")["id"]

    def listed(*arguments):
        return [run["id"] for run in document(cli, "runs", *arguments)["runs"]]

    assert listed() == [second, first]
    assert (listed("--status", "waiting"), listed("--limit", "1")) == ([first], [second])
    assert cli.bare("runs").stdout.splitlines()[0].endswith(r"Hello\x1b[2J there")
    assert document(cli, "delete", second) == {"id": second, "status": "deleted"}
    assert listed() == [first]


@pytest.mark.parametrize("command", ["show", "approve", "deny", "resume", "delete"])
def test_an_unknown_run_is_a_usage_error(cli, command):
    waiting(cli, "A")
    error = document(cli, command, "nope")["error"]
    assert error["kind"] == "usage"
    assert "nope" in error["message"]


@pytest.mark.parametrize("edit", ["{amount: 3}", "[3]", ""])
def test_an_unreadable_edit_decides_nothing(cli, edit):
    run = waiting(cli, "A")
    assert cli.bare("approve", run, "--arguments", edit).returncode == 2
    assert len(document(cli, "show", run)["pending"]) == 1


@pytest.mark.parametrize(
    ("platform", "xdg", "expected"),
    [
        ("linux", "", ".local/share"),
        ("linux", "relative", ".local/share"),
        ("darwin", "", "Library/Application Support"),
        ("darwin", "{}/xdg", "xdg"),
        ("win32", "", "."),
    ],
)
def test_the_default_store_is_in_the_data_folder(tmp_path, monkeypatch, platform, xdg, expected):
    monkeypatch.setenv("XDG_DATA_HOME", xdg.format(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    assert locate_store(None) == str(tmp_path / expected / "callsheet" / "runs.db")
    assert (tmp_path / expected / "callsheet").is_dir()
