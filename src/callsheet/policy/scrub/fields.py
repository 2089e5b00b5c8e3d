"""Finds secrets by the name of the field that holds them.

`kind_of` classifies a name. `field_values` finds the values that follow sensitive names in text: in
JSON, reprs, settings files, headers and query strings. It judges each value by a bounded lookahead
and never scans a masked value again, so its time is linear in the size of the text.
"""

import enum
import functools
import re
from collections.abc import Iterator
from typing import TypeAlias

Span: TypeAlias = tuple[int, int]
"""The start and end of a part of a text that must be masked."""

LONGEST_NAME = 64

_LOOKAHEAD = 200

# The last three letters of each sensitive name: a cheap test before the name is read.
_ENDINGS = "key|eys|ken|ord|rds|swd|pwd|ase|ass|ret|ets|ion|kie|uth|ial|als|sig|ure"
_SEPARATOR = (
    rf"[=:](?:(?<=(?i:{_ENDINGS}).)"
    rf"""|(?<=(?i:{_ENDINGS})[ "'].)|(?<=(?i:{_ENDINGS})\\["'].)"""
    r"""|(?<=[ \t"'\]][ \t\]].)|(?<=\\\\["'].))"""  # the name is further back
)
# The syntax around a separator: the name's end, an opening quote, and what may follow a string.
_BEFORE = rf"""(?i:{_ENDINGS})(?P<quote>\\{{0,7}}["']\]?)?[ \t]{{0,16}}\Z"""
_AFTER = r""">?[ \t]*+(?P<list>\[\s*+(?=[\\"']))?(?:[bru]?(?P<opener>\\*+["']))?"""
_AFTER_STRING = r"[),;}]\s|[)}]*+(?:\Z|\\n|\r?\n)| [+%] "
_NEXT_ITEM = r"""\\*+["'],\s*+(?P<opener>\\*+["'])"""

# How far an unquoted value extends.
_WORD = r"""(?:[^\s"'\\&,;)}<]|\\(?![nrt"'\\]))*+"""
# Up to the next setting, or the end of the string that holds the line.
_REST_OF_LINE = r"""(?:(?![ &;]\w{1,40}=|["'][,)}\]])[^\r\n\\]|\\++[^nr\r\n])*+"""
_REST_OF_HEADER = r"""(?:=\\?"[^"\\\r\n]*+\\?"|[^\r\n"'\\])*+"""

# Text after a sensitive name that is source code, prose or an id, and so is not a secret.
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


@functools.cache
def compiled(pattern: str) -> re.Pattern[str]:
    """Compile on first use, so that importing costs nothing."""
    return re.compile(pattern, re.ASCII)


class Kind(enum.Enum):
    """What a field's name says about its value."""

    PLAIN = enum.auto()  # the name says nothing
    CURSOR = enum.auto()  # a page token: opaque, but the model must be able to send it back
    KEY = enum.auto()  # a bare "key": nearly always an identifier
    SUSPECT = enum.auto()  # secret if the value looks generated
    SECRET = enum.auto()  # secret whatever the value looks like
    HEADER = enum.auto()  # secret, and in text the value may hold spaces


def _any_of(words: str) -> str:
    return f"(?:{'|'.join(words.split())})"


_PAGING = _any_of("page paging pagination next prev previous continuation continue sync delta")
_POSITION = _any_of("cursor scroll resume start starting marker idempotency")
_NOT_SECRET = _any_of(
    "public publishable sort partition primary foreign cache object row hash range dedup s3 issue "
    "project routing max min per first last stop eos bos pad unk has is use require requires"
)
_BEFORE_KEY = _any_of(
    "api secret private access signing encryption master account subscription auth license"
)
_BEFORE_TOKEN = _any_of("access refresh auth api session bearer id bot private secret security")

