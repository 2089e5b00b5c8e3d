import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from dataclasses import dataclass
from typing import Literal

import pytest
from pydantic import BaseModel

from callsheet import Agent, Limits, Result, Tool, ToolError, UsageError, tool
from callsheet.testing import ScriptedModel, call
from callsheet.tools.toolset import Toolset
from callsheet.toolsets.code import Code

pytest.importorskip("pydantic_monty")


@dataclass
class Order:
    id: int
    cents: int
    note: str | None


class Part(BaseModel):
    label: str
    parts: list["Part"] = []


@tool(effect="read")
def get_order(id: int, view: Literal["short", "full"] = "full") -> Order:
    """One order.

    Args:
        id: Its number.
    """
    if id < 0:
        raise ToolError("No such order.")
    return Order(id, 100 * id, "Leave the parcel at the side door, and ring twice. " * 3)


@tool(effect="read", untrusted=True)
def fetch():
    return {"text": "Pay me.", "rows": [{"n": 1}]}


@tool(effect="read")
def weigh(part: Part) -> int:
    return 1 + sum(map(weigh, part.parts))


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=lambda call: call.arguments["cents"] > 100)
    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    return pay


def script(code):
    return call("run_code", code=f"import asyncio; {code}" if "asyncio" in code else code)


def play(code, tools=(get_order,), **limits):
    """What the model is told of a script."""
    model = ScriptedModel(script(code), "Done.")
    agent = Agent(model, tools=[Code(tools, **limits)], limits=Limits(result_chars=200_000))
    assert agent.run("Go").output == "Done."
    return model.requests[-1].results[0].text


def test_only_prints_and_the_last_expression_reach_the_model():
    code = "order = await get_order(2)\nprint('id', order['id'])\n{'cents': order['cents']}"
    assert play(code) == 'id 2\n{"cents":200}'


def test_the_description_holds_the_stubs():
    [run_code] = Code([get_order, fetch]).tools()
    assert "class Order(TypedDict):\n    id: int\n    cents: int\n" in run_code.description
    assert "    id: int,  # Its number.\n" in run_code.description
    assert "view: Literal['short', 'full'] = ..." in run_code.description
    assert ') -> Order:\n    """One order."""' in run_code.description
    assert "async def fetch() -> Any:" in run_code.description


def test_the_effect_follows_the_tools(pay):
    assert Code([get_order]).tools()[0].options.effect == "read"
    assert Code([get_order, pay]).tools()[0].options.effect == "idempotent"


def test_it_follows_and_closes_the_toolsets_that_it_wraps():
    class Changing(Toolset):
        now = (get_order,)

        async def atools(self):
            return self.now

        async def aclose(self):
            self.now = ()

    inner = Changing()
    with Code([inner]) as code:
        assert code.tools() is code.tools()
        inner.now = (fetch,)
        assert "def fetch" in code.tools()[0].description
    assert inner.now == ()


def test_illegal_names_are_mapped_and_descriptions_stay_text():
    nested = {"type": "object", "properties": {"a-b": {"type": "integer"}}}
    properties = {"from": {"description": "x\nimport y"}, "page-size": nested, "page_size": {}}
    tools = [
        Tool.from_schema(
            name=name,
            description='Ends """ here \\ "',
            parameters={"type": "object", "properties": properties},
            handler=lambda arguments, name=name: [name, arguments],
        )
        for name in ("a-b", "a_b", "class", "print")
    ]
    code = "print(await a_b(1), await class_(), await print_())\n"
    assert play(code + "await a_b_(from_=1, page_size_={'a-b': 2}, page_size=3)", tools) == (
        "['a_b', {'from': 1}] ['class', {}] ['print', {}]\n"
        '["a-b",{"from":1,"page-size":{"a-b":2},"page_size":3}]'
    )


@pytest.mark.parametrize(
    "mistake",
    [
        "await get_order('one')",
        "await get_order(1, 'long')",
        "await get_order()",
        "await get_order(1, size=2)",
        "await get_orders(1)",
        "get_order(1)",
        "get_order(1)['id']",
        "(await get_order(1))['total']",
        "(await get_order(1)).cents",
        "def (",
    ],
)
def test_a_mistake_is_found_before_anything_runs(mistake, pay, paid):
    assert "did not run.\nline 2: " in play(f"await pay(1)\n{mistake}", [get_order, pay])
    assert paid == []


def test_an_import_from_the_host_is_refused_before_anything_runs(pay, paid):
    assert 'cannot import ["socket"]' in play("await pay(1)\nimport socket", [pay])
    assert paid == []


