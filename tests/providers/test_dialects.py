import copy
import json
import os
import subprocess
import sys
from typing import Annotated

import pytest
from pydantic import BaseModel, Field

from callsheet import Tool, ToolError, tool
from callsheet.providers.dialects import DIALECTS, adapt
from callsheet.tools.definition import Definition

TEXT = {"type": "string"}
NUMBER = {"type": "integer"}
NULL = {"type": "null"}
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)


class Part(BaseModel):
    label: str
    parts: list["Part"]


def record(properties, *required, **keywords):
    return {"type": "object", "properties": properties, "required": list(required), **keywords}


def raw(schema):
    return Tool.from_schema(name="t", description="A tool.", parameters=schema, handler=dict)


def adapted(schema, dialect="openai"):
    return adapt([Definition("t", "A tool.", schema)], DIALECTS[dialect])


def sent(schema, dialect="openai"):
    [definition] = adapted(schema, dialect).definitions
    return definition


def reasons(schema, dialect="openai"):
    return [n for n in adapted(schema, dialect).notes.get("t", ()) if n.startswith("not strict")]


@pytest.mark.parametrize("dialect", ["openai", "anthropic"])
def test_an_open_mapping_alone_goes_non_strict(dialect):
    @tool
    def label(tags: dict[str, str]):
        """Label."""

    tools = [Definition("label", "", label.parameters), Definition("b", "", record({"a": TEXT}))]
    result = adapt(tools, DIALECTS[dialect])
    assert [definition.strict for definition in result.definitions] == [False, True]
    assert result.definitions[0].parameters["properties"]["tags"]["additionalProperties"] == TEXT
    assert result.notes["label"] == ("not strict: $.tags takes keys that it does not list",)


def test_null_stands_for_omitted_only_where_it_is_not_a_value():
    @tool
    def shelf(limit: int = 20, genre: str | None = "poetry"):
        """Shelf."""

    definition = sent(shelf.parameters)
    assert definition.strict and definition.parameters["required"] == ["limit", "genre"]
    properties = definition.parameters["properties"]
    assert properties["limit"]["anyOf"] == [NUMBER, NULL]
    assert 'default: "poetry"' in properties["genre"]["description"]
    values = shelf.validate({"limit": None, "genre": None}).values
    assert values.get("limit", 20) == 20 and values["genre"] is None


def test_null_stands_for_omitted_in_nested_objects_of_a_raw_schema():
    schema = record({"page": record({"size": NUMBER})}, "page")
    page = sent(schema).parameters["properties"]["page"]
    assert page["properties"]["size"] == {"anyOf": [NUMBER, NULL]}
    assert raw(schema).validate({"page": {"size": None}}).values == {"page": {}}


def test_a_stable_subset_stays_within_the_request_budget():
    schema = record({"a": TEXT, "b": TEXT, "c": TEXT})
    tools = [Definition(f"t{i}", "", schema, standby=i == 0) for i in range(26)]
    result = adapt(tools, DIALECTS["anthropic"])
    assert [d.name for d in result.definitions] == [d.name for d in tools]
    assert [d.name for d in result.definitions if d.strict] == [f"t{i}" for i in range(1, 9)]
    assert result.notes["t0"] == ("not strict: the request would have over 24 optional properties",)
    assert adapt(tools[:12], DIALECTS["anthropic"]).definitions == result.definitions[:12]


@pytest.mark.parametrize(("child", "count"), [(TEXT, 20), ({"type": ["string", "null"]}, 16)])
def test_tools_and_unions_have_budgets_too(child, count):
    tools = [Definition(f"t{i}", "", record({"a": child}, "a")) for i in range(26)]
    assert sum(d.strict for d in adapt(tools, DIALECTS["anthropic"]).definitions) == count


@every_dialect
def test_a_root_union_becomes_an_object(dialect):
    schema = {"oneOf": [record({"isbn": TEXT}, "isbn"), record({"shelf": NUMBER}, "shelf")]}
    definition = sent(schema, dialect)
    assert not definition.strict and "oneOf" not in definition.parameters
    assert definition.parameters["properties"] == {"isbn": TEXT, "shelf": NUMBER}
    assert definition.parameters["required"] == []
    assert "oneOf" in definition.parameters["description"]
    with pytest.raises(ToolError):
        raw(schema).validate({})


@pytest.mark.parametrize("schema", [{"type": "array"}, None])
def test_an_unadaptable_tool_is_set_aside_alone(schema):
    tools = [Definition("bad", "", schema), Definition("good", "", record({"a": TEXT}))]
    result = adapt(tools, DIALECTS["openai"])
    assert [definition.name for definition in result.definitions] == ["good"]
    assert result.notes["bad"][0].startswith("set aside: ")


