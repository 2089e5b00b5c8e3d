"""Values that follow a sensitive name in text: JSON, reprs, settings, headers and queries.

A value is judged by a bounded glimpse, and one that is masked is not read again, so time is linear.
"""

import re
from collections.abc import Iterator

from callsheet.policy.scrub.names import LONGEST_NAME, Kind, is_secret, kind_of, looks_generated
from callsheet.policy.scrub.spans import Span, compiled

_GLIMPSE = 200

# The last three letters of each sensitive name: a cheap test before the name is read.
_ENDINGS = "key|eys|ken|ord|rds|swd|pwd|ase|ass|ret|ets|ion|kie|uth|ial|als|sig|ure"
_SEPARATOR = (
    rf"[=:](?:(?<=(?i:{_ENDINGS}).)"
    rf"""|(?<=(?i:{_ENDINGS})[ "'].)|(?<=(?i:{_ENDINGS})\\["'].)"""
    r"""|(?<=[ \t"'\]][ \t\]].)|(?<=\\\\["'].))"""  # the name is further back
)
_BEFORE = rf"""(?i:{_ENDINGS})(?P<quote>\\{{0,7}}["']\]?)?[ \t]{{0,16}}\Z"""
_AFTER = r""">?[ \t]*+(?P<list>\[\s*+(?=[\\"']))?(?:[bru]?(?P<opener>\\*+["']))?"""
_AFTER_STRING = r"[),;}]\s|[)}]*+(?:\Z|\\n|\r?\n)| [+%] "
_NEXT_ITEM = r"""\\*+["'],\s*+(?P<opener>\\*+["'])"""

_WORD = r"""(?:[^\s"'\\&,;)}<]|\\(?![nrt"'\\]))*+"""
# Up to the next setting, or the end of the string that holds the line.
_REST_OF_LINE = r"""(?:(?![ &;]\w{1,40}=|["'][,)}\]])[^\r\n\\]|\\++[^nr\r\n])*+"""
_REST_OF_HEADER = r"""(?:=\\?"[^"\\\r\n]*+\\?"|[^\r\n"'\\])*+"""

_CODE = (
    r"[=:(\[{<|>]|\$[{(A-Z]|%[s(]|\*+(?!\S)|\.\.\."  # operators, templates and placeholders
    r"|[A-Za-z_][A-Za-z_.]*+(?:\d\d?\.\w+)?[(\[]"  # a call or a subscript
    r"|(?:[a-z_]++(?:\.[A-Za-z_]++)++"  # an attribute
    r"|str|string|String|bytes|bool|boolean|int|Any|SecretStr|await|lambda|new|not"
    r"|(?:[a-z]*+_)*(?:password|passwd|secret|token|key)|apiKey|[A-Z]+_[A-Z_]++"  # a variable
    r""")(?![^\s,;)}"'\\:])"""
)
_SENTENCE = r"(?:[A-Z][a-z]*+|an?|the|your|it|is|if|to|you) [A-Za-z]|(?:[a-z]++ ){4}"
_IDENTIFIER = r"[A-Z][A-Z0-9]*-\d+|[0-9a-fA-F]{8}-[-0-9a-fA-F]{27}|.*[/:.(\[].*|[a-z0-9_-]{,19}"


def field_values(text: str) -> Iterator[Span]:
    done = 0
    for separator in compiled(_SEPARATOR).finditer(text):
        at = separator.start()
        if at < done:
            continue
        before = compiled(_BEFORE).search(text, max(0, at - 24), at)
        if before:
            for span in _values(text, before.start() + 3, at):
                done = span[1]
                yield span


def name_ending_at(text: str, end: int) -> str:
    head = text[max(0, end - LONGEST_NAME) : end]
    start = len(head) - len(_match(r"[\w.-]*+", head[::-1], 0)[0])
    escaped = head[start - 1 : start] == "\\"  # the "n" of "\n" is no part of the name
    return head[start + escaped :]


def _values(text: str, name_end: int, separator: int) -> Iterator[Span]:
    name = name_ending_at(text, name_end)
    kind = kind_of(name)
    if kind in (Kind.PLAIN, Kind.CURSOR):
        return
    after = _match(_AFTER, text, separator + 1)
    if after["opener"]:
        yield from _quoted_values(text, kind, after)
        return
    start = after.end()
    glimpse = text[start : start + _GLIMPSE]
    if _is_bare_secret(kind, text[name_end:start], glimpse):
        name_start = name_end - len(name)
        extent = _extent(kind, text[max(0, name_start - _GLIMPSE) : name_start])
        yield start, start + len(_match(extent, text, start)[0].rstrip())


def _quoted_values(text: str, kind: Kind, first: re.Match[str]) -> Iterator[Span]:
    item: re.Match[str] | None = first
    while item:
        start = item.end()
        if compiled(_AFTER_STRING).match(text, start, start + _GLIMPSE):
            return  # the quote closes a string, as in input("password: ")
        end = _closing_quote(text, start, item["opener"])
        if is_secret(kind, text[start:end]):
            yield start, end
        item = compiled(_NEXT_ITEM).match(text, end) if first["list"] else None


def _closing_quote(text: str, start: int, opener: str) -> int:
    """Where the string ends. Each level of JSON inside JSON doubles the backslashes."""
    period = 2 * len(opener)
    for stop in compiled(rf"(?<!\\)(\\*+){opener[-1]}|\n").finditer(text, start):
        if stop[1] is None:
            return stop.start()
        if len(stop[1]) % period != period - 1:
            return max(stop.start(), stop.end() - len(opener))
    return len(text)


def _is_bare_secret(kind: Kind, separator: str, glimpse: str) -> bool:
    word = _match(_WORD, glimpse, 0)[0]
    if compiled(_CODE).match(glimpse):
        return False
    if kind is Kind.KEY:
        return separator == "=" and looks_generated(word) and not _is_identifier(word)
    if kind is Kind.HEADER:
        return bool(
            compiled(r"(?i:bearer|basic|digest|token) [^\s$<{]|[\w.-]+=").match(glimpse)
        ) or (any(map(looks_generated, glimpse.split()[:2])))
    if ":" in separator and compiled(_SENTENCE).match(glimpse):
        return False
    return is_secret(kind, word)


def _is_identifier(word: str) -> bool:
    return bool(compiled(_IDENTIFIER).fullmatch(word))


def _extent(kind: Kind, before_name: str) -> str:
    """The pattern for the whole of an unquoted value."""
    if kind is Kind.HEADER:
        return _REST_OF_HEADER
    margin = before_name.removesuffix("export ").rstrip(" \t")
    starts_line = not margin or margin.endswith(("\n", "\\n"))
    return _REST_OF_LINE if starts_line and kind is Kind.SECRET else _WORD


def _match(pattern: str, text: str, start: int) -> re.Match[str]:
    """Apply a pattern that also matches the empty string."""
    match = compiled(pattern).match(text, start)
    assert match
    return match