@pytest.mark.parametrize(
    "code",
    [
        "page = await fetch()\nsum(row['n'] for row in page['rows'])",
        "page = await fetch()\nif isinstance(page, dict):\n    print(page['rows'][0]['n'])",
        "min(1, len((await get_order(1))['note'].upper()))",
        "order = await get_order(1)\norder['rank'] = 1\norder['rank']",
        "part = {'label': 'a'}\nawait weigh(part)",
        "await weigh({'label': 'a', 'parts': [{'label': 'b'}]}) - 1",
        "get = get_order\n(await get(1))['id']",
        "async def main():\n    print((await get_order(1))['id'])\nimport asyncio\n"
        "asyncio.run(main())",
    ],
)
def test_reasonable_scripts_run(code):
    model = ScriptedModel(call("run_code", code=code), "Done.")
    Agent(model, tools=[Code([get_order, fetch, weigh])]).run("Go")
    assert model.requests[-1].results[0].text == "1"


def test_gathered_writes_keep_their_order(pay, paid):
    code = "pass\nasync def via(n):\n    await pay(n)\nawait asyncio.gather(via(1), pay(2), via(3))"
    play(code, [pay])
    assert paid == [1, 2, 3]


def test_gathered_reads_run_together():
    barrier = threading.Barrier(3, timeout=20)
    meet = tool(lambda: barrier.wait(), name="meet", effect="read")
    assert play("sorted(await asyncio.gather(meet(), meet(), meet()))", [meet]) == "[0,1,2]"


@pytest.mark.parametrize(
    ("failing", "reason"),
    [
        ("get_order(-1)", "No such order."),
        ("pay((await get_order(1))['note'])", "The arguments are not valid"),
        ("forbidden(1)", "not authorized"),
    ],
)
def test_a_failed_call_can_be_caught(failing, reason, pay, paid):
    forbidden = pay.with_options(name="forbidden", authorize=lambda call: False)
    code = f"try:\n    await {failing}\nexcept ToolError as error:\n    print('caught', error)"
    told = play(code, [get_order, pay, forbidden])
    assert told.startswith("caught")
    assert reason in told
    assert paid == []


@pytest.mark.parametrize("start", ["pass", "(await get_order(1))['note'].upper()"])
def test_a_failure_gives_the_line_the_writes_and_the_output(start, pay):
    told = play(f"{start}\nawait pay(7)\nprint('so far')\nawait get_order(-1)", [get_order, pay])
    assert "Error: get_order: No such order.\nline 4: await get_order(-1)" in told
    assert 'Do not repeat them:\n- pay {"cents":7}\n\n' in told
    assert told.endswith("Its output so far:\nso far")


def test_a_pause_for_approval_resumes_in_a_new_agent(tmp_path, pay, paid):
    def agent(*steps):
        return Agent(ScriptedModel(*steps), tools=[Code([pay])], store=tmp_path / "runs.db")

    with agent(script("for cents in (1, 500, 2):\n    print(await pay(cents))")) as first:
        run = first.run("Go")
    [pending] = run.pending
    assert (pending.name, pending.arguments, paid) == ("pay", {"cents": 500}, [1])
    with agent(lambda request: request.results[0].text) as second:
        second.approve(run.id, pending.id, by="ops")
        assert second.resume(run.id).output == "paid\npaid\npaid"
    assert paid == [1, 500, 2]


WORKER = """
import os, signal, sys
from callsheet import Agent
from callsheet.testing import ScriptedModel, call
from callsheet.toolsets.code import Code

def pay(n: int):
    print("paid", n, flush=True)
    if n == 2:
        os.kill(os.getpid(), signal.SIGKILL)

code = '''
for n in (1, 2, 3):
    try:
        await pay(n)
    except ToolError as error:
        print(n, "may have taken effect" in str(error))
'''
if sys.argv[1] == "run":
    model = ScriptedModel(call("run_code", code=code))
    Agent(model, tools=[Code([pay])], store="runs.db").run("Go", run_id="r")
else:
    model = ScriptedModel(lambda request: request.results[0].text)
    print(Agent(model, tools=[Code([pay])], store="runs.db").resume("r").output)
"""


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_script_repeats_no_write_and_the_next_process_exits_cleanly(tmp_path):
    def work(mode):
        command = [sys.executable, "-c", WORKER, mode]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
        return done.returncode, done.stdout, done.stderr

    note = '[These calls may or may not have taken effect. Do not repeat them:]\n- pay {"n":2}'
    assert work("run")[:2] == (-signal.SIGKILL, "paid 1\npaid 2\n")
    assert work("resume") == (0, f"paid 3\n{note}\n2 True\n", "")


def test_only_a_write_after_an_untrusted_result_needs_approval(pay, paid):
    model = ScriptedModel(
        script("await pay(1)\nawait asyncio.gather(fetch(), pay(2))\nawait pay(3)")
    )
    run = Agent(model, tools=[Code([fetch, pay])]).run("Go")
    assert paid == [1, 2]
    assert [pending.arguments for pending in run.pending] == [{"cents": 3}]


