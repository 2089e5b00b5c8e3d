"""Tokenising names, descriptions, schemas and queries for keyword search."""

import re
import unicodedata
from collections.abc import Iterator

from callsheet.text import JsonObject, clean_text

_WORD = re.compile(r"[^\W_]+")
_CASE_BOUNDARY = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_CAMEL_CASE_WORD = re.compile(r"(?<![A-Za-z0-9])[A-Za-z0-9][a-z0-9]*+[A-Z][A-Za-z0-9]*")
# Thai, Japanese, Chinese and Korean, in which spaces do not mark where a word ends.
_UNSPACED = re.compile("[\u0e01-\u0e5b\u3041-\u30ff\u3400-\u9fff\uac00-\ud7a3]+")

# Common and polite words, which do not help to find a tool.
_STOP_WORDS_TEXT = """
    a about after all also am an and any are as at be been being but by can could d did do does
    doing for from give had has have he hello help her here hey hi him his how i if in into is it
    its just know let like ll m me might my need of on or our please provide re s she should so
    some such t tell than thank thanks that the their them then there these they this those to us
    use using ve very want was we were what when where which who why will with would you your
"""
_STOP_WORDS = frozenset(_STOP_WORDS_TEXT.split())


def spelled_out(name: str) -> str:
    """Split a name into words: `files.readHTMLPage` becomes `files read HTML Page`."""
    return " ".join(_WORD.findall(_CASE_BOUNDARY.sub(" ", name)))


def searchable(text: str) -> str:
    """The text with compound words split for indexing: `GitHub` becomes `GitHub Git Hub`."""
    text = clean_text(text)
    if not text.isascii():
        text = _UNSPACED.sub(_characters_and_pairs, unicodedata.normalize("NFKC", text))
    return _CAMEL_CASE_WORD.sub(_whole_and_parts, text)


def keywords(query: str) -> list[str]:
    """The distinct words of a query, without stop words unless there is nothing else."""
    words = dict.fromkeys(_WORD.findall(searchable(query).lower()))
    return [word for word in words if word not in _STOP_WORDS] or list(words)


def schema_text(schema: JsonObject) -> str:
    """The names, descriptions and listed values of parameters, at any depth."""
    return " ".join(_schema_phrases(schema))


def _schema_phrases(schema: JsonObject) -> Iterator[str]:
    nodes: list[object] = [schema]
    for node in nodes:  # which grows as it is read
        if isinstance(node, list):
            nodes += node
        elif isinstance(node, dict):
            for keyword, value in node.items():
                if keyword == "properties" and isinstance(value, dict):
                    yield from value
                    nodes += value.values()
                elif keyword == "description" and isinstance(value, str):
                    yield value
                elif keyword == "enum" and isinstance(value, list):
                    yield from map(str, value)
                else:
                    nodes.append(value)


def _whole_and_parts(word: re.Match[str]) -> str:
    parts = _CASE_BOUNDARY.sub(" ", word[0])
    return parts if parts == word[0] else f"{word[0]} {parts}"


def _characters_and_pairs(run: re.Match[str]) -> str:
    pairs = map(str.__add__, run[0], run[0][1:])
    return f" {' '.join((*run[0], *pairs))} "
