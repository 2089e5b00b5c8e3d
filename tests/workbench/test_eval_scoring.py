import json

import pytest

from callsheet.workbench.evals.estimates import amount, paired_p_value, rate
from callsheet.workbench.evals.formats import BfclCase, MadeCall, NativeCase
from callsheet.workbench.evals.results import Result
from callsheet.workbench.evals.scoring import score


def mistake(case, *calls):
    return score(Result(id="x", case=case, calls=list(calls))).mistake


def native(*arguments):
    return NativeCase(prompt="p", expect=[{"name": "f", "arguments": a} for a in arguments])


def bfcl(accepted, schema=None, required=()):
    parameters = {"properties": {"x": schema or {}, "y": {}}, "required": list(required)}
    return BfclCase(
        messages=[{"role": "user", "content": "p"}],
        tools=[{"name": "f", "parameters": parameters}],
        answers=[{"f": accepted}],
    )


@pytest.mark.parametrize(
    ("wanted", "right", "wrong"),
    [
        ("Leeds", "Leeds", "leeds"),
        (1, 1.0, True),
        (None, None, 0),
        ([1, 2], [1, 2], [2, 1]),
        ([1], [1], [1, 1]),
        ({"a": 1}, {"a": 1, "b": 2}, {"b": 2}),
        ({"$one_of": [1, 2]}, 2, 3),
        ([{"$contains": "straße"}], ["Die STRASSE"], ["Weg"]),
    ],
)
def test_our_rules_for_a_value(wanted, right, wrong):
    case = native({"x": wanted})

    assert mistake(case, MadeCall("f", {"x": right, "unlisted": 1})) is None
    assert mistake(case, MadeCall("f", {"x": wrong})).startswith("f: x is ")


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        (bfcl({"x": ["April 1, 2024"]}), {"x": "april-1/2024"}, {"x": "April 2, 2024"}),
        (bfcl({"x": ["it's"]}), {"x": 'it"s'}, {"x": "its"}),
        (bfcl({"x": ["cm", ""]}), {}, {"x": "m"}),
        (bfcl({"x": ["cm", ""]}, required="x"), {"x": "cm"}, {}),
        (bfcl({"x": [1]}), {"x": 1}, {}),
        (bfcl({"x": [1]}), {"x": 1}, {"x": True}),
        (bfcl({"x": [1]}), {"x": 1}, {"x": 1, "y": 2}),
        (bfcl({"x": [1], "z": [2, ""]}), {"x": 1}, {"x": 1, "z": 2}),
        (bfcl({"x": [5.0]}, {"type": "number"}), {"x": 5}, {"x": "5"}),
        (bfcl({"x": [5]}, {"type": "integer"}), {"x": 5}, {"x": 5.0}),
        (bfcl({"x": [[3, 4]]}), {"x": [3, 4]}, {"x": [4, 3]}),
        (bfcl({"x": [[3], ""]}), {"x": []}, {"x": 3}),
        (bfcl({"x": [[{"w": [2], "h": [1, ""]}]]}), {"x": [{"w": 2}]}, {"x": [{"h": 1}]}),
    ],
)
def test_the_leaderboards_rules(case, right, wrong):
    assert mistake(case, MadeCall("f", right)) is None
    assert mistake(case, MadeCall("f", wrong)).startswith("f: ")


def test_a_loose_expectation_does_not_use_up_the_call_that_a_strict_one_needs():
    case, one, two = native({}, {"x": 1}), MadeCall("f", {"x": 1}), MadeCall("f", {"x": 2})

    assert mistake(case, one, two) is mistake(case, two, one) is None
    assert mistake(case, two, two) == "f: x is 2, not 1"
    assert mistake(case, one) == "a call of f is missing"
    assert mistake(case, one, two, two) == "a call of f is needless"


def test_a_call_that_could_not_run_is_wrong_whatever_is_listed():
    assert mistake(native({}), MadeCall("f", {}, refusal="No.")) == "f: No."
    assert "broken" in mistake(bfcl({}), MadeCall("f", {}, unreadable=True))


def reference(value):
    """A call's arguments, from the first of each list of acceptable values."""
    if isinstance(value, list):
        return [reference(item) for item in value]
    if not isinstance(value, dict):
        return value
    lists = {key: v if isinstance(v, list) else [v] for key, v in value.items()}
    return {key: reference(v[0]) for key, v in lists.items() if v and v[0] != ""}


def test_the_leaderboards_own_answers_pass_and_changed_ones_do_not(data_dir):
    files = (data_dir / "bfcl").glob("*.jsonl")
    lines = [line for file in files for line in file.read_bytes().splitlines()]
    cases = [BfclCase.model_validate(json.loads(line)) for line in lines]
    refused = 0
    for case in cases:
        calls = [MadeCall(call.name, reference(call.accepted)) for call in case.expected()]
        refused += mistake(case, *reversed(calls)) is not None
        if calls and calls[0].arguments:
            changed = MadeCall(calls[0].name, dict.fromkeys(calls[0].arguments, "☃"))
            assert mistake(case, changed, *calls[1:])

    assert refused < len(cases) / 100  # a few answers contradict their own tool's schema


@pytest.mark.parametrize(
    ("count", "of", "low", "high"),
    [(81, 263, 0.2553, 0.3662), (0, 20, 0, 0.1611), (1, 29, 0.0061, 0.1718), (20, 20, 0.8389, 1)],
)
def test_wilson_intervals(count, of, low, high):
    found = rate(n < count for n in range(of))

    assert (found.low, found.high) == pytest.approx((low, high), abs=5e-5)


def test_the_exact_paired_test():
    assert paired_p_value(6, 0) == paired_p_value(0, 6) == 2 / 64
    assert paired_p_value(9, 1) == 22 / 1024
    assert paired_p_value(3, 3) == paired_p_value(0, 0) == 1
    assert 0.3 < paired_p_value(1020, 980) < 0.4


def test_a_means_interval_is_near_the_normal_one():
    found = amount(range(100))

    assert (found.low, found.mean, found.high) == pytest.approx((43.8, 49.5, 55.2), abs=0.7)
    assert amount([3]).low is None
