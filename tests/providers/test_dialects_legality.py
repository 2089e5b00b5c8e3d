"""Many schemas through every dialect, judged by rules and generators that share no code with it."""

import ast
import copy
import json
import random
import re
from types import SimpleNamespace

import jsonschema_rs
import pytest

from callsheet import Tool, ToolError
from callsheet.providers.dialects import DIALECTS, adapt
from callsheet.tools.definition import Definition

BASIC = {"type", "title", "description", "enum", "anyOf", "$ref", "$defs", "items", "format"}
BASIC |= {"properties", "required", "additionalProperties", "minItems"}
RANGES = {"minimum", "maximum", "maxItems"}
KEYWORDS = {
    ("anthropic", True): BASIC | {"const", "default"},
    ("openai", True): BASIC
    | RANGES
    | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf", "pattern"},
    ("gemini", False): BASIC | RANGES | {"prefixItems"},
}
RULES = RANGES | {"exclusiveMinimum", "minLength", "maxLength", "minItems", "pattern", "format"}
ANY_VALUES = ["text", 3, 1.5, True, None, [1, "a"], {"free": {"form": 1}}]
NAMES = ["a", "b", "type", "properties", "required", "$ref", "x y", "x_y", "größe", 'q"', "kind"]


def nodes(schema):
    yield schema
    for keyword in ("properties", "$defs"):
        for child in schema.get(keyword, {}).values():
            yield from nodes(child)
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems", "items", "additionalProperties"):
        value = schema.get(keyword)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, dict):
                yield from nodes(child)


def target(reference, root):
    for step in reference.split("/")[1:]:
        root = root[int(step) if isinstance(root, list) else step]
    return root


def assert_acyclic(schema, root, above=()):
    for node in nodes({k: v for k, v in schema.items() if k != "$defs"}):
        if "$ref" in node:
            assert node["$ref"] not in above
            assert_acyclic(target(node["$ref"], root), root, (*above, node["$ref"]))


def assert_legal(definition, dialect):
    root, strict = definition.parameters, definition.strict
    json.dumps(root, allow_nan=False)
    jsonschema_rs.Draft202012Validator(root, offline=True)
    assert root["type"] == "object" and "properties" in root
    assert not root.keys() & {"anyOf", "oneOf", "allOf", "enum", "not", "$ref"}
    assert not strict or dialect in ("anthropic", "openai")
    if (dialect, strict) in (("anthropic", True), ("gemini", False)):
        assert_acyclic(root, root)
    for node in nodes(root):
        assert node.keys() <= KEYWORDS.get((dialect, strict), node.keys())
        assert node.get("type") != "array" or "items" in node
        if dialect in ("anthropic", "gemini"):
            assert all(re.fullmatch(r"[\w.-]{1,64}", n, re.A) for n in node.get("properties", ()))
        if "$ref" in node and (dialect, strict) in (("openai", True), ("gemini", False)):
            assert len(node) == 1
        if strict:
            assert_strict(node, dialect)


def assert_strict(node, dialect):
    assert node.keys() & {"type", "anyOf", "$ref"}
    if "object" in node.get("type", ()):
        assert node["additionalProperties"] is False
        assert set(node.get("required", ())) <= node["properties"].keys()
        assert dialect != "openai" or set(node["required"]) == node["properties"].keys()
    assert dialect != "anthropic" or node.get("minItems", 0) <= 1
    assert dialect != "openai" or node.get("format") not in ("uri", "binary")


def sample(schema, root, rng, depth=0):
    """A value that is likely valid, and that uses every freedom which the schema leaves."""
    if not isinstance(schema, dict) or depth > 8:
        return rng.choice(ANY_VALUES)
    if "$ref" in schema:
        return sample(target(schema["$ref"], root), root, rng, depth + 1)
    if "const" in schema or "enum" in schema:
        return rng.choice(schema.get("enum") or [schema["const"]])
    for keyword in ("anyOf", "oneOf", "allOf"):
        if keyword in schema and "properties" not in schema:
            return sample(rng.choice(schema[keyword]), root, rng, depth + 1)
    kind = schema.get("type", "object" if "properties" in schema else None)
    match rng.choice(kind) if isinstance(kind, list) else kind:
        case "object":
            return sample_object(schema, root, rng, depth + 1)
        case "array":
            count = schema.get("minItems", 0) + rng.randrange(3 if depth < 4 else 1)
            return [sample(schema.get("items"), root, rng, depth + 1) for _ in range(count)]
        case "string":
            return "2031-04-09T10:00:00Z".ljust(schema.get("minLength", 0), "x")
        case "integer" | "number":
            return schema.get("minimum", schema.get("maximum", 7))
        case "boolean":
            return rng.random() < 0.5
        case "null":
            return None
    return rng.choice(ANY_VALUES)


