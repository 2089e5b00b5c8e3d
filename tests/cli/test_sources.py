import calendar
import sys
from pathlib import Path

import pytest

from callsheet.cli.sources import load_tools
from callsheet.errors import UsageError
from callsheet.tools.tool import as_tool

PLAIN = """
from functools import cache
from os.path import join
class Thing: ...
def first(): ...
def _hidden(): ...
@cache
def second(): ...
ONLY = [second]
"""
DECORATED = "from callsheet import tool\n@tool\ndef marked(): ...\ndef helper(): ...\n"


def write(name, text, encoding="utf-8"):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding)


def names(*sources):
    return [as_tool(tool).name for tool in load_tools(sources)]


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (["shop/plain.py"], ["first", "second"]),
        (["shop.plain"], ["first", "second"]),
        (["shop/decorated.py"], ["marked"]),
        (["shop/plain.py:ONLY", "shop.decorated:helper"], ["second", "helper"]),
        (["shop/plain.py:second", "./shop/plain.py"], ["second", "first"]),
        (["shop/my tools.v2.py"], ["first", "second"]),
    ],
)
def test_what_a_source_gives(sources, expected):
    write("shop/plain.py", PLAIN)
    write("shop/decorated.py", DECORATED)
    write("shop/my tools.v2.py", PLAIN.replace("\n", "\r\n"), "utf-8-sig")
    assert names(*sources) == expected


def test_a_file_shares_its_siblings_with_other_sources():
    write("shop/decorated.py", DECORATED)
    write("shop/everything.py", "from decorated import marked")
    assert names("shop/everything.py", "shop/decorated.py") == ["marked"]


def test_files_can_share_a_name_with_each_other_and_with_a_library():
    write("a/calendar.py", "import calendar\ndef leap(): return calendar.isleap(2024)")
    write("b/calendar.py", "def other(): ...")
    leap, other = load_tools(["a/calendar.py", "b/calendar.py"])
    assert (leap(), other.__name__) == (True, "other")
    assert sys.modules["calendar"] is calendar


@pytest.mark.parametrize(
    ("source", "text", "message"),
    [
        ("broken.py", "\ndef f(:", r"broken\.py:2: SyntaxError"),
        ("broken", "\nimport not_installed", r"broken\.py:2: ModuleNotFoundError.*not_installed"),
        ("broken.py", "import json\n\njson.loads('')", r"broken\.py:3: JSONDecodeError"),
        ("broken.py", "raise SystemExit('bye')", r"broken\.py:1: SystemExit: bye"),
        ("broken.py", "x = 1", "has no tools"),
        ("broken.py:g", "def f(): ...", "has no 'g'. It has: f"),
        ("broken.py:a", "from callsheet import Agent\na = Agent('vllm:m')", "a is an Agent"),
        (".", "", "is a folder"),
        ("absent.py", "", r"no file .*absent\.py"),
        ("absent", "", "Cannot load absent: .*No module named 'absent'"),
    ],
)
def test_a_bad_source_gives_its_place_and_cause(source, text, message):
    write("broken.py", text)
    with pytest.raises(UsageError, match=message):
        load_tools([source])
