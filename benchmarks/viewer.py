"""How fast the viewer answers on a large store: python benchmarks/viewer.py STORE

STORE is made if it is missing: a few real runs, copied to 100,000, and two very large ones.
"""

import json
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from callsheet import Agent, Limits, tool
from callsheet.testing import ScriptedModel, call

RUNS = 100_000
QUESTIONS = {
    "Runs": "runs",
    "Runs, far back": "runs?before=copy-500",
    "Runs, waiting": "runs?status=waiting",
    "Runs, of a status that none has": "runs?status=stopped",
    "Approvals": "inbox",
    "Approvals, searching 5,000 decided runs": "inbox?before=copy-50000",
    "Tools": "tools",
    "A run of 5,000 calls": "run?id=long",
    "A 10 MB result": "detail?id=huge&row=call:call_1",
}


@tool(effect="read")
def look_up(words: int):
    return "word " * words


@tool(approval=True)
def refund(order: str):
    return "Refunded."


def make(store):
    def play(run_id, *steps):
        with Agent(ScriptedModel(*steps), [look_up, refund], store=store, limits=limits) as agent:
            run = agent.run("Where is my order?", run_id=run_id)
            if run_id == "decided":
                agent.approve(run, run.pending[0].id)

    limits = Limits(turns=100)
    reads = [call("look_up", words=40)] * 3
    play("long", *[[call("look_up", words=n) for n in range(t, t + 100)] for t in range(50)], "Ok.")
    play("huge", call("look_up", words=2_000_000), "Done.")
    play("done", reads, "Done.")
    play("waiting", reads, call("refund", order="A-17"))
    play("decided", reads, call("refund", order="A-17"))
    with closing(sqlite3.connect(store)) as db, db:
        columns = [name for _, name, *_ in db.execute("PRAGMA table_info(runs)")]
        changed = {"id": ":copy", "created": "created + :later"}
        values = ", ".join(changed.get(name, name) for name in columns)
        copies = [
            {"copy": f"copy-{n}", "original": original_of(n), "later": n / 1000}
            for n in range(RUNS)
        ]
        db.executemany(f"INSERT INTO runs SELECT {values} FROM runs WHERE id = :original", copies)
        db.executemany(
            "INSERT INTO records (run_id, body) "
            "SELECT :copy, body FROM records WHERE run_id = :original ORDER BY position",
            copies,
        )


def original_of(n):
    return "done" if n % 5 else "waiting" if n > RUNS / 2 else "decided"


def seconds_for(address, question):
    token = {"Authorization": f"Bearer {address.query.removeprefix('token=')}"}
    with closing(HTTPConnection(address.netloc)) as connection:
        began = time.perf_counter()
        connection.request("GET", f"/api/{question}", headers=token)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return time.perf_counter() - began


def main(store):
    if not Path(store).exists():
        make(store)
    command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            address = urlsplit(json.loads(server.stdout.readline())["url"])
            for name, question in QUESTIONS.items():
                seconds = median(seconds_for(address, question) for _ in range(5))
                print(f"| {name} | {1000 * seconds:,.0f} ms |")
        finally:
            server.terminate()


if __name__ == "__main__":
    main(sys.argv[1])
