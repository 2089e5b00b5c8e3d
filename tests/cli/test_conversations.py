"""Settling calls, talking to and stopping runs, and finding and erasing them."""

import json
import re
import shlex
import threading
from datetime import UTC, datetime, timedelta

import pytest
from wire import chat_reply

from callsheet import Agent, Store
from callsheet.concurrency.blocking import block
from callsheet.journal.opening import storage_behind
from callsheet.journal.records import Began
from callsheet.testing import ScriptedModel, call

EXPORT = ("c1", "export", {"table": "orders", "password": "correct-horse-battery"})
REFUND = ("c2", "refund", {"order": "A"})
WIRE = ("c3", "wire", {"amount": 5})


def document(cli, *arguments):
    return json.loads(cli.bare(*arguments, "--json").stdout)


def start(cli, *calls):
    cli.replies(chat_reply(calls=calls))
    return json.loads(cli("run", "Go", "--json").stdout)["id"]


def answered(cli, prompt, *options):
    cli.replies(chat_reply("Done."))
    return document(cli, "run", prompt, *options)["id"]


def listed(cli, *options):
    return [run["id"] for run in document(cli, "runs", *options)["runs"]]


def last_message(cli):
    return cli.server.bodies[-1]["messages"][-1]["content"]


def test_the_printed_commands_settle_a_call_that_waits_for_its_result(cli):
    cli.replies(chat_reply(calls=[EXPORT]), chat_reply("Exported."))
    first = cli("run", "Go")
    settle, _, resume = map(shlex.split, re.findall(r"^  callsheet (.*)", first.stderr, re.M))
    assert first.returncode == 3 and "needs approval" not in first.stderr
    assert 'export (c1) waits for its result: {"job": 7}' in first.stderr

    pending = document(cli, "show", settle[1])["pending"]
    assert [(each["waits_for"], each["data"]) for each in pending] == [("result", {"job": 7})]
    assert "correct-horse" not in first.stderr + json.dumps(pending)

    settle[settle.index("JSON")] = '{"rows": 3}'
    assert [cli.bare(*settle).returncode for _ in range(2)] == [0, 0]
    assert (cli.bare(*resume).stdout, json.loads(last_message(cli))) == ("Exported.\n", {"rows": 3})
    shown = cli.bare("show", settle[1]).stdout
    assert re.findall(r" (deferred|settled) +c1 (waits|by ada, as ok)", shown) == [
        ("deferred", "waits"),
        ("settled", "by ada, as ok"),
    ]


def test_an_unknown_outcome_is_pointed_out_found_and_settled(cli):
    answered(cli, "Hello")
    cli.replies(chat_reply(calls=[WIRE]), chat_reply("Not sure."))
    first = cli("run", "Go")
    (run,) = listed(cli, "--outcome", "unknown")
    assert first.returncode == 0 and f"callsheet settle {run} c3 --error" in first.stderr
    assert "[unknown outcome]" in cli.bare("runs").stdout
    assert "wire (c3) may or may not have taken effect" in cli.bare("show", run).stdout

    settled = document(cli, "settle", run, "--error", "The bank has no such transfer.")
    assert (settled["calls"][0]["outcome"], listed(cli, "--outcome", "unknown")) == ("error", [])
    assert "the first one stands" in cli.bare("settle", run, "c3", "--value", "1").stderr


@pytest.mark.parametrize(
    "options",
    [[], ["--value", "1", "--error", "No."], ["--value", "Paid"], ["--value", "NaN"], ["--error="]],
)
def test_an_unreadable_outcome_settles_nothing(cli, options):
    run = start(cli, EXPORT)
    assert cli.bare("settle", run, *options).returncode == 2
    assert len(document(cli, "show", run)["pending"]) == 1


def test_each_command_finds_the_only_call_of_its_own_kind(cli):
    run = start(cli, EXPORT, REFUND)
    assert cli.bare("settle", run, "c2", "--value", "1").returncode == 2
    assert cli.bare("approve", run, "c1").returncode == 2
    assert cli.bare("approve", run).stdout == "Approved c2. Still pending: c1 (for its result).\n"
    assert "callsheet settle" in cli.bare("deny", run).stderr
    assert cli.bare("settle", run, "--value", "null").stdout.startswith("Settled c1. Resume")


def test_an_invalid_edit_leaves_the_request_open(cli):
    run = start(cli, REFUND)
    cli.bare("approve", run, "--arguments", '{"amount": "lots"}')
    again = cli("resume", run)
    assert (again.returncode, cli.refunds) == (3, []) and "the edit was not valid" in again.stderr
    cli.bare("approve", run, "--arguments", '{"amount": 2}')
    cli.replies(chat_reply("Paid."))
    assert (cli("resume", run).returncode, cli.refunds) == (0, ["A 2"])


