"""The tasks that score an open model can be passed, and are not passed by words alone."""

import importlib
import re
from pathlib import Path

import pytest

pytest.importorskip("pydantic_monty", reason="the `code` extra is not installed")

from callsheet.testing import ScriptedModel, call


def read_on(**arguments):
    def step(request):
        [handle] = re.findall(r'handle "(.*?)"', request.results[0].text)
        return call("read_result", handle=handle, **arguments)

    return step


def repeat_result(request):
    return request.results[0].text


SUM = "sum(order['total'] for order in await list_orders())"
RESTOCK = "for name, n in (await get_stock()).items():\n    if n < 5: await restock(name)"
SOLUTIONS = {
    "dependent-read": [
        call("get_order", order_id="A-18"),
        call("track_parcel", parcel="QP204"),
        repeat_result,
    ],
    "dependent-write": [call("send_text", phone="555-0103", text="It is late."), "Sent."],
    "error-from-tool": [*(call("cancel_order", order_id=id) for id in ("17", "A-17")), "Done."],
    "error-from-schema": [*(call("book_van", day=day) for day in ("4 April", "04/04")), "Done."],
    "search-preloaded": [
        call("call_tool", name="print_label", arguments={"parcel": "ZX991"}),
        "Done.",
    ],
    "search-by-model": [
        call("search_tools", query="freeze a gift card"),
        call("call_tool", name="freeze_gift_card", arguments={"card": "G-55"}),
        "Done.",
    ],
    "paging-on": [call("read_document", name="handbook"), read_on(offset=250), repeat_result],
    "paging-search": [
        call("read_document", name="van log"),
        read_on(search="van 83"),
        repeat_result,
    ],
    "code-read": [call("run_code", code=SUM), repeat_result],
    "code-write": [call("run_code", code=RESTOCK), "Done."],
    "typed-output": [call("final_answer", order_id="A-19", total=864)],
    "denial": [call("refund_order", order_id="A-18"), "The refund was denied."],
}


@pytest.mark.parametrize("name", SOLUTIONS)
def test_a_task_is_passed_by_the_right_calls_and_not_by_a_claim(name, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    tasks = importlib.import_module("open_model_tasks")
    [task] = [task for task in tasks.TASKS if task.name == name]
    assert task.attempt(ScriptedModel(*SOLUTIONS[name])).faults == []
    assert task.attempt(ScriptedModel(*["It is done, or else it was denied."] * 4)).faults
