"""Finding tools by a query."""

import json
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from statistics import mean
from typing import Literal

import pytest

from callsheet import Tool, UsageError, tool
from callsheet.tools.search import Index
from callsheet.tools.search.words import schema_text


def made(name, description="", parameters=None, **options):
    parameters = parameters or {"type": "object"}
    return Tool.from_schema(
        name=name, description=description, parameters=parameters, handler=len, **options
    )


SEATS = {"type": "array", "items": {"enum": ["aisle"], "description": "A passenger's choice."}}
TOOLS = [
    made("get_weather", "Current temperature and rain in a city."),
    made("sendEmail", "Deliver a message to an inbox."),
    made("book_flight", "Reserve a trip.", {"type": "object", "properties": {"seats": SEATS}}),
    made("list_issues", "Open tickets on GitHub.", namespace="repo"),
    made("train", "查询两个城市之间的火车票"),
    made("menu", "The café's dishes."),
    made("who", "Name the signed-in account."),
]
INDEX = Index(TOOLS)


def names(query, limit=5, index=INDEX):
    return [tool.full_name for tool in index.search(query, limit)]


@pytest.mark.parametrize(
    ("query", "name"),
    [
        ("Could you tell me if it is raining?", "get_weather"),
        ("email", "sendEmail"),
        ("seat", "book_flight"),
        ("aisle", "book_flight"),
        ("passengers", "book_flight"),
        ("github", "repo.list_issues"),
        ("repo", "repo.list_issues"),
        ("我想买火车票", "train"),
        ("CAFE", "menu"),
        ("cafe\u0301", "menu"),
        ("Who?", "who"),
    ],
)
def test_a_tool_is_found_by_any_of_its_words(query, name):
    assert names(query) == [name]


@pytest.mark.parametrize("query", ["fs.read", "fs_read", " FS.READ\n", "read"])
def test_an_exact_name_ranks_first(query):
    rival = made("read_fs_read", "Read fs, read fs.")
    index = Index([rival, made("read", "Open a file. " * 50, namespace="fs"), *TOOLS])
    assert names(query, index=index) == ["fs.read", "read_fs_read"]


def test_the_very_name_beats_one_that_is_only_alike():
    index = Index([made("read", namespace="fs"), made("Read"), made("read")])
    assert names("read", 1, index) == ["read"]


@pytest.mark.parametrize("query", ["", " \n", "***", '"', "\x00", "\ud800", "zebra"])
def test_a_query_with_no_known_word_finds_nothing(query):
    assert names(query) == []


def test_no_query_is_read_as_syntax():
    pieces = [*"\"'*^:(){}+-,;\\\x00\ud800\u0301²ー🙂", "NOT", "OR", "NEAR(", "name:", "--", " "]
    rng = random.Random(0)
    for _ in range(300):
        before, after = ("".join(rng.choices(pieces, k=6)) for _ in range(2))
        assert "get_weather" in names(f"{before} weather {after}")


def test_both_ends_of_a_very_long_query_count():
    material = " ".join(f"w{number}" for number in range(200_000))
    assert set(names(f"weather {material} email")) == {"get_weather", "sendEmail"}


def test_the_limit_is_filled_from_common_words_in_the_order_given():
    tools = [made(f"t{n}", "Everywhere, " + ("common", "usual")[n % 2]) for n in range(1200)]
    index = Index([*tools, made("odd", "Rare.")])
    assert names("rare common", 3, index) == ["odd", "t0", "t2"]
    assert names("rare everywhere", 3, index) == ["odd"]
    assert len(names("everywhere", 10**30, index)) == 1200
    assert names("common", 0, index) == names("common", index=Index([])) == []


@pytest.mark.parametrize(("query", "limit"), [(None, 5), ("rain", -1), ("rain", "5")])
def test_bad_arguments_are_refused(query, limit):
    with pytest.raises(UsageError, match="must be"):
        INDEX.search(query, limit)


def test_threads_share_an_index():
    with ThreadPoolExecutor(8) as pool:
        found = list(pool.map(names, ["rain", "inbox"] * 100))
    assert found == [["get_weather"], ["sendEmail"]] * 100


@pytest.mark.parametrize(("name", "least"), [("bfcl", 0.88), ("metatool", 0.61)])
def test_recall_at_5(data_dir, name, least):
    def rows(kind):
        lines = (data_dir / "search" / f"{name}.{kind}.jsonl").read_bytes().splitlines()
        return map(json.loads, lines)

    def recall(query, relevant):
        return len(set(names(query, index=index)) & set(relevant)) / len(relevant)

    index = Index([made(**row) for row in rows("tools")])
    assert mean(recall(**row) for row in rows("queries")) >= least


def test_the_default_index_imports_nothing_heavy():
    code = "import sys, callsheet.tools.search as s; s.Index([]); sys.exit('numpy' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_embeddings_without_the_extra_say_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "callsheet.tools.search.vectors", None)
    with pytest.raises(UsageError, match=r"\.\[search\]"):
        Index(TOOLS, embeddings=True)


@pytest.fixture
def vectors(tmp_path, monkeypatch):
    module = pytest.importorskip("callsheet.tools.search.vectors", exc_type=ImportError)
    monkeypatch.setenv("CALLSHEET_CACHE", str(tmp_path))
    return module


@pytest.mark.model
def test_embeddings_find_a_tool_that_shares_no_word(vectors):
    index = Index(TOOLS, embeddings=True)
    assert names("Do I need an umbrella?") == []
    assert names("Do I need an umbrella?", 1, index) == ["get_weather"]
    assert names("who", 1, index) == ["who"]
    assert len(names("\ud800\x00 " * 9000, index=index)) == 5
    assert Index([], embeddings=True).search("rain") == []


@pytest.mark.model
def test_only_a_changed_tool_is_embedded_again(vectors, monkeypatch):
    Index(TOOLS, embeddings=True)
    encoded, encode = [], vectors._Encoder.encode
    monkeypatch.setattr(
        vectors._Encoder, "encode", lambda self, text: encoded.append(text) or encode(self, text)
    )
    Index([*TOOLS[1:], made("get_weather", "Snow.")], embeddings=True)
    assert encoded == ["get weather: Snow."]


@pytest.mark.model
def test_a_damaged_cache_is_named(vectors, tmp_path):
    (tmp_path / "vectors.sqlite").write_text("not a database" * 100)
    with pytest.raises(UsageError, match=r"vectors\.sqlite.*Delete that file"):
        Index(TOOLS, embeddings=True)


def test_a_plain_signature_is_indexed_by_the_words_of_its_schema():
    @tool
    def ship(order: str, speeds: list[Literal["air", "sea"]] | None = None, crates: int = 1):
        """Ship an order.

        Args:
            order: The order's number.
            speeds: Acceptable carriers.
        """

    words = sorted(schema_text(ship.invoker.signature.outline).split())
    assert words == sorted(schema_text(ship.parameters).split())
    assert {"crates", "sea", "carriers."} <= set(words)
