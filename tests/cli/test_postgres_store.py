"""The commands, with a URL for a store."""

import re
import shlex

import pytest
from wire import chat_reply


@pytest.mark.parametrize("from_environment", [False, True])
def test_commands_work_on_a_url_and_never_print_its_password(
    cli, postgres_url, monkeypatch, tmp_path, from_environment
):
    url = postgres_url.replace("@", ":hunter2@")
    store = [] if from_environment else ["--store", url]
    if from_environment:
        monkeypatch.setenv("CALLSHEET_STORE", url)
    cli.replies(chat_reply(calls=[("c1", "refund", {"order": "A"})]), chat_reply("Paid."))

    first = cli("run", "Go", *store)
    approve, _deny, resume = map(shlex.split, re.findall(r"^  callsheet (.*)", first.stderr, re.M))
    run = approve[1]
    later = [["runs"], ["show", run], ["stats"], ["case", run], ["delete", run]]
    rest = [cli.bare(*words) for words in [approve, resume, *(words + store for words in later)]]

    assert [done.returncode for done in rest] == [0] * 7
    assert cli.refunds == ["A 5"]
    assert not any("hunter2" in done.stdout + done.stderr for done in [first, *rest])
    assert not [*tmp_path.glob("postgres*"), *tmp_path.glob("*.db")]
