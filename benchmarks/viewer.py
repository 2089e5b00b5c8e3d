"""How fast the viewer answers on a large store: python benchmarks/viewer.py STORE

STORE is a SQLite file or a PostgreSQL URL. If it has no runs, it is filled with copies of a few
real ones, each about an order of its own, and with two very large ones. This prints the table of
docs/evidence.md, and fails if a search or the inbox takes over 200 ms. Linux only.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from callsheet import Agent, Limits, Pending, Store, ToolError, tool
from callsheet.journal.opening import storage_behind
from callsheet.testing import ScriptedModel, call

RUNS = 100_000
TARGET_SECONDS = 0.2
# Of every hundred runs, how many are of each kind.
MIX = {"done": 75, "waiting": 10, "decided": 10, "failed": 3, "awaited": 1, "crashed": 1}
FIRST_BEGAN, SECONDS_APART = 1_700_000_000, 10
ORDER = "########"  # each copy has its own number in place of this
PROMPT = (
    f"Hello, I ordered a kettle two weeks ago, order {ORDER}, and it has still not arrived. The "
    "tracking page has said the same thing for nine days. Could you find it, or else refund me?"
)

MIDDLE = FIRST_BEGAN + SECONDS_APART * RUNS // 2
# Each question, and how many runs or cards its answer must have.
TARGETED = {
    "Inbox": ("inbox?", 25),
    "Inbox, far back": (f"inbox?until={MIDDLE}", 25),
    "Inbox, of unknown outcomes": ("inbox?need=unknown", 25),
    "Runs, the newest": ("runs?", 50),
    "Runs, far back": ("runs?before=copy-500", 50),
    "Text that one run has": ("runs?text=10000095", 1),
    "Text that none has": ("runs?text=toaster", 0),
    "Text that all have": ("runs?text=kettle", 50),
    "One order's failed call": ("runs?text=10000095&tool=track&outcome=error", 1),
    "A label that one run has": ("runs?label=order=10000095", 1),
    "That label, and text that all have": ("runs?label=order=10000095&text=kettle", 1),
    "A label that all have, and text that one has": ("runs?label=shop=acme&text=10000095", 1),
    "A tool and an outcome that no run has together": ("runs?tool=refund&outcome=unknown", 0),
    "An outcome, in one day": (f"runs?outcome=error&since={MIDDLE}&until={MIDDLE + 86_400}", 50),
    "Text that all have, in five minutes": (f"runs?text=kettle&until={FIRST_BEGAN + 300}", 30),
    "Crashed runs": ("runs?status=crashed", 50),
}
OTHERS = {
    "Tools": "tools",
    "A run of 5,000 calls": "run?id=long",
    "A 10 MB result": "detail?id=huge&step=call:call_1",
}


@tool(effect="read")
def look_up(order: str, words: int = 40):
    return "word " * words


@tool(effect="read")
def track(order: str):
    raise ToolError(f"The carrier knows no order {order}.")


@tool(approval=True)
def refund(order: str):
    return "Refunded."


@tool
def book_courier(order: str):
    raise Pending


@tool
def charge(order: str):
    os._exit(0)


def play(store, run_id, *steps):
    tools = [look_up, track, refund, book_courier, charge]
    with Agent(ScriptedModel(*steps), tools, store=store, limits=Limits(turns=100)) as agent:
        run = agent.run(PROMPT, run_id=run_id, labels={"shop": "acme", "order": ORDER})
        if run_id == "decided":
            agent.approve(run, run.pending[0].id)


def play_ending_with(store, run_id, name):
    reads = [call("look_up", order=ORDER, words=words) for words in (20, 40, 60)]
    play(store, run_id, reads, call(name, order=ORDER), "Done.")


def fill(store):
    reads = [call("look_up", order=str(n)) for n in range(5_000)]
    play(store, "long", *[reads[n : n + 100] for n in range(0, len(reads), 100)], "Done.")
    play(store, "huge", call("look_up", order=ORDER, words=2_000_000), "Done.")
    last_calls = ["look_up", "refund", "refund", "track", "book_courier", "charge"]
    for kind, name in zip(MIX, last_calls, strict=True):
        process = get_context("spawn").Process(target=play_ending_with, args=(store, kind, name))
        process.start()
        process.join()
    with Store(store) as opened:
        originals = [run for run in opened.runs() if run.id in MIX]
        with storage_behind(opened).engine.transaction("", sync=True) as db:
            copy(db, originals)
            if "://" in store:  # as PostgreSQL would have, by itself, while the runs came in
                db.execute("ANALYZE runs, records, texts, tags")
        for run in originals:
            opened.delete(run.id)


def copy(db, originals):
    """Copy the runs' rows in every table, as playing 100,000 runs would take many minutes."""
    db.execute("CREATE TEMP TABLE kinds (slot INTEGER, original TEXT, began TEXT, asked TEXT)")
    times = {run.id: (repr(run.created), repr(run.flagged)) for run in originals}
    for slot, kind in enumerate(kind for kind, share in MIX.items() for _ in range(share)):
        db.execute("INSERT INTO kinds VALUES (?, ?, ?, ?)", (slot, kind, *times[kind]))
    db.execute(
        f"""CREATE TEMP TABLE copies AS
        WITH RECURSIVE numbers (n) AS (
            SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n + 1 < {RUNS}
        )
        SELECT n, original, began, asked, 'copy-' || n AS name,
            {FIRST_BEGAN} + {SECONDS_APART} * n AS at
        FROM numbers JOIN kinds ON slot = n - n / 100 * 100"""
    )

    def changed(column):
        timed = f"replace(replace({column}, began, at || '.0'), asked, at || '.0')"
        return f"replace({timed}, '{ORDER}', CAST(10000000 + n AS TEXT))"

    columns = [each[0] for each in db.execute("SELECT * FROM runs LIMIT 0").description]
    row = {name: name for name in columns if name != "rowid"}
    row |= {"id": "name", "created": "at", "flagged": "at", "tally": changed("tally")}
    db.execute(
        f"INSERT INTO runs ({', '.join(row)}) SELECT {', '.join(row.values())}"
        " FROM copies JOIN runs ON id = original ORDER BY n"
    )
    for table, column in {"records": "body", "texts": "text", "tags": "tag"}.items():
        order = "n, position" if table == "records" else "n"
        db.execute(
            f"INSERT INTO {table} (run_id, {column}) SELECT name, {changed(column)}"
            f" FROM copies JOIN {table} ON run_id = original ORDER BY {order}"
        )


