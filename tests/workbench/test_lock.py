import json
import random
import sys
from pathlib import Path

import pytest
from jsonschema_rs import Draft202012Validator
from typer.testing import CliRunner

from callsheet import Tool
from callsheet.cli import output
from callsheet.cli.app import app
from callsheet.cli.catalogs import read_tools
from callsheet.errors import UsageError
from callsheet.workbench.lock import changes, entries_of, read_lock, write_lock
from callsheet.workbench.lock.narrowing import narrowings

STRING, INTEGER, NUMBER = ({"type": kind} for kind in ("string", "integer", "number"))
MIGRATED = {"version": 2, "migrate": lambda version, arguments: arguments}


def having(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


def made(schema=None, name="ship", **options):
    return Tool.from_schema(
        name=name, parameters=schema or having(), handler=lambda arguments: None, **options
    )


def judged(old, new):
    return [(each.kind, each.what) for each in changes(entries_of([old]), entries_of([new]))]


def kinds(old, new):
    return {kind for kind, _ in judged(old, new)}


@pytest.mark.parametrize(
    ("wide", "narrow"),
    [
        (NUMBER, INTEGER),
        ({}, STRING),
        ({"anyOf": [STRING, {"type": "null"}]}, STRING),
        ({"type": "STRING", "nullable": True}, STRING),
        (STRING, {"enum": ["a"]}),
        ({"enum": ["a", "b"]}, {"const": "a"}),
        ({"enum": [1, True]}, {"enum": [1]}),
        ({"type": "boolean"}, {"const": True}),
        ({"enum": [[0.5]]}, {"enum": [[0.5]], "items": INTEGER}),
        (NUMBER | {"minimum": 0}, NUMBER | {"exclusiveMinimum": 0}),
        (STRING | {"maxLength": 9}, STRING | {"maxLength": 8}),
        (STRING, STRING | {"pattern": "^a"}),
        (STRING, STRING | {"format": "date"}),
        (INTEGER | {"multipleOf": 2}, INTEGER | {"multipleOf": 4}),
        ({"allOf": [{"maximum": 5}, {"maximum": 9}]}, {"allOf": [{"maximum": 4}, {"maximum": 9}]}),
        ({"type": "array", "items": NUMBER}, {"type": "array", "items": INTEGER}),
        ({"prefixItems": [STRING, NUMBER]}, {"prefixItems": [STRING, INTEGER]}),
        ({"additionalProperties": NUMBER}, {"additionalProperties": INTEGER}),
        (having(a=STRING, b=STRING), having(a=STRING)),
        (having(a=STRING), having(["a"], a=STRING)),
        ({"oneOf": [having(a=STRING), having(b=STRING)]}, having(a=STRING)),
    ],
)
def test_narrowing_breaks_and_widening_does_not(wide, narrow):
    def deep(schema):
        boxes = {"type": "array", "items": {"$ref": "#/$defs/Box"}}
        box = having(size=schema, inner={"$ref": "#/$defs/Box"})
        return made(having(boxes=boxes) | {"$defs": {"Box": box}})

    [(kind, what)] = judged(deep(wide), deep(narrow))
    assert (kind, what[:12]) == ("breaking", "boxes[].size")
    assert kinds(deep(narrow), deep(wide)) == {"safe"}


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (having(a=INTEGER | {"minimum": 1}), having(a=INTEGER | {"exclusiveMinimum": 0})),
        (having(a=STRING), having(a={"$ref": "#/$defs/A"}) | {"$defs": {"A": STRING}}),
        (having(a=STRING), having(a=STRING) | {"additionalProperties": False}),
        (having(a=STRING), having(a=STRING | {"description": "New.", "minLength": 0})),
    ],
)
def test_another_spelling_is_safe_both_ways(one, other):
    assert kinds(made(one), made(other)) == kinds(made(other), made(one)) == {"safe"}


def test_a_change_behind_a_rule_that_is_compared_whole_breaks():
    def banning(value):
        return made(having(a={"not": {"$ref": "#/$defs/No"}}) | {"$defs": {"No": {"const": value}}})

    assert kinds(banning("x"), banning("y")) == {"breaking"}


def test_what_is_called_safe_refuses_no_value_that_was_taken():
    chance = random.Random(6)
    scalars = [None, True, -1, 0, 0.5, 1, 2, "", "a", "bb"]
    values = [*scalars, [], {}, *([v] for v in scalars), *({"a": v} for v in scalars)]

    def schema(depth=2):
        bound = chance.choice(["minimum", "exclusiveMaximum", "maxLength", "minItems"])
        kind = chance.choice(["string", "integer", "number", "null", "boolean"])
        leaves = [{"type": kind}, {bound: chance.randrange(3)}, {"enum": chance.sample(scalars, 3)}]
        if not depth or chance.random() < 0.4:
            return chance.choice([*leaves, leaves[0] | leaves[1]])
        a, b = schema(depth - 1), schema(depth - 1)
        wrapped = [{"items": a}, having(a=a), having(["a"], a=a)]
        return chance.choice([{"anyOf": [a, b]}, {"allOf": [a, b]}, *wrapped])

    safe = 0
    for _ in range(600):
        old, new = having(x=schema()), having(x=schema())
        if not narrowings(old, new):
            safe += 1
            took, takes = Draft202012Validator(old).is_valid, Draft202012Validator(new).is_valid
            assert all(takes({"x": v}) for v in values if took({"x": v})), (old, new)
    assert safe > 50