@every_dialect
def test_gaps_are_filled_without_narrowing(dialect):
    grid = {"type": "array", "items": {"type": "array"}}
    schema = record({"options": {"type": "object"}, "grid": grid, "value": {}})
    before = copy.deepcopy(schema)
    definition = sent(schema, dialect)
    open_object = {"type": "object", "properties": {}, "additionalProperties": True}
    assert not definition.strict and schema == before
    assert definition.parameters["properties"] == {
        "options": open_object,
        "grid": {"type": "array", "items": {"type": "array", "items": {}}},
        "value": {},
    }
    assert sent({"type": "object"}, dialect).parameters == open_object


def test_refused_keywords_are_translated_or_described_and_still_enforced():
    properties = {
        "count": {"type": "number", "exclusiveMinimum": 0},
        "link": {"type": "string", "format": "uri"},
        "kind": {"const": "book"},
        "floor": {"enum": [1, 2]},
        "code": {"$ref": "#/$defs/Code", "description": "A code."},
    }
    schema = record(properties, *properties, **{"$defs": {"Code": TEXT}})
    openai, anthropic, gemini = (
        sent(schema, dialect).parameters["properties"]
        for dialect in ("openai", "anthropic", "gemini")
    )
    moved = {"type": "number", "description": "(exclusiveMinimum: 0)"}
    assert anthropic["count"] == gemini["count"] == moved
    assert openai["link"] == {"type": "string", "description": '(format: "uri")'}
    assert openai["kind"] == gemini["kind"] == {"type": "string", "enum": ["book"]}
    assert openai["floor"] == {"type": "integer", "enum": [1, 2]}
    assert openai["code"] == {"description": "A code.", "anyOf": [{"$ref": "#/$defs/Code"}]}
    assert not reasons(schema) and not reasons(schema, "anthropic")
    with pytest.raises(ToolError, match="count"):
        raw(schema).validate({"count": 0, "link": "a:b", "kind": "book", "floor": 1, "code": ""})


def test_every_obstacle_is_listed_at_once():
    assert (
        len(reasons(record({"a": {}, "b": {"type": "object"}, "c": {"type": "array"}}, "a"))) == 3
    )


def test_recursion_is_strict_loose_or_bounded_as_the_provider_allows():
    @tool
    def compare(old: Annotated[Part, Field(description="Before")], new: Part):
        """Compare."""

    for dialect in DIALECTS:
        old = sent(compare.parameters, dialect).parameters["properties"]["old"]
        assert old["description"].endswith("Before")
    assert sent(compare.parameters).strict
    assert reasons(compare.parameters, "anthropic") == ["not strict: Part.parts[] is recursive"]
    part = sent(compare.parameters, "gemini").parameters["$defs"]["Part"]
    assert part["properties"]["parts"]["items"] == {"description": "(Has the same form as Part.)"}


@every_dialect
def test_property_names_are_never_taken_for_keywords(dialect):
    names = ["title", "type", "properties", "default", "oneOf", "id", "_rev", "from", "x-tag"]
    result = adapted(record(dict.fromkeys(names, TEXT), *names), dialect)
    assert result.definitions[0].parameters["properties"] == dict.fromkeys(names, TEXT)
    arguments = dict.fromkeys(names, "v")
    assert result.restore("t", arguments) is arguments


def test_illegal_names_are_mapped_back_only_where_the_schema_has_them():
    rows = {"type": "array", "items": record({"$top": NUMBER})}
    schema = record({"a b": TEXT, "a_b": TEXT, "rows": rows, "free": {"type": "object"}}, "a b")
    result = adapted(schema, "anthropic")
    [alias] = result.definitions[0].parameters["required"]
    assert alias not in ("a b", "a_b")
    written = {alias: "x", "a_b": "y", "rows": [{"_top": 1}], "free": {"_top": 2}}
    restored = {"a b": "x", "a_b": "y", "rows": [{"$top": 1}], "free": {"_top": 2}}
    assert result.restore("t", written) == restored
    assert result.restore("t", restored) is restored