def ask(address, question):
    token = {"Authorization": f"Bearer {address.query.removeprefix('token=')}"}
    with closing(HTTPConnection(address.netloc)) as connection:
        began = time.perf_counter()
        connection.request("GET", f"/api/{question}", headers=token)
        response = connection.getresponse()
        body = response.read()
        assert response.status == 200, body
        return time.perf_counter() - began, json.loads(body)


def cpu_seconds(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def measure(address, pid, name, question, expected=None):
    """The first request is told apart, since the viewer keeps the runs that it has read."""
    cpu = cpu_seconds(pid)
    first, answer = ask(address, question)
    if expected is not None:
        found = answer["runs"] if "runs" in answer else {card["run"] for card in answer["cards"]}
        assert len(found) == expected, (name, len(found))
    later = median(ask(address, question)[0] for _ in range(5))
    times = first, later, (cpu_seconds(pid) - cpu) / 6
    print(f"| {name} |", *(f"{1000 * each:,.0f} ms |" for each in times), flush=True)
    return max(first, later)


def is_empty(store):
    with Store(store) as opened:
        Agent(ScriptedModel(), store=opened)  # a store that no agent uses is never created
        return not opened.runs(limit=1)


def main(store):
    if is_empty(store):
        fill(store)
    command = [sys.executable, "-m", "callsheet", "ui", "--store", store, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            address = urlsplit(json.loads(server.stdout.readline())["url"])
            print("| Request | First | Later | CPU |\n|---|--:|--:|--:|")
            timed = partial(measure, address, server.pid)
            slowest = max(timed(name, *asked) for name, asked in TARGETED.items())
            for name, question in OTHERS.items():
                timed(name, question)
        finally:
            server.terminate()
    if slowest > TARGET_SECONDS:
        sys.exit(f"The slowest search or inbox took {1000 * slowest:,.0f} ms.")


if __name__ == "__main__":
    main(sys.argv[1])
