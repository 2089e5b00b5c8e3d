import json
import sys

import pytest

from callsheet import ToolError
from callsheet.cli.catalogs import read_tools
from callsheet.errors import UsageError

SCHEMA = {"type": "object", "properties": {"城市": {"type": "string"}}}
NAMED = {"name": "get_weather", "description": "天气 // https://example.com/{a,}"}
PLAIN = NAMED | {"parameters": SCHEMA}
CHAT = {"type": "function", "function": PLAIN}
LINE = json.dumps(PLAIN, ensure_ascii=False)

SERVER = """
import json, sys

for line in sys.stdin:
    request = json.loads(line)
    hints = {"readOnlyHint": True}
    tool = {"name": "peek", "inputSchema": {"type": "object"}, "annotations": hints}
    results = {
        "initialize": {
            "protocolVersion": "2025-06-18",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
    }
    if "id" in request:
        result = results.get(request["method"])
        answer = {"result": result} if result else {"error": {"code": -32601, "message": "No."}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
"""


@pytest.fixture
def read(tmp_path):
    def read(content, encoding="utf-8", **options):
        (tmp_path / "tools.json").write_bytes(content.encode(encoding))
        return read_tools([str(tmp_path / "tools.json")], **options)

    return read


def seen(tools):
    return [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in tools
    ]


@pytest.mark.parametrize(
    "document",
    [
        PLAIN,
        [CHAT],
        [{"type": "function", **PLAIN}, {"type": "web_search"}],
        {"tools": [NAMED | {"input_schema": SCHEMA}, {"type": "bash_20250124", "name": "bash"}]},
        {"model": "m", "messages": [{"role": "user", "content": "Hi"}], "tools": [CHAT]},
        {"functions": [PLAIN]},
        {"contents": [], "tools": [{"functionDeclarations": [PLAIN]}, {"googleSearch": {}}]},
        {"function_declarations": [NAMED | {"parameters_json_schema": SCHEMA}]},
        {"jsonrpc": "2.0", "id": 1, "result": {"tools": [NAMED | {"inputSchema": SCHEMA}]}},
        {"toolConfig": {"tools": [{"toolSpec": NAMED | {"inputSchema": {"json": SCHEMA}}}]}},
    ],
)
def test_every_shape_gives_the_same_tool(read, document):
    assert seen(read(json.dumps(document, indent=1))) == [PLAIN]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", ["\n@\n\n  \n@", "[ // mine\n@,\n\n@,\n]\n"])
def test_a_file_reads_the_same_however_it_was_saved(read, encoding, newline, layout):
    assert seen(read(layout.replace("\n", newline).replace("@", LINE), encoding)) == [PLAIN] * 2


@pytest.mark.parametrize(
    ("third_line", "cause"),
    [
        ('{"name": "a"', "not valid JSON"),
        ('{"name": oops}', "not valid JSON"),
        ('{"description": "Nameless."}', "it has no name"),
        ('{"name": "a", "name": "b"}', "'name' is given twice"),
        ('{"name": "a", "description": 5}', "must be a string"),
        ('{"name": "a", "parameters": []}', '"parameters" must be a JSON Schema object'),
        ('{"name": "a", "paramters": {"properties": {}}}', 'rename "paramters"'),
        ('{"name": "a", "parameters": {"maxProperties": "7"}}', 'faulty schema: "7"'),
        ('{"tools": "none"}', "must be an object"),
        ('"stray"', "must be an object"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_a_fault_is_refused_with_file_line_and_cause(read, third_line, cause):
    with pytest.raises(UsageError, match=rf"tools\.json, line 3: .*{cause}"):
        read(f"{LINE}\r\n\r\n{third_line}\r\n{LINE}\r\n")


@pytest.mark.parametrize("content", ["", "[]", '{"tools": []}'])
def test_a_file_without_tools_is_refused(read, content):
    with pytest.raises(UsageError, match="there are no tools"):
        read(content)


def test_yaml_is_not_run_as_python():
    with pytest.raises(UsageError, match=r"tools\.yaml is YAML"):
        read_tools(["tools.yaml"])


def test_a_definition_cannot_run(read):
    (tool,) = read(LINE)
    with pytest.raises(ToolError, match="only a definition"):
        tool({})


def test_a_servers_annotations_count_only_when_trusted(read):
    pytest.importorskip("mcp")
    config = json.dumps(
        {"mcpServers": {"shop": {"command": sys.executable, "args": ["-c", SERVER]}}}
    )
    found = [*read(config), *read(config, trusted=True)]
    assert [(t.full_name, t.options.effect) for t in found] == [
        ("shop.peek", "write"),
        ("shop.peek", "read"),
    ]