@pytest.mark.parametrize(
    ("careful", "loose"),
    [
        ({}, {"effect": "idempotent"}),
        ({"effect": "idempotent"}, {"effect": "read"}),
        ({"approval": True}, {}),
        ({"untrusted": True}, {}),
        ({"once": True}, {}),
        ({}, {"allow_tainted": True}),
        ({}, {"origin": {"": "place"}}),
        ({"origin": {"": "place"}}, {"origin": {"": None}}),
        ({"origin": {"": "place"}}, {"origin": {"": "place"}, "vouches": {"id": "place"}}),
        ({}, {"reveal": ["token"]}),
        ({"reveal": ["token"]}, {"reveal": True}),
        ({}, {"resource": "dock"}),
        ({"former_names": ["send"]}, {}),
    ],
)
def test_a_loosened_declaration_breaks(careful, loose):
    assert kinds(made(**careful), made(**loose)) == {"breaking"}
    assert kinds(made(**loose), made(**careful)) == {"safe"}


def test_a_break_needs_both_a_higher_version_and_a_migration():
    old, schema = made(), having(["to"], to=STRING)
    assert judged(old, made(schema)) == [("breaking", "to is new and required")]
    assert "breaking" in kinds(old, made(schema, version=2))
    assert "breaking" in kinds(old, made(schema, migrate=MIGRATED["migrate"]))
    assert kinds(old, made(schema, **MIGRATED)) == {"migrated", "safe"}
    assert kinds(made(**MIGRATED), made(schema, **MIGRATED)) == {"breaking"}
    assert "breaking" in kinds(made(**MIGRATED), old)


def test_a_rename_needs_the_former_name_and_excuses_nothing_else():
    old = made(having(to=STRING), namespace="dock")
    assert ("breaking", "was removed") in judged(old, old.with_options(name="send"))
    assert kinds(old, old.with_options(name="send", former_names=["ship"])) == {"migrated", "safe"}
    narrower = made(name="send", namespace="dock", former_names=["ship"])
    assert ("breaking", "to was removed") in judged(old, narrower)


def test_the_file_does_not_depend_on_order(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    write_lock(first, entries_of([made(having("ab", a=STRING, b=NUMBER)), made(name="发货")]))
    write_lock(second, entries_of([made(name="发货"), made(having("ba", b=NUMBER, a=STRING))]))
    assert first.read_bytes() == second.read_bytes()
    second.write_bytes(b"\xef\xbb\xbf" + first.read_bytes().replace(b"\n", b"\r\n"))
    assert read_lock(second) == read_lock(first)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"callsheet_lock": 2}', "needs a newer callsheet"),
        ('{"name": "other"}', "not a lock file"),
        ('{"callsheet_lock": 1,\n<<<<<<< HEAD', "line 2: not valid JSON"),
        ('{"callsheet_lock": 1, "tools": {\n"ship": {}}}', "line 2: ship.version: Field required"),
    ],
)
def test_a_faulty_lock_is_refused(tmp_path, content, message):
    (tmp_path / "lock").write_text(content)
    with pytest.raises(UsageError, match=message):
        read_lock(tmp_path / "lock")


def test_the_command_never_swallows_a_break(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(output, "_take_stdout", lambda: sys.stdout)

    def run(schema, *flags):
        Path("tools.json").write_text(json.dumps([{"name": "ship", "parameters": schema}]))
        return CliRunner().invoke(app, ["lock", "tools.json", *flags]).exit_code

    assert run(having(to=STRING), "--check") == 2
    assert run(having(to=STRING)) == 0
    written = Path("callsheet.lock").read_bytes()
    assert run(having(to=STRING, by=STRING), "--check") == 0
    assert run(having(), "--check") == run(having()) == 1
    assert Path("callsheet.lock").read_bytes() == written
    assert run(having(), "--allow-breaking") == run(having(), "--check") == 0


def test_published_schemas_survive_a_harmless_edit(data_dir, tmp_path):
    entries = entries_of(read_tools([str(data_dir / "schemas" / "mcp-tools.jsonl")]))
    write_lock(tmp_path / "lock", entries)
    assert changes(read_lock(tmp_path / "lock"), entries) == []
    for name, entry in entries.items():
        assert narrowings(entry.parameters, entry.parameters | {"title": "Edited"}) == [], name
