import json
import os

import pytest
from wire import chat_reply

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs pseudo-terminals")
QUESTION = "for later)? "


@pytest.fixture
def at_terminal(cli):
    """Run a command, typing each answer once its cue is shown, and give its exit code."""
    screen, terminal = os.openpty()

    def converse(arguments, dialogue):
        process = cli.start(*arguments, stdin=terminal, stdout=terminal, stderr=terminal)
        for cue, answer in dialogue:
            shown = b""
            while cue.encode() not in shown:
                shown += os.read(screen, 1)
            os.write(screen, answer.encode())
        return process.wait()

    yield converse
    os.close(screen)
    os.close(terminal)


def refunds(*orders):
    return chat_reply(calls=[(order, "refund", {"order": order}) for order in orders])


def last_run(cli):
    run = json.loads(cli.bare("runs", "--json").stdout)["runs"][0]
    return json.loads(cli.bare("show", run["id"], "--json").stdout)


def test_a_person_approves_edits_and_denies(cli, at_terminal):
    cli.replies(refunds("A", "B", "C"), chat_reply("Two paid."))
    dialogue = [
        ("the tool requires approval", ""),
        ('"order": "A"', ""),
        (QUESTION, "\n"),
        (QUESTION, "a\n"),
        (QUESTION, "e\n"),
        ("(JSON): ", '{"amount": "lots"}\n'),
        ("not valid", ""),
        (QUESTION, "e\n"),
        ("(JSON): ", '{"amount": 2}\n'),
        (QUESTION, "d\n"),
        ("model: ", "Not ours\n"),
        ("Two paid.", ""),
    ]

    assert at_terminal(["run", "Go"], dialogue) == 0

    assert cli.refunds == ["A 5", "B 2"]
    decisions = [(d["by"], d["approved"], d["reason"]) for d in last_run(cli)["decisions"]]
    assert decisions == [("ada", True, None), ("ada", True, None), ("ada", False, "Not ours")]


def test_chat_asks_too_and_ctrl_d_leaves_the_call_waiting(cli, at_terminal):
    cli.replies(refunds("A"))
    dialogue = [("> ", "Go\n"), (QUESTION, "\x04"), ("callsheet resume", ""), ("> ", "\x04")]

    assert at_terminal(["chat"], dialogue) == 3

    assert (cli.refunds, len(last_run(cli)["pending"])) == ([], 1)


def test_nobody_is_asked_to_approve_a_call_that_waits_for_its_result(cli, at_terminal):
    calls = [("c1", "export", {"table": "orders"}), ("c2", "refund", {"order": "A"})]
    cli.replies(chat_reply(calls=calls))
    dialogue = [("refund (c2) needs approval", ""), (QUESTION, "d\n"), ("model: ", "\n")]

    assert at_terminal(["run", "Go"], [*dialogue, ("callsheet settle", "")]) == 3

    assert [call["outcome"] for call in last_run(cli)["calls"]] == [None, "denied"]