@pytest.mark.parametrize(
    ("child", "why"),
    [
        ({"type": ["string", "null"]}, "null or omitted"),
        (record({"a": {**NULL, "default": None}}, maxProperties=0), "null or omitted"),
        ({"anyOf": [record({"a": TEXT}), record({"b": TEXT})]}, "too alike"),
        (record({"a": TEXT}, "b"), "requires a key"),
        (record({"a": TEXT}, additionalProperties=True), "keys that it does not list"),
        (record({"a": TEXT}, patternProperties={"^x": TEXT}), "keys that it does not list"),
        (record({"a": TEXT}, anyOf=[{"required": ["a"]}]), "rules of its own"),
        ({"allOf": [TEXT, {"minLength": 1}, {"minLength": 2}]}, "cannot be merged"),
        ({"anyOf": [record({"a": TEXT}), record({"a": NULL}, "a")]}, "too alike"),
        ({"type": "array", "items": [TEXT, NUMBER]}, "tuple"),
        ({"enum": list(range(1_001))}, "over 1,000 enum values"),
    ],
)
def test_what_strict_mode_would_change_is_not_strict(child, why):
    assert why in reasons(record({"x": child}))[0]


def test_all_of_and_older_drafts_become_one_strict_schema():
    price = {"type": "float", "minimum": 0, "exclusiveMinimum": True, "required": True}
    item = {"allOf": [{"$ref": "#/definitions/Named"}, {"properties": {"price": price}}]}
    schema = record({"item": item}, "item", definitions={"Named": record({"name": TEXT}, "name")})
    assert sent(schema).parameters["properties"]["item"] == record(
        {"name": TEXT, "price": {"type": "number", "exclusiveMinimum": 0}},
        *("name", "price"),
        additionalProperties=False,
    )


def test_a_recursive_schema_with_rules_beside_its_reference_is_kept_whole():
    child = {"$ref": "#/$defs/Node", "minProperties": 1}
    schema = record({"top": child}, **{"$defs": {"Node": record({"child": child})}})
    assert "Node" in sent(schema).parameters["$defs"]


def nested(depth):
    schema = TEXT
    for _ in range(depth):
        schema = record({"a": schema}, "a")
    return schema


def chain(length, link):
    links = {f"d{i}": link({"$ref": f"#/$defs/d{i + 1}"}) for i in range(length)}
    return record({"a": {"$ref": "#/$defs/d0"}}, **{"$defs": {**links, f"d{length}": TEXT}})


@pytest.mark.parametrize(
    ("schema", "note"),
    [
        (nested(11), "over 10 levels"),
        (nested(5_000), "over 100 levels"),
        (chain(2_000, lambda link: link), "over 100 levels"),
        (chain(40, lambda link: {"anyOf": [link, link]}), "expand to over 50,000"),
        (record({"a": {"enum": list(range(60_000))}}), "over 50,000 values"),
        (record({"a": {"description": "x" * 2_000_000}}), "over 1,000,000 characters"),
        (record({"a": {"default": {1, 2}}}), "not JSON"),
        (record({"a": {"$ref": "#/$defs/missing"}}), "leads nowhere"),
        (record({"a": {"$ref": "#/properties/a"}}), "leads nowhere"),
        (record({"a": {"type": "text", "pattern": "(", "enum": 3}}), "cannot send"),
        (record({"a": {"type": "number", "maximum": float("inf")}}), "cannot send maximum"),
        (record({"a": 7}), "not a schema"),
    ],
)
def test_a_faulty_or_huge_schema_still_gives_a_definition(schema, note):
    result = adapted(schema)
    assert list(result.definitions[0].parameters["properties"]) == ["a"]
    assert len(json.dumps(result.definitions[0].parameters, allow_nan=False)) < 2_000
    assert note in " ".join(result.notes["t"])


def test_strict_mode_can_be_turned_off():
    schema = record({"a": TEXT})
    result = adapt([Definition("t", "", schema)], DIALECTS["openai"], strict=False)
    assert result.definitions == (Definition("t", "", schema),) and not result.notes


def test_the_output_does_not_depend_on_the_hash_seed():
    properties = {name: {"enum": [1, "a", None], "x": 1, "y": 2} for name in ("a b", "a$b", "c")}
    script = (
        "from callsheet.providers.dialects import DIALECTS, adapt\n"
        "from callsheet.tools.definition import Definition\n"
        "for dialect in DIALECTS.values():\n"
        f"    result = adapt([Definition('t', '', {record(properties, *properties)})], dialect)\n"
        "    print(result.definitions, result.notes)"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", script], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in ("1", "2")
    }
    assert len(outputs) == 1


def test_a_renamed_property_in_another_script_keeps_its_name_in_the_description():
    schema = record({"城市": {"type": "string", "description": "Where."}}, "城市")
    ((alias, renamed),) = sent(schema, "anthropic").parameters["properties"].items()
    assert alias.isascii() and renamed["description"] == "Where. (Its name is 城市.)"
