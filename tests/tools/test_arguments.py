import copy
import json
import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import AfterValidator, BaseModel, Field, SecretStr
from typing_extensions import TypedDict

from callsheet.errors import ToolError
from callsheet.tools.context import Context
from callsheet.tools.tool import Tool, tool


class Box(BaseModel):
    size: int = 1
    weight: float = 0
    tags: list[str] = []


class Open(BaseModel, extra="allow"):
    kind: str


@dataclass
class Point:
    x: int


class Row(TypedDict):
    x: int


@tool
def pack(
    boxes: list[Box] | None = None,
    point: Point | None = None,
    row: Row | None = None,
    loose: Open | None = None,
    ratio: float = 1,
    anything: Any = None,
): ...


def raw(properties, **rest):
    parameters = {"type": "object", "properties": properties, **rest}
    return Tool.from_schema(name="raw", parameters=parameters, handler=lambda arguments: arguments)


def refusal(made, arguments):
    with pytest.raises(ToolError) as caught:
        made.validate(arguments)
    assert caught.value.fixable
    return str(caught.value)


@pytest.fixture(params=["function", "schema"])
def either(request):
    """The same parameters, declared each way."""

    def declare(function):
        made = tool(function)
        if request.param == "function":
            return made
        return Tool.from_schema(name="raw", parameters=made.parameters, handler=lambda _: None)

    return declare


def test_every_problem_is_listed_at_once(either):
    @either
    def move(source: str, target: str, count: int): ...

    message = refusal(move, {"count": "many", "sorce": "a"})
    for part in ("source: required", "target: required", "count: ", 'Did you mean "source"'):
        assert part in message


def test_strings_are_decoded_only_where_no_string_fits(either):
    @either
    def save(ids: list[int], body: str | None, zip: str, box: Box): ...

    sent = {"ids": "[4,5]", "body": '{"k":1}', "zip": "10115", "box": {"tags": '["[1]"]'}}
    before = copy.deepcopy(sent)
    arguments = save.validate(sent)
    assert arguments.json == {**sent, "ids": [4, 5], "box": {"tags": ["[1]"]}}
    assert [repair.split(":")[0] for repair in arguments.repairs] == ["ids", "box.tags"]
    assert sent == before


def test_a_misspelt_optional_argument_is_refused(either):
    @either
    def list_parcels(status: str = "any"): ...

    message = refusal(list_parcels, {"state": "lost"})
    assert 'unknown parameter "state"' in message
    assert 'Valid parameters: "status"' in message


@pytest.mark.parametrize(
    "sent", [{"boxes": [{"sise": 1}]}, {"point": {"x": 1, "y": 2}}, {"row": {"x": 1, "y": 2}}]
)
def test_unknown_nested_fields_are_refused(sent):
    assert "unknown field" in refusal(pack, sent)


def test_a_model_that_allows_extras_keeps_them():
    loose = {"kind": "a", "colour": "red"}
    assert pack.validate({"loose": loose}).json["loose"] == loose


def test_null_means_omitted_where_it_is_forbidden(either):
    @either
    def shelf(box: Box, limit: int = 20, genre: str | None = "poetry"): ...

    arguments = shelf.validate({"box": {"size": None}, "limit": None, "genre": None})
    assert {"limit": 20, **arguments.json} == {"box": {}, "limit": 20, "genre": None}
    assert len(arguments.repairs) == 2
    assert "box" in refusal(shelf, {"box": None})


@pytest.mark.parametrize("number", [math.nan, -math.inf, "NaN", " -Infinity", "inf", "1e999"])
def test_numbers_must_be_finite(number):
    assert "finite" in refusal(pack, {"ratio": number})
    assert "finite" in refusal(pack, {"boxes": [{"weight": number}]})
    assert "finite" in refusal(raw({"n": {"type": "number"}}), {"n": number})


def test_unsendable_text_in_arguments_is_cleaned(either):
    @either
    def say(text: str): ...

    for text, expected in [("a\ud83d", "a\ufffd"), ("a\0", "a\ufffd"), ("NaN", "NaN")]:
        assert say.validate({"text": text}).values == {"text": expected}


