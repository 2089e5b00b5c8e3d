import json
import re
from pathlib import Path

import pytest
import yaml
from pydantic import BaseModel

from callsheet import UsageError, tool
from callsheet.cli.catalogs import read_tools
from callsheet.workbench.evals.cases import read_cases, sample

EXAMPLES = Path(__file__).parents[2] / "examples" / "evals"
YAML = """\
- id: 東京
  prompt: Погода в Токио?
  expect:
    - name: weather
      arguments: {city: 東京}
- prompt: Thanks
  expect: []
"""
ENTRIES = [
    {
        "id": "東京",
        "prompt": "Погода в Токио?",
        "expect": [{"name": "weather", "arguments": {"city": "東京"}}],
    },
    {"prompt": "Thanks", "expect": []},
]
LINES = "".join(json.dumps(entry, ensure_ascii=False) + "\n" for entry in ENTRIES)
FINE = '{"prompt": "a", "expect": []}\n'


@tool
def weather(city: str):
    """The weather."""


@pytest.fixture
def read(tmp_path):
    def read(name, text, tools=(weather,)):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_cases([tmp_path / name], tools)

    return read


@pytest.mark.parametrize(("name", "text"), [("c.YML", YAML), ("c.jsonl", LINES)])
@pytest.mark.parametrize(
    "save",
    [
        str,
        lambda text: "\ufeff" + text,
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\n" + text.replace("\n", "\n  \n"),
        str.rstrip,
    ],
)
def test_files_read_the_same_however_they_were_saved(read, name, text, save):
    cases = read(name, save(text))

    assert [case.spec.model_dump(exclude_defaults=True) for case in cases] == ENTRIES
    assert [case.id for case in cases] == ["東京", "Thanks"]


def test_yaml_scalars_mean_what_they_would_in_json(read):
    values = "[NO, on, 12:30, 007, 2027-01-05, 1e3, -2, 1.5, true, null]"
    [case] = read("c.yaml", expecting(f"{{tags: {{x: {values}}}}}"), [travel])

    expected = ["NO", "on", "12:30", "007", "2027-01-05", 1000.0, -2, 1.5, True, None]
    assert case.spec.expect[0].arguments == {"tags": {"x": expected}}


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("c.jsonl", FINE + '\n{"prompt": "b", ', "line 3: not valid JSON"),
        ("c.jsonl", FINE + '{"prompt": "b"}', "line 2: expect: it is missing"),
        ("c.jsonl", FINE + FINE, 'line 2: an earlier case is also "a"'),
        ("c.jsonl", '{"messages": [], "tools": [], "answers": []}', "line 1: .*one user message"),
        ("c.jsonl", "\n", "has no cases"),
        ("c.yaml", YAML + "  prompt: Lost its dash\n", "line 8: .*'prompt' is given twice"),
        ("c.yaml", YAML + "  expects: []\n", "line 6: expects: there is no such field"),
        ("c.yaml", YAML + "- just text\n", "line 8: a case is an object"),
        ("c.yaml", YAML + "- {prompt: ' ', expect: []}\n", "line 8: prompt: .*blank"),
        ("c.yaml", YAML + "\t- x\n", "line 8: not valid YAML"),
        ("c.yaml", YAML + "\x07", "line 8: not valid YAML"),
        ("c.yaml", b"\n- prompt: caf\xe9", "line 2: this is not UTF-8"),
        ("c.yaml", YAML.replace("weather", "wether"), 'line 1: there is no tool "wether"'),
        ("c.yaml", YAML.replace("東京}", "{$one_of: x}}"), "line 1: .*takes a list"),
        ("c.yaml", YAML.replace("東京}", "{$oneOf: [x]}}"), r"line 1: .*\$oneOf is no matcher"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line_and_cause(read, name, text, fault):
    with pytest.raises(UsageError, match=f"{name},? {fault}"):
        read(name, text)


class Stop(BaseModel):
    postcode: str


@tool
def travel(
    stops: list[Stop], days: int | None = None, note: str | int = "", tags: dict | None = None
):
    """Plan a trip."""


def expecting(arguments):
    return f"\n- prompt: Go\n  expect: [{{name: travel, arguments: {arguments}}}]"


@pytest.mark.parametrize(
    ("arguments", "slip"),
    [
        ("{dys: 2}", 'travel has no "dys". It has "stops", "days", "note", "tags".'),
        ("{days: '2'}", "travel.days is never text. Write its value without quotes."),
        ("{days: {$one_of: [null, 2, two]}}", "travel.days is never text."),
        ("{stops: [{postcode: 10115}]}", "travel.stops[0].postcode is text. Put 10115 in quotes."),
        ("{stops: [{zip: a}]}", 'travel.stops[0] has no "zip".'),
    ],
)
def test_arguments_that_the_tool_rules_out_are_not_held_against_the_model(read, arguments, slip):
    with pytest.raises(UsageError, match=re.escape(f"c.yaml, line 2: {slip}")):
        read("c.yaml", expecting(arguments), [travel])


@pytest.mark.parametrize(
    "arguments",
    [
        "{note: 1, days: null}",
        "{note: a, tags: {any: [1, b]}}",
        "{stops: [{postcode: {$contains: '1'}}]}",
    ],
)
def test_arguments_that_the_tool_allows_are_read(read, arguments):
    [case] = read("c.yaml", expecting(arguments), [travel])

    assert case.spec.expect[0].arguments == yaml.safe_load(arguments)


def test_a_case_can_pick_and_define_its_tools(read):
    entry = {"prompt": "a", "tools": ["weather", {"name": "ping"}], "expect": [{"name": "ping"}]}

    [case] = read("c.jsonl", json.dumps(entry))

    assert [tool.name for tool in case.catalog.tools] == ["weather", "ping"]
    with pytest.raises(UsageError, match="line 1: the case has no tools"):
        read("c.jsonl", FINE, tools=())


def test_a_sample_depends_on_the_seed_and_not_on_the_order(read):
    cases = read("c.jsonl", "".join(FINE.replace('"a"', f'"{n}"') for n in range(40)))

    assert sample(cases, 10, 1) == sample(cases[::-1], 10, 1) != sample(cases, 10, 2)
    assert len({case.id for case in sample(cases, 10, 1)}) == 10
    with pytest.raises(UsageError, match="Cannot sample 41 of 40"):
        sample(cases, 41, 1)


def test_the_two_examples_differ_only_in_names():
    def unnamed(name):
        tools = read_tools([str(EXAMPLES / f"{name}.py")])
        place = {tool.name: n for n, tool in enumerate(tools)}
        return [
            (
                case.id,
                case.spec.prompt,
                [(place[call.name], *call.arguments.values()) for call in case.spec.expect],
            )
            for case in read_cases([EXAMPLES / f"{name}.yaml"], tools)
        ]

    assert unnamed("vague") == unnamed("clear")