# Matched against the end of the name in snake case. The first rule that fits decides.
_RULES = (
    (rf"(?:{_PAGING}|{_POSITION})_?(?:token|key)|cursor", Kind.CURSOR),
    (rf"(?:^|_){_NOT_SECRET}_(?:token|key|password|secret)", Kind.PLAIN),
    (r"(?:^|_)(?:authorization|cookie)", Kind.HEADER),
    (
        r"pass(?:word|wd|_?phrase)s?|(?:^|_)secret|(?:db|smtp|mail|admin|user)_(?:pass|pwd)",
        Kind.SECRET,
    ),
    (rf"(?:^|_)(?:{_BEFORE_KEY}_?keys?|{_BEFORE_TOKEN}_?token|secret_key_base)", Kind.SECRET),
    (r"^key", Kind.KEY),
    (
        r"token|(?:^|_)(?:pwd|pass|auth|credentials?|secrets|sig|(?:amz|goog)_signature)",
        Kind.SUSPECT,
    ),
)


def kind_of(name: str) -> Kind:
    """Classify a field by the end of its name, in any case style."""
    return _kind_of(name[-LONGEST_NAME:])


@functools.lru_cache(maxsize=4096)
def _kind_of(name: str) -> Kind:
    snake = compiled(r"(?<=[a-z0-9])(?=[A-Z])|[-. ]").sub("_", name).lower()
    for ending, kind in _RULES:
        if compiled(f"(?:{ending})$").search(snake):
            return kind
    # STRIPE_KEY is an environment variable; stripe_key could be any lookup key.
    return Kind.SUSPECT if name.isupper() and name.endswith("_KEY") else Kind.PLAIN


def is_secret(kind: Kind, value: str) -> bool:
    """Whether `value` must be masked when a field of this kind holds it."""
    if kind is Kind.SUSPECT:
        return looks_generated(value)
    return kind in (Kind.SECRET, Kind.HEADER) and value.lower() not in _NO_VALUE


_NO_VALUE = frozenset({"", "true", "false", "yes", "no", "null", "none", "nil", "undefined"})


def looks_generated(value: str) -> bool:
    """Whether a value looks random: letters with digits, or a long word of mixed case.

    Paths, URLs and hexadecimal addresses do not count.
    """
    if not compiled(r"(?!0x|/[a-z]+/|/Users/|\w+://)[!-~]{6,}").fullmatch(value):
        return False
    if compiled(r"\d").search(value):
        return bool(compiled(r"[A-Za-z]").search(value))
    return len(value) >= 20 and not (value.islower() or value.isupper())


def field_values(text: str) -> Iterator[Span]:
    """The spans of the secret values in `name=value` and `name: value` pairs."""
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
    """The field name in `text` that ends at the index `end`."""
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
    lookahead = text[start : start + _LOOKAHEAD]
    if _is_bare_secret(kind, text[name_end:start], lookahead):
        name_start = name_end - len(name)
        pattern = _value_pattern(kind, text[max(0, name_start - _LOOKAHEAD) : name_start])
        yield start, start + len(_match(pattern, text, start)[0].rstrip())


def _quoted_values(text: str, kind: Kind, first: re.Match[str]) -> Iterator[Span]:
    item: re.Match[str] | None = first
    while item:
        start = item.end()
        if compiled(_AFTER_STRING).match(text, start, start + _LOOKAHEAD):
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


def _is_bare_secret(kind: Kind, separator: str, lookahead: str) -> bool:
    """Whether an unquoted value, of which `lookahead` is the start, is a secret."""
    word = _match(_WORD, lookahead, 0)[0]
    if compiled(_CODE).match(lookahead):
        return False
    if kind is Kind.KEY:
        return separator == "=" and looks_generated(word) and not _is_identifier(word)
    if kind is Kind.HEADER:
        return bool(
            compiled(r"(?i:bearer|basic|digest|token) [^\s$<{]|[\w.-]+=").match(lookahead)
        ) or (any(map(looks_generated, lookahead.split()[:2])))
    if ":" in separator and compiled(_SENTENCE).match(lookahead):
        return False
    return is_secret(kind, word)


def _is_identifier(word: str) -> bool:
    return bool(compiled(_IDENTIFIER).fullmatch(word))


def _value_pattern(kind: Kind, before_name: str) -> str:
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