def sample_object(schema, root, rng, depth):
    properties, required = schema.get("properties", {}), schema.get("required", [])
    names = [*required, *(n for n in properties if depth < 5 and rng.random() < 0.6)]
    value = {name: sample(properties.get(name), root, rng, depth) for name in names}
    others = schema.get("additionalProperties", not properties)
    if others is not False and rng.random() < 0.7:
        value["unlisted"] = sample(others, root, rng, depth)
    return value


def spellings(value, schema, root, model):
    """The ways in which a model might write a value, one for each alternative of the schema."""
    if "$ref" in schema:
        return spellings(value, target(schema["$ref"], root), root, model)
    if "anyOf" in schema:
        return [s for option in schema["anyOf"] for s in spellings(value, option, root, model)]
    if isinstance(value, list):
        return [[express(item, schema.get("items"), root, model) for item in value]]
    if not isinstance(value, dict):
        return [value]
    properties, written = schema.get("properties", {}), {}
    for name, item in value.items():
        key = model.aliases.get(name, name)
        child = properties.get(key, schema.get("additionalProperties"))
        written[key] = express(item, child, root, model)
    for key in properties if model.sends_all else ():
        written.setdefault(key, None)
    return [written]


def express(value, schema, root, model):
    if not isinstance(schema, dict) or not isinstance(value, dict | list):
        return value
    options = spellings(value, schema, root, model)
    if len(options) > 1:
        validator = jsonschema_rs.validator_for({"$defs": root.get("$defs", {}), **schema})
        options = [option for option in options if validator.is_valid(option)] or options
    return options[0]


def assert_same(received, value, defaulted):
    """Equal, but that a nullable property with a default may have become null by being omitted."""
    if isinstance(value, dict):
        added = received.keys() - value.keys()
        assert all(received[name] is None and name in defaulted for name in added)
        for name in value:
            assert_same(received[name], value[name], defaulted)
    elif isinstance(value, list):
        for got, wanted in zip(received, value, strict=True):
            assert_same(got, wanted, defaulted)
    else:
        assert received == value


def nullable_with_default(schema):
    return {
        name
        for node in nodes(schema)
        for name, child in node.get("properties", {}).items()
        if "default" in child and '"null"' in json.dumps(child)
    }


def valid_samples(tool, rng, count):
    for _ in range(count):
        value = sample(tool.parameters, tool.parameters, rng)
        try:
            if isinstance(value, dict) and not tool.validate(value).repairs:
                yield value
        except ToolError:
            continue


def round_trips(schema, rng, count):
    """Checks one schema in every dialect. Gives those it is strict in, and the calls made."""
    before = copy.deepcopy(schema)
    tool = Tool.from_schema(name="t", description="A tool.", parameters=schema, handler=dict)
    values = list(valid_samples(tool, rng, count))
    strict_in, defaulted = [], nullable_with_default(tool.parameters)
    for dialect in DIALECTS:
        adapted = adapt([Definition("t", "A tool.", schema)], DIALECTS[dialect])
        [definition] = adapted.definitions
        assert_legal(definition, dialect)
        strict_in += [dialect] * definition.strict
        renames = (re.fullmatch("(.*) is sent as (.*)", n) for n in adapted.notes.get("t", ()))
        aliases = dict(map(ast.literal_eval, found.groups()) for found in renames if found)
        model = SimpleNamespace(
            aliases=aliases, sends_all=dialect == "openai" and definition.strict
        )
        sent = definition.parameters
        validator = jsonschema_rs.validator_for(sent)
        for value in values:
            written = express(value, sent, sent, model)
            validator.validate(written)
            assert_same(tool.validate(adapted.restore("t", written)).values, value, defaulted)
    assert schema == before
    return strict_in, len(values)


