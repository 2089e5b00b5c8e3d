import os
import signal

import pytest
from wire import chat_reply, error


def last_request(cli):
    return [(message["role"], message["content"]) for message in cli.server.bodies[-1]["messages"]]


def test_the_conversation_outlasts_a_providers_failure(cli):
    cli.replies(chat_reply("Hello, Ada."), error(400, "Not today"), chat_reply("Ada."))

    done = cli("chat", stdin="I am Ada\n\nWho am I?\nWell?\n")

    assert (done.returncode, done.stdout) == (0, "Hello, Ada.\nAda.\n")
    assert "Not today" in done.stderr
    said = [text for _, text in last_request(cli)]
    assert said == ["I am Ada", "Hello, Ada.", "Who am I?", "Well?"]


def test_the_conversation_outlasts_a_call_that_needs_approval(cli):
    cli.replies(chat_reply(calls=[("c1", "refund", {"order": "A"})]), *[chat_reply("No.")] * 2)

    done = cli("chat", stdin="Refund it\nNever mind\n")

    assert done.returncode == 0
    assert cli.refunds == []
    assert "callsheet approve" in done.stderr
    assert last_request(cli)[-1] == ("user", "Never mind")


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_ctrl_c_cancels_the_turn_and_keeps_the_conversation(cli):
    cli.replies(chat_reply(calls=[("c1", "hang", {})]), chat_reply("Still here."))
    process = cli.start("chat")
    print("Hang", file=process.stdin, flush=True)
    assert any("hanging" in line for line in process.stderr)

    process.send_signal(signal.SIGINT)

    assert any("Interrupted" in line for line in process.stderr)
    stdout, _ = process.communicate("Hello?\n")
    assert (process.returncode, stdout) == (0, "Still here.\n")
    assert [role for role, _ in last_request(cli)] == ["user", "assistant", "tool", "user"]
