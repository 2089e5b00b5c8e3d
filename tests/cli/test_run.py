import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
from wire import DROP, chat_reply, error

posix = pytest.mark.skipif(os.name != "posix", reason="needs signals and pseudo-terminals")
HOSTILE = "\x1b]0;title\x07\x9b2J[bold]x[/nope] :smile:"
SHOWN = r"\x1b]0;title\x07\x9b2J[bold]x[/nope] :smile:"


def calling(name, **arguments):
    return chat_reply(calls=[("c1", name, arguments)])


def test_calls_overlap_on_stderr_and_a_pipe_gets_only_the_answer(cli):
    calls = [("a", "weather", {"city": "Leeds"}), ("b", "weather", {"city": "York"})]
    answer = chat_reply("Both are 11°C today.")
    cli.replies(chat_reply("Let me look.", calls), answer.until(b"stop", DROP), answer)

    done = cli("run", "-", "--instructions", "Be brief.", stdin="\ufeffHow warm?\r\nIn °C.\r\n")

    assert (done.returncode, done.stdout) == (0, "Both are 11°C today.\n")
    assert re.findall(r"\d\.\d\ds ([→✓]) weather", done.stderr) == ["→", "→", "✓", "✓"]
    assert "Let me look." in done.stderr
    assert "trying again" in done.stderr
    assert "\x1b" not in done.stderr
    sent = [message["content"] for message in cli.server.bodies[0]["messages"]]
    assert sent == ["Be brief.", "How warm?\nIn °C."]


def test_json_is_one_object_whatever_tools_print(cli):
    cli.replies(calling("noisy"), calling("echo", text=HOSTILE), chat_reply("Done."))

    process = cli.start("run", "Go", "--json")
    stdout, stderr = process.communicate()

    run = json.loads(stdout)
    assert (process.returncode, run["status"], run["output"]) == (0, "done", "Done.")
    assert (run["usage"]["input"], run["pending"]) == (30, [])
    echo = run["calls"][1]
    assert (echo["name"], echo["outcome"], echo["value"]) == ("echo", "ok", HOSTILE)
    assert echo["arguments"] == {"text": HOSTILE}
    assert echo["duration"] >= 0
    assert all(text in stderr for text in ["from print", "from a child", "at exit"])


def test_escape_codes_and_markup_stay_text(cli):
    calls = [(name, name, {"text": HOSTILE}) for name in ("echo", "crash")]
    cli.replies(chat_reply(HOSTILE, [*calls, ("c", HOSTILE, {HOSTILE: 1})]), chat_reply(HOSTILE))

    done = cli("run", "Go")

    assert (done.returncode, done.stdout) == (0, SHOWN + "\n")
    assert SHOWN in done.stderr
    assert not set("\x1b\x07\x9b") & set(done.stderr)
    assert re.search(r"raised at .*kit\.py:\d+", done.stderr)
    assert "of crash failed" not in done.stderr


def test_a_check_that_fails_is_explained_to_the_user_alone(cli):
    cli.replies(calling("purge"), chat_reply("I can't."))

    done = cli("run", "Go")

    assert re.search(r"AttributeError: .*'is_admin'\n +raised at .*kit\.py:\d+", done.stderr)
    assert "is_admin" not in json.dumps(cli.server.bodies[-1])


def test_a_command_that_lists_no_calls_gives_the_traceback_of_a_failure(cli, tmp_path):
    (tmp_path / "cases.jsonl").write_text('{"prompt": "Go", "expect": []}')
    cli.replies(calling("purge"), chat_reply("I can't."))

    done = cli("eval", "cases.jsonl", "--execute")

    assert re.search(r"of purge failed\nTraceback.*kit\.py.*is_admin", done.stderr, re.S)


def test_a_forgotten_model_is_named_as_the_cause(cli, monkeypatch):
    monkeypatch.delenv("CALLSHEET_MODEL")
    done = cli("run", "Go", "--base-url", cli.server.url)
    assert done.returncode == 2
    assert done.stderr.startswith("Error: Give --model PROVIDER:NAME")


def test_values_are_scrubbed(cli):
    cli.replies(calling("account"), chat_reply("Done."))
    done = cli("run", "Go", "--json")
    assert json.loads(done.stdout)["calls"][0]["value"]["user"] == "ada"
    assert '"ada"' in done.stderr
    assert "horse" not in done.stdout + done.stderr


def test_a_final_tools_result_is_the_answer(cli):
    cli.replies(calling("submit", total=3))
    assert cli("run", "Go").stdout == '{"total": 3}\n'


def test_a_waiting_run_exits_with_3(cli):
    cli.replies(calling("refund", order="A-17", amount=5))
    done = cli("run", "Go", "--json")
    run = json.loads(done.stdout)
    assert (done.returncode, run["status"], run["output"]) == (3, "waiting", None)
    assert run["pending"][0]["arguments"] == {"order": "A-17", "amount": 5}
    assert cli.refunds == []


def test_a_stopped_run_exits_with_4(cli):
    cli.replies(calling("echo", text="again"))
    done = cli("run", "Go", "--max-turns", "1")
    assert (done.returncode, done.stdout) == (4, "")
    assert "Stopped: reached the limit" in done.stderr


def test_a_failure_exits_with_1_and_still_tells_what_ran(cli):
    cli.replies(calling("echo", text="hi"), error(401, "Bad key"))
    done = cli("run", "Go", "--json", "--base-url", f"{cli.server.url}/other")
    run = json.loads(done.stdout)
    assert (done.returncode, run["status"], run["error"]["kind"]) == (1, "failed", "auth")
    assert run["calls"][0]["outcome"] == "ok"
    assert "Bad key" in done.stderr
    assert cli.server.requests[0].path.startswith("/other/")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [([" "], "prompt is empty"), (["Go", "--model", "gpt"], "'gpt'"), (["--bad"], "--bad")],
)
def test_a_usage_error_exits_with_2(cli, arguments, cause):
    done = cli("run", "--json", *arguments)
    assert done.returncode == 2
    assert cause in json.loads(done.stdout)["error"]["message"]


@posix
def test_ctrl_c_exits_with_130_and_tells_of_the_open_write(cli):
    cli.replies(calling("hang"))
    process = cli.start("run", "Go", "--json")
    assert any("hanging" in line for line in process.stderr)

    process.send_signal(signal.SIGINT)

    stdout, stderr = process.communicate()
    assert process.returncode == 130
    assert json.loads(stdout)["calls"][0]["outcome"] == "unknown"
    assert "Traceback" not in stderr


@posix
def test_the_answer_streams_to_a_terminal(cli):
    seen = threading.Event()
    answer = chat_reply("Starting" + HOSTILE).pausing(b"]0;", seen.wait)
    cli.replies(calling("echo", text=HOSTILE), answer)
    screen, terminal = os.openpty()
    process = cli.start("run", "Go", stdout=terminal, stderr=terminal)

    shown = b""
    while b"Starting" + SHOWN.encode() not in shown:
        shown += os.read(screen, 4096)
        if b"Starting" in shown:
            seen.set()

    assert process.wait() == 0
    assert b"\x1b]0;" not in shown
    os.close(screen)
    os.close(terminal)


@pytest.mark.parametrize(("flag", "shown"), [("--help", "chat"), ("--version", r"^callsheet \d")])
def test_help_and_version_import_no_machinery(flag, shown):
    command = [sys.executable, "-X", "importtime", "-m", "callsheet", flag]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    assert re.search(shown, done.stdout)
    assert not re.findall(
        r"\| +(aiohttp|pydantic|callsheet\.cli\.follow)$", done.stderr, re.MULTILINE
    )