def test_a_message_is_answered_while_a_call_goes_on_waiting(cli):
    run = start(cli, REFUND)
    for _ in range(2):
        assert cli.bare("send", run, "-", "--id", "m1", stdin="Thanks!\r\n").returncode == 0
    assert re.findall(r"(\w+) +Thanks!", cli.bare("show", run).stdout) == ["unread"]

    cli.replies(chat_reply("Soon."), chat_reply("Paid."))
    assert (cli("resume", run).returncode, last_message(cli)) == (3, "Thanks!")
    cli.bare("approve", run)
    assert (cli("resume", run).stdout, cli.refunds) == ("Paid.\n", ["A 5"])
    labels = re.findall(r"^\d{4}-\S+ (\w+)", cli.bare("show", run).stdout, re.M)
    assert " ".join(labels) == (
        "user call held waiting resumed detached user model waiting "
        "approved resumed started ok callsheet model done"
    )


def test_stopping_a_waiting_run_withdraws_its_request(cli):
    run = start(cli, REFUND)
    assert cli.bare("stop", run).stdout == f"Run {run} is stopped.\n"
    shown = document(cli, "show", run)
    assert (shown["crashed"], shown["pending"], shown["calls"][0]["outcome"]) == (
        False,
        [],
        "skipped",
    )


def test_a_live_run_is_stopped_after_the_write_that_is_under_way(cli):
    entered, may_return, ended = threading.Event(), threading.Event(), []

    def pay():
        entered.set()
        may_return.wait(30)

    with Agent(ScriptedModel([call("pay"), call("pay")]), [pay], store="runs.db") as agent:
        thread = threading.Thread(target=lambda: ended.append(agent.run("Go", run_id="live")))
        thread.start()
        entered.wait(30)
        said = cli.bare("stop", "live").stdout
        may_return.set()
        thread.join()
    assert said == "Run live has been asked to stop.\n"
    assert (ended[0].status, [c.outcome for c in ended[0].calls]) == ("stopped", ["ok", "skipped"])


def test_a_crashed_run_is_told_from_a_stopped_one(cli):
    async def crash(storage):
        lease = await storage.acquire("lost", new=True)
        lease.append(Began("nonce"))
        await lease.release()

    cli.bare("stop", start(cli, REFUND))
    with Store("runs.db") as store:
        block(crash(storage_behind(store)))
    rows = cli.bare("runs", "--status", "stopped").stdout.splitlines()
    assert [row.split()[1] for row in rows] == ["crashed", "stopped"]
    assert cli.bare("show", "lost").stdout.startswith("Run lost has crashed")
    assert document(cli, "show", "lost")["crashed"] is True


def test_runs_are_found_by_label_and_text_and_paged(cli):
    ada = answered(cli, "Where is my parcel?", "--label", "user=ada", "--label", "query=a=b")
    bo = answered(cli, "Hello", "--label", "user=bo")
    cli.replies(chat_reply("One."), chat_reply("Two."))
    cli("chat", "--label", "user=ada", stdin="Hi\nA PARCEL for me?\n")
    chat = listed(cli)[0]

    assert listed(cli, "--label", "user=ada") == listed(cli, "--text", "parcel") == [chat, ada]
    assert listed(cli, "--label", "user=ada", "--label", "query=a=b") == [ada]
    assert f"--before {bo}" in cli.bare("runs", "--limit", "2").stderr
    last_page = cli.bare("runs", "--limit", "1", "--before", bo)
    assert last_page.stdout.endswith("[user=ada query=a=b]  Where is my parcel?\n")
    assert last_page.stderr == ""
    assert "\nLabels: user=bo\n" in cli.bare("show", bo).stdout


def test_runs_are_erased_by_label_and_by_age(cli):
    ada, bo = (answered(cli, "Hi", "--label", f"user={user}") for user in ("ada", "bo"))
    assert cli.bare("erase", "--older-than", "2020-01-31").stdout == "Erased: 0.\n"
    assert document(cli, "erase", "--label", "user=ada") == {"erased": [ada]}
    soon = (datetime.now(UTC) + timedelta(minutes=1)).isoformat()
    assert (document(cli, "erase", "--older-than", soon), listed(cli)) == ({"erased": [bo]}, [])


@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--older-than", "last week"],
        ["--label", "user=ada", "--older-than", ""],
        ["--label", "user", "--older-than", "2999-01-01"],
        ["--label", "user=", "--older-than", "2999-01-01"],
        ["--label", "user=bo", "--label", "user=ada"],
    ],
)
def test_an_unclear_request_erases_nothing(cli, options):
    run = answered(cli, "Hi", "--label", "user=ada")
    assert (cli.bare("erase", *options).returncode, listed(cli)) == (2, [run])


@pytest.mark.parametrize("command", [["stop"], ["send", "Hi"], ["settle", "--value", "1"]])
def test_a_mistyped_store_is_not_created(cli, tmp_path, command):
    done = cli.bare(command[0], "run", *command[1:], "--store", "typo.db")
    assert done.returncode != 0 and not (tmp_path / "typo.db").exists()