def random_schema(rng, depth):
    leaves = [
        {"type": "string", "minLength": 2},
        {"type": "integer", "exclusiveMinimum": 0, "default": 4},
        {"type": "boolean"},
        {"enum": [1, 2, "three"]},
        {"const": rng.choice("xy")},
        {"type": ["string", "null"], "default": None},
        {"$ref": "#/$defs/Shared", "description": "Shared."},
    ]
    unruly = [{}, {"type": "object"}, {"type": "array"}, {"type": ["number", "null"]}]
    roll = rng.random()
    if depth == 0 or roll < 0.45:
        return rng.choice(unruly if rng.random() < 0.1 else leaves)
    if roll < 0.6:
        return {"type": "array", "items": random_schema(rng, depth - 1)}
    if roll < 0.75:
        return {rng.choice(["anyOf", "oneOf"]): [random_schema(rng, depth - 1) for _ in "ab"]}
    if roll < 0.78:
        return {"type": "object", "additionalProperties": random_schema(rng, depth - 1)}
    return random_object(rng, depth - 1)


def random_object(rng, depth):
    properties = {name: random_schema(rng, depth) for name in rng.sample(NAMES, rng.randint(1, 3))}
    required = [name for name in properties if rng.random() < 0.5]
    return {"type": "object", "properties": properties, "required": required}


def test_generated_arguments_survive_the_round_trip():
    rng = random.Random(3)
    strict = calls = 0
    for _ in range(300):
        link = {"$ref": "#/$defs/Shared"} if rng.random() < 0.3 else {"type": "integer"}
        shared = {"type": "object", "properties": {"next one": link, "n": {"type": "number"}}}
        schema = {**random_object(rng, 3), "$defs": {"Shared": shared}}
        strict_in, made = round_trips(schema, rng, 5)
        strict, calls = strict + ("openai" in strict_in), calls + made
    assert strict > 150 and calls > 1_000


@pytest.fixture(scope="module")
def published(data_dir):
    lines = (data_dir / "schemas" / "mcp-tools.jsonl").read_text(encoding="utf-8").splitlines()
    return [json.loads(line)["inputSchema"] for line in lines]


def test_published_schemas_are_legal_keep_their_meaning_and_are_mostly_strict(published):
    rng = random.Random(5)
    results = [round_trips(schema, rng, 4) for schema in published]
    strict = {name: sum(name in dialects for dialects, _ in results) for name in DIALECTS}
    exercised, calls = sum(made > 0 for _, made in results), sum(made for _, made in results)
    print(f"{len(published)} schemas; strict: {strict}; {calls} calls on {exercised} schemas")
    assert strict["openai"] >= 0.7 * len(published)
    assert exercised >= 0.9 * len(published)


@pytest.mark.parametrize("dialect", DIALECTS)
def test_published_rules_and_descriptions_still_reach_the_model(published, dialect):
    definitions = [Definition(f"t{i}", "", schema) for i, schema in enumerate(published)]
    adapted = adapt(definitions, DIALECTS[dialect])
    for source, sent in zip(published, adapted.definitions, strict=True):
        assert_legal(sent, dialect)
        prose = " ".join(node.get("description", "") for node in nodes(sent.parameters))
        keywords = {keyword for node in nodes(sent.parameters) for keyword in node}
        for child in source.get("properties", {}).values():
            if isinstance(child, dict):
                assert (child.get("description") or "") in prose
                assert all(k in keywords or f"{k}: " in prose for k in child.keys() & RULES)


def junk(rng, depth):
    atoms = ["object", "array", "string", "#", "#/properties/a", "#/$defs/a", "(", 1, -1.5, None]
    if depth == 0 or rng.random() < 0.2:
        return rng.choice([*atoms, True, False, {}, []])
    if rng.random() < 0.25:
        return [junk(rng, depth - 1) for _ in range(2)]
    words = sorted(BASIC | RULES | {"a", "allOf", "oneOf", "const", "not", "patternProperties"})
    return {word: junk(rng, depth - 1) for word in rng.sample(words, 3)}


def test_junk_gives_a_legal_definition():
    rng = random.Random(7)
    for _ in range(300):
        properties = {"a": junk(rng, 3), "b": junk(rng, 2)}
        schema = {rng.choice(["allOf", "anyOf", "$ref", "$defs"]): junk(rng, 3)}
        for dialect in DIALECTS:
            tools = [Definition("t", "", {**schema, "properties": properties})]
            for definition in adapt(tools, DIALECTS[dialect]).definitions:
                assert_legal(definition, dialect)