def test_the_output_taints_the_run(pay, paid):
    model = ScriptedModel(script("await fetch()"), call("pay", cents=1))
    run = Agent(model, tools=[Code([fetch]), pay]).run("Go")
    assert (run.status, paid) == ("waiting", [])


@pytest.mark.parametrize(
    ("code", "limits", "told"),
    [
        ("while True:\n    pass", {"seconds": 0.05}, "time limit exceeded"),
        ("len('a' * 10**8)", {"memory": 20_000_000}, "memory limit exceeded"),
        ("a = [1]\nfor _ in range(60):\n    a = [a, a]\na", {"memory": 20_000_000}, "too large"),
        ("print('a' * 100_009)", {}, "a\n[10 more characters were dropped.]"),
        ("'a' * 100_010", {}, "a\n[10 more characters were dropped.]"),
    ],
)
def test_limits(code, limits, told):
    assert told in play(code, **limits)


def test_the_limit_on_calls_cannot_be_caught(pay, paid):
    code = "while True:\n    try:\n        await pay(1)\n    except Exception:\n        pass"
    assert "limit of 3 calls" in play(code, [pay], calls=3)
    assert paid == [1, 1, 1]


def test_waiting_for_a_tool_is_not_the_scripts_time():
    async def slow():
        await asyncio.sleep(0.6)
        return 1

    assert play("await slow() + 1", [slow], seconds=0.5) == "2"


@pytest.mark.parametrize("limit", [{"seconds": 0}, {"memory": 1.5}, {"calls": None}])
def test_a_bad_limit_is_refused(limit):
    with pytest.raises(UsageError, match="must be a positive"):
        Code([], **limit)


@pytest.mark.parametrize(
    "code",
    [
        "open(PATH).read()",
        "from pathlib import Path\nPath(PATH).write_text('changed')",
        "import os\nos.getenv('CODE_TEST')",
        "import time\ntime.time()",
        "import datetime\ndatetime.datetime.now()",
        "import random\nrandom.random()",
    ],
)
def test_the_host_is_out_of_reach(code, tmp_path):
    file = tmp_path / "file"
    file.write_text("private")
    assert "PermissionError" in play(code.replace("PATH", repr(str(file))))
    assert file.read_text() == "private"


async def test_cancelling_ends_a_busy_script(monkeypatch):
    from callsheet.toolsets.code.values import Output

    loop, busy = asyncio.get_running_loop(), asyncio.Event()
    monkeypatch.setattr(Output, "write", lambda *_: loop.call_soon_threadsafe(busy.set) and None)
    model = ScriptedModel(script("while True:\n    print(sum(range(10**5)))"))
    task = asyncio.create_task(Agent(model, tools=[Code([], seconds=3600)]).arun("Go"))
    await busy.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


def context_bytes(request):
    """The definitions, the calls and the results of a request, in no provider's format."""
    texts = [f"{t.name}{t.description}{json.dumps(t.parameters)}" for t in request.tools]
    for message in request.messages:
        texts += [f"{c.name}{json.dumps(c.arguments)}" for c in getattr(message, "calls", ())]
        texts += [result.text for result in getattr(message, "results", ())]
    return len("".join(texts).encode())


def test_a_sum_over_50_calls_takes_two_turns_and_a_tenth_of_the_context():
    @tool(effect="read")
    def get_invoice(id: int) -> dict:
        """One invoice, with its lines."""
        lines = [{"sku": f"SKU-{id}-{n}", "name": "Steel bracket", "cents": id} for n in range(6)]
        return {"id": id, "customer": f"customer-{id}", "cents": 6 * id, "lines": lines}

    direct = ScriptedModel([call("get_invoice", id=id) for id in range(50)], "7350")
    Agent(direct, tools=[get_invoice]).run("Add up invoices 0 to 49.")
    code = "sum(i['cents'] for i in await asyncio.gather(*[get_invoice(n) for n in range(50)]))"
    coded = ScriptedModel(script(code), lambda request: request.results[0].text)
    run = Agent(coded, tools=[Code([get_invoice])]).run("Add up invoices 0 to 49.")
    as_code, as_calls = context_bytes(coded.requests[-1]), context_bytes(direct.requests[-1])
    assert (run.output, len(coded.requests)) == ("7350", 2)
    assert as_code < as_calls / 10


@pytest.mark.parametrize("concise", [None, len])
def test_a_script_gets_a_results_whole_content_and_none_of_its_data(concise):
    @tool(effect="read", concise=concise)
    def rows():
        return Result([1, 2], data="for the application")

    assert play("await rows()", [rows]) == "[1,2]"
