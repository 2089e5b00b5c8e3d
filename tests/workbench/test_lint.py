import json
import sys
from collections import defaultdict
from pathlib import Path

import pytest
from typer.testing import CliRunner

from callsheet import Tool, tool
from callsheet.cli import output
from callsheet.cli.app import app
from callsheet.cli.catalogs import read_tools
from callsheet.errors import UsageError
from callsheet.workbench.definitions import tool_from_definition
from callsheet.workbench.lint import catalog_rules, lint
from callsheet.workbench.lint.findings import SEVERITIES

ROOT = Path(__file__).parents[2]
GOOD = "Get the current weather in a city."


def made(name="get_weather", description=GOOD, effect="read", options=(), **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool.from_schema(
        name=name,
        description=description,
        parameters=schema,
        handler=lambda arguments: None,
        effect=effect,
        **dict(options),
    )


def text(description):
    return {"type": "string", "description": description}


def codes(*tools, ignore=()):
    return [finding.code for finding in lint(tools, ignore).findings]


STRING, NUMBER = {"type": "string"}, {"type": "number"}


@pytest.mark.parametrize(
    ("code", "faulty"),
    [
        ("missing-description", made(description=" ")),
        ("vague-description", made(description="weather")),
        ("vague-description", made(description="天气")),
        ("vague-description", made(description="A helper that does various things.")),
        ("thin-description", made(description="Retrieves the weather.")),
        ("unstated-result", made("check_photo", "Analyze an uploaded photo.")),
        ("cryptic-name", made("get_wx")),
        ("cryptic-name", made("tool1")),
        ("cryptic-parameter", made(loc=STRING)),
        ("undocumented-parameter", made(mode=STRING)),
        ("undocumented-parameter", made(timeout=NUMBER)),
        ("undocumented-parameter", made(start_date=STRING)),
        ("prose-enum", made(unit=text("Either celsius or fahrenheit."))),
        ("prose-enum", made(unit=text("The unit, 'C' or 'F'."))),
        ("prose-enum", made(unit=text("Must be one of: a, b, c. Any case will do."))),
        ("prose-enum", made(level=text("Log level (debug, info, warn)"))),
        ("prose-enum", made(box={"properties": {"size": text("Size: small, medium or large")}})),
        ("invites-guessing", made(region=text("The region, if known."))),
        ("invites-guessing", made(idempotencyKey=STRING)),
        ("identity-parameter", made(user_id=STRING)),
        ("identity-parameter", made(customer=text("The signed-in customer."))),
        ("secret-parameter", made(apiKey=STRING)),
        ("undeclared-effect", made(effect="write")),
        ("wrong-effect", made("delete_order", "Erase an order and its invoices.")),
        ("invalid-schema", made(city={"type": "text"})),
        ("invalid-schema", made(city={"$ref": "#/$defs/Missing"})),
    ],
)
def test_each_fault_is_found_alone(code, faulty):
    assert codes(faulty) == [code]


@pytest.mark.parametrize(
    "sound",
    [
        made(city=STRING, order_id=STRING, url=STRING, timeout_seconds=NUMBER),
        made("add", "Add two numbers.", a=NUMBER, b=NUMBER),
        made(description="查询指定城市的当前天气。", 城市=STRING),
        made(description="都市の現在の天気を返します。"),
        made(description="Возвращает текущую погоду в городе."),
        made(q=text("Words to search for.")),
        made(owner=text("Repository owner (username or organization)")),
        made(zone=text("A zone, such as 'UTC' or 'CET'.")),
        made(node=text("As returned by 'list_nodes' or 'add_node'.")),
        made(unit={"enum": ["C", "F"], "description": "Either C or F."}),
        made(region={"type": ["string", "null"], "description": "The region, if known."}),
        made("search_and_replace", "Replace each match in the open file.", effect="write"),
        made(page_token=STRING, max_tokens=NUMBER),
        made("get_user", "Look up a colleague's profile.", user_id=STRING),
        made(user_id=STRING, options={"authorize": lambda call: True}),
        made(children={"type": "array", "items": {"$ref": "#"}}),
        tool_from_definition({"name": "get_weather", "description": GOOD}),
    ],
)
def test_a_well_written_tool_is_clean(sound):
    assert codes(sound) == []


@pytest.mark.parametrize("example", ["warehouse.py", "support.py"])
def test_the_examples_are_clean(example, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    assert codes(*read_tools([str(ROOT / "examples" / example)])) == []


def test_twins_overlap_and_siblings_do_not():
    search = made("search_docs", "Search the product documentation by keyword.")
    twin = made("find_documents", "Find product docs that match a keyword.")
    assert codes(search, twin) == ["overlapping-tools"]
    assert codes(search, made("ask_manual", search.description)) == ["overlapping-tools"]
    assert codes(search, made("search_blog", "Search the product blog by keyword.")) == []
    assert codes(search, twin.with_options(namespace="archive")) == []
    assert codes(search, twin.with_options(description="Find docs that search_docs missed.")) == []


def test_rules_about_the_whole_set():
    many = [made(f"get_item{n}x", f"Get item{n}x from the store.") for n in range(31)]
    assert codes(*many) == ["too-many-tools"]
    assert codes(*(each.with_options(defer=True) for each in many)) == []
    assert codes(*many[:5], made("search")) == ["missing-namespace"]
    assert codes(made(), made()) == ["duplicate-name"]


def test_overlaps_among_1000_tools_take_few_comparisons(monkeypatch):
    compared, overlaps = [], catalog_rules._ToolTerms.overlaps
    monkeypatch.setattr(
        catalog_rules._ToolTerms, "overlaps", lambda a, b: compared.append(a) or overlaps(a, b)
    )
    tools = [made(f"get_k{n}x", f"Get the k{n}x row from the main store.") for n in range(1000)]
    found = list(catalog_rules.check_catalog([*tools, made("pull", tools[0].description)]))
    assert [each.tool for each in found if each.code == "overlapping-tools"] == ["pull"]
    assert len(compared) < 50 * len(tools)


def test_ignores_apply_to_the_tool_named():
    first, second = made("get_rain", "rain"), made("get_snow", "snow")
    assert codes(first, second, ignore=["vague-description"]) == []
    report = lint([first, second], ["get_r*:vague-description"])
    assert ([each.tool for each in report.findings], report.ignored) == (["get_snow"], 1)
    assert len(codes(tool(first, lint_ignore=["vague-description"]), second)) == 1


def test_a_mistyped_ignore_is_refused():
    with pytest.raises(UsageError, match='Did you mean "prose-enum"'):
        codes(made(options={"lint_ignore": ["prose-enums"]}))
    with pytest.raises(UsageError, match='Did you mean "get_weather"'):
        codes(made(), ignore=["get_wether:prose-enum"])


def test_a_profile_says_what_each_provider_is_sent():
    (profile,) = lint([made("sky.get", days={"type": "integer", "maximum": 7})]).profiles
    assert profile.sent_as == "sky_get"
    assert [each.strict for each in profile.dialects.values()] == [True, True, False]
    assert "maximum" in profile.dialects["anthropic"].notes[0]


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(output, "_take_stdout", lambda: sys.stdout)

    def run(definition, *flags):
        (tmp_path / "tools.json").write_text(json.dumps([definition]))
        return CliRunner().invoke(app, ["lint", str(tmp_path / "tools.json"), *flags])

    return run


def test_the_command_fails_on_errors_and_with_strict_on_warnings(run):
    schema = {"properties": {"loc": STRING}}
    done = run({"name": "get_wx", "description": "weather", "parameters": schema}, "--json")
    found = json.loads(done.stdout)["findings"]
    assert done.exit_code == 1
    assert [f["code"] for f in found] == ["vague-description", "cryptic-name", "cryptic-parameter"]
    warned = {"name": "get_wx", "description": GOOD}
    assert (run(warned).exit_code, run(warned, "--strict").exit_code) == (0, 1)


def test_a_definition_cannot_command_the_terminal(run):
    shown = run({"name": "get\x1b[2J\nrain", "description": ""}).stdout
    assert "\x1b" not in shown
    assert "\nrain" not in shown
    assert "tokens (estimate)" in shown


def test_every_rule_is_in_the_manual():
    manual = (ROOT / "docs" / "lint.md").read_text("utf-8")
    assert [c for c, severity in SEVERITIES.items() if f"`{c}` | {severity}" not in manual] == []


def test_most_published_servers_pass(data_dir):
    servers = defaultdict(list)
    for each in read_tools([str(data_dir / "schemas" / "mcp-tools.jsonl")]):
        servers[each.namespace].append(each)
    failed = ["error" in {f.severity for f in lint(tools).findings} for tools in servers.values()]
    assert 0 < sum(failed) < len(failed) / 2


def test_a_name_that_no_provider_can_be_sent_is_cryptic():
    assert codes(made("東京の天気")) == ["cryptic-name"]


def test_a_faulty_schema_in_a_file_is_a_finding(run):
    result = run({"name": "get_weather", "description": GOOD, "parameters": {"type": "objet"}})
    assert (result.exit_code, "[invalid-schema]" in result.stdout) == (1, True)