def test_refusals_are_bounded(either):
    @either
    def add(numbers: list[int]): ...

    assert len(refusal(add, {"numbers": ["x" * 5000] * 200, "y" * 5000: 1})) < 8000
    deep = []
    for _ in range(2000):
        deep = [deep]
    assert "levels deep" in refusal(add, {"numbers": deep})


def test_a_validator_that_raises_refuses_the_call():
    @tool
    def look(key: Annotated[str, AfterValidator(lambda key: {}[key])]): ...

    assert "KeyError" in refusal(look, {"key": "a"})


def test_equal_arguments_have_equal_json():
    @tool
    def pay(amount: Decimal, to: set[str], pin: SecretStr, fee: float = 0): ...

    first = pay.validate({"amount": "10.50", "to": ["b", "a"], "pin": "12"})
    second = pay.validate({"pin": "12", "amount": 10.5, "to": ["a", "b"], "fee": 0.0})
    assert json.dumps(first.json) == json.dumps(second.json)
    assert first.json == {"amount": "10.5", "to": ["a", "b"], "pin": "12", "fee": 0}


def test_stored_json_validates_to_the_same_values():
    @tool
    def charge(
        cents: Annotated[int, AfterValidator(lambda whole: whole * 100)],
        source: Annotated[str, Field(alias="from")],
        retries: Annotated[int, Field(gt=0)] = 0,
    ): ...

    arguments = charge.validate({"cents": 2, "from": "a"})
    assert arguments.values == {"cents": 200, "source": "a", "retries": 0}
    assert charge.validate(arguments.json).values == arguments.values


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from(["x", "size", "kind"]), inner),
    max_leaves=5,
)


@given(st.dictionaries(st.sampled_from(list(pack.parameters["properties"])), JSON, max_size=2))
def test_any_json_is_refused_or_survives_storage(sent):
    try:
        arguments = pack.validate(sent)
    except ToolError:
        return
    stored = json.loads(json.dumps(arguments.json, allow_nan=False))
    assert pack.validate(stored).values == arguments.values


def test_raw_keys_reach_the_handler_unchanged():
    made = raw({"from": {"type": "string"}, "x-tag": {"type": "integer"}})
    sent = {"from": "a", "x-tag": 1}
    assert made.invoker.invoke(made.validate(sent), Context()) == sent


def test_a_raw_schema_is_closed_only_when_it_is_silent():
    sent = {"a": 1, "b": 2}
    assert 'unknown parameter "b"' in refusal(raw({"a": {}}), sent)
    for says in (
        {"additionalProperties": True},
        {"patternProperties": {"^b": {}}},
        {"allOf": [{"properties": {"b": {}}}]},
        {"required": ["b"]},
    ):
        assert raw({"a": {}}, **says).validate(sent).values == sent


@pytest.mark.parametrize(
    "properties",
    [
        {"n": {"type": "int", "required": True, "description": None}},
        {"n": {"type": "integer", "minimum": 0, "exclusiveMinimum": True}},
        {"n": "integer"},
        {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]},
    ],
)
def test_a_faulty_schema_is_repaired_and_still_enforced(properties):
    before = copy.deepcopy(properties)
    made = raw(properties)
    assert made.validate({"n": 1}).values == {"n": 1}
    assert "integer" in refusal(made, {"n": "x"})
    assert properties == before


def test_a_schema_beyond_repair_refuses_calls_and_loads_nothing(tmp_path):
    target = tmp_path / "number.json"
    target.write_text('{"type": "integer"}')
    for faulty in ({"$ref": target.as_uri()}, {"type": "whole"}):
        with pytest.raises(ToolError, match="schema is faulty") as caught:
            raw({"n": faulty}).validate({"n": 1})
        assert caught.value.fixable is False


def test_real_schemas_all_validate(data_dir):
    lines = (data_dir / "schemas/mcp-tools.jsonl").read_text(encoding="utf-8").splitlines()
    assert lines
    for row in map(json.loads, lines):
        made = Tool.from_schema(
            name=row["name"],
            description=row.get("description"),
            parameters=row["inputSchema"],
            handler=lambda arguments: arguments,
        )
        names = made.parameters.get("properties", {})
        if made.parameters.get("required"):
            assert "missing" in refusal(made, {})
        for value in (None, "x", "[1]", {"a": None}):
            try:
                made.validate(dict.fromkeys(names, value))
            except ToolError as error:
                assert error.fixable, row["name"]
