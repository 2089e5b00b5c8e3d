"""The support chat of examples/chat, started by its own command and used in Chromium."""

import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from callsheet.testing import LoopbackProvider, call

APP = Path(__file__).parents[2] / "examples" / "chat" / "app.py"
MARKUP = "<img src=x onerror=document.title='changed'>"


def test_the_example_is_short():
    assert len(APP.read_text("utf-8").splitlines()) < 100


@pytest.fixture
def open_page():
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    errors = []

    def open_page(url):
        page = browser.new_page()
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        yield open_page
    assert errors == []


@contextmanager
def example(provider, folder, port):
    """The server, which is killed as by `kill -9` when the block ends."""
    env = os.environ | {"ANTHROPIC_BASE_URL": provider.url, "ANTHROPIC_API_KEY": "dummy"}
    options = ["--model", "anthropic:claude-sonnet-5-6", "--folder", folder, "--port", str(port)]
    with subprocess.Popen([sys.executable, APP, *options], env=env) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.05)
            yield
        finally:
            server.kill()


def is_listening(port):
    with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True
    return False


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_role("button", name="Send").click()


@pytest.mark.slow
def test_a_refund_outlives_more_talk_and_a_killed_server(open_page, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = [
        call("refund_order", order_id="B-52"),
        f"A manager is looking at it. {MARKUP}",
        "Your refund has been paid.",
    ]
    with LoopbackProvider(*script) as provider:
        with example(provider, tmp_path, port):
            customer = open_page(f"http://127.0.0.1:{port}/")
            say(customer, "Please refund order B-52.")
            customer.get_by_text("Waiting for a manager", exact=True).wait_for()
            say(customer, f"Thanks! {MARKUP}")
            customer.get_by_text(script[1]).wait_for()
            customer.get_by_role("button", name="Stop").wait_for(state="hidden")
        customer.get_by_text("Reconnecting").wait_for()
        assert not (tmp_path / "ledger.db").exists()

        with example(provider, tmp_path, port):
            manager = open_page(f"http://127.0.0.1:{port}/manager.html")
            manager.get_by_text(f"Thanks! {MARKUP}").wait_for()
            manager.get_by_role("button", name="Approve").dblclick()
            manager.get_by_text("Nothing is waiting").wait_for()

            customer.get_by_text("Refunded 250 dollars on order B-52.").wait_for()
            customer.get_by_text(script[2]).wait_for()
            shown = customer.get_by_role("log").inner_text()
            assert [shown.count(text) for text in ("Refund order", "Thanks", script[1])] == [1] * 3
            assert (customer.title(), manager.title()) == ("Acme support", "Acme approvals")

    with closing(sqlite3.connect(tmp_path / "ledger.db")) as ledger:
        assert ledger.execute("SELECT * FROM refunds").fetchall() == [("B-52", 250)]
