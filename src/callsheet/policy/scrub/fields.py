"""Finds, in text, the values that follow sensitive names.

It knows JSON, reprs, YAML, settings files, headers, query strings, XML and command lines. Each name
is read once, each value is judged by a bounded lookahead, and a masked value is never scanned
again, so the time is linear in the size of the text.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from callsheet.policy.scrub.names import (
    LONGEST_NAME,
    STEMS,
    Kind,
    compiled,
    is_secret,
    is_secret_number,
    is_sensitive,
    kind_of,
    looks_generated,
    qualified,
)

Span: TypeAlias = tuple[int, int]
"""The start and end of a part of a text that must be masked."""

_LOOKAHEAD = 200
_MOST_MEMBERS = 100

# JSON inside JSON escapes its quotes and line breaks.
_QUOTE = r"""\\{0,7}+["']"""
_BLANK = r"(?:\s|\\[nrt]){0,80}+"

# What comes between a name and its value, in each syntax.
_SEPARATOR = rf"(?P<quote>{_QUOTE}\]?)?[ \t]{{0,16}}+[=:]"
_NEXT_STRING = rf"{_QUOTE},{_BLANK}(?={_QUOTE})"
_ELEMENT = r"(?: [^<>]{0,200}+)?>(?:<!\[CDATA\[)?\s*+((?:(?!\]\]>)[^<]){1,4096}+)(?:\]\]>)?<\\?/"
_VALUE_ELEMENT = rf"<\\?/\w{{1,20}}>{_BLANK}<(?i:value|string){_ELEMENT}"
_VALUE_FIELD = (
    rf"(?:{_QUOTE})?,?{_BLANK}"
    rf"(?:(?:{_QUOTE})?(?i:type)(?:{_QUOTE})?: ?[\w\\\"']{{1,40}}+,?{_BLANK})?"
    rf"(?:{_QUOTE})?(?:Parameter)?(?i:value)(?={_SEPARATOR})"
)
# What comes before the name, in those that need it.
_LABEL = rf"(?i:name|key)(?:{_QUOTE})? ?[:=>] ?(?:{_QUOTE})?[\w./ -]*+\Z"
_SETTER = "define|setenv|putenv|setProperty|setHeader"
_OPENS_PAIR = rf"(?:[\[,]{_BLANK}[\[(]|(?:{_SETTER})\(){_BLANK}b?{_QUOTE}\Z"
_OPENS_TAG = r"<(?:\w+:)?\Z"

# The members of a sensitive object, up to the separator. The first that is nested ends them.
_FIRST_MEMBER = rf" ?\{{{_BLANK}{_QUOTE}(?P<name>[\w. -]{{1,64}}+)(?={_SEPARATOR})"
_NEXT_MEMBER = (
    rf"{_SEPARATOR} ?(?:{_QUOTE}[^\"'\\]{{0,4096}}+{_QUOTE}|[\w.-]{{1,40}}+),{_BLANK}"
    rf"{_QUOTE}(?P<name>[\w. -]{{1,64}}+)"
)
_YAML_MEMBER = r"(?:[^\n\\]|\\[^n]){0,4096}+(?:\n|\\n)(?P<indent> ++)(?P<name>[\w.-]{1,64}+)(?=:)"

# The syntax around a value: an opening quote, and what may follow a string.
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
_SENTENCE = (
    r"(?:[A-Z][a-z]*+|an?|the|your|it|is|if|to|you|too|not|must|cannot|should|does|at) [A-Za-z]"
    r"|(?:[a-z]++ ){4}"
)
# After a flag, this is the next flag, or else help or prose about it.
_NOT_AN_ARGUMENT = r"-|[A-Z_]++(?![^\s\],])|(?:flag|option|argument|parameter|and|or|for|with)\b"
_IDENTIFIER = r"[A-Z][A-Z0-9]*-\d+|[0-9a-fA-F]{8}-[-0-9a-fA-F]{27}|.*[/:.(\[].*|[a-z0-9_-]{,19}"


def field_values(text: str) -> Iterator[Span]:
    """The spans of the secret values that follow their names."""
    # A search that ignores case is several times slower, and `str.lower` can change the length.
    lower = text.encode("ascii", "replace").decode().lower()
    done = 0
    while found := compiled(rf"(?:{STEMS})[\w.-]*+").search(lower, done):
        done = end = found.end()
        name = name_ending_at(text, end)
        if (kind := kind_of(name)) in (Kind.PLAIN, Kind.CURSOR):
            continue
        before = text[max(0, end - _LOOKAHEAD) : end - len(name)]
        for span in _values(text, name, end, before):
            done = span[1]
            yield span
        if is_sensitive(kind) and (separator := compiled(_SEPARATOR).match(text, end)):
            yield from _members(text, name, separator.end(), before)


def name_ending_at(text: str, end: int) -> str:
    """The field name in `text` that ends at the index `end`."""
    head = text[max(0, end - LONGEST_NAME) : end]
    start = len(head) - len(_match(r"[\w.-]*+", head[::-1], 0)[0])
    escaped = head[start - 1 : start] == "\\"  # the "n" of "\n" is no part of the name
    return head[start + escaped :]


def _values(text: str, name: str, end: int, before: str) -> Iterator[Span]:
    """The secrets after the name that ends at `end`, in whichever syntax it stands."""
    kind = kind_of(name)
    if separator := compiled(_SEPARATOR).match(text, end):
        if separator["quote"] and (label := compiled(r"""["']([\w -]+ )\Z""").search(before)):
            kind = kind_of(label[1] + name)
        yield from _assigned(text, kind, separator, before)
    elif not is_sensitive(kind):
        return
    elif name.startswith("-"):
        yield from _argument(text, kind, end)
    elif compiled(_OPENS_TAG).search(before, len(before) - 20):
        yield from _element(kind, compiled(_ELEMENT).match(text, end))
    elif (item := compiled(_NEXT_STRING).match(text, end)) and compiled(_OPENS_PAIR).search(before):
        yield from _quoted_values(text, second_of_pair(kind), _match(_AFTER, text, item.end()))
    elif compiled(_LABEL).search(before, len(before) - LONGEST_NAME):
        yield from _element(kind, compiled(_VALUE_ELEMENT).match(text, end))
        # As in <property name="password">. A form's label is written the same way.
        yield from _element(second_of_pair(kind), compiled(_QUOTE + _ELEMENT).match(text, end))
        if field := compiled(_VALUE_FIELD).match(text, end):
            before = text[max(0, field.end() - _LOOKAHEAD) : field.end() - len("value")]
            yield from _assigned(text, kind, _match(_SEPARATOR, text, field.end()), before)


def second_of_pair(kind: Kind) -> Kind:
    """A list of two strings may be two names, so the second must look like a secret by itself."""
    return kind if kind is Kind.HEADER or not is_sensitive(kind) else Kind.SUSPECT


def _assigned(text: str, kind: Kind, separator: re.Match[str], before: str) -> Iterator[Span]:
    """The value in `name=value` or `name: value`. `before` is the text ahead of the name."""
    after = _match(_AFTER, text, separator.end())
    if after["opener"]:
        yield from _quoted_values(text, kind, after)
        return
    start = after.end()
    lookahead = text[start : start + _LOOKAHEAD]
    if _is_bare_secret(kind, text[separator.start() : start], lookahead):
        yield start, start + len(_match(_value_pattern(kind, before), text, start)[0].rstrip())


def _members(text: str, parent: str, start: int, before: str) -> Iterator[Span]:
    """The secrets in an object that has a sensitive name, in JSON or in YAML."""
    member, following = compiled(_FIRST_MEMBER).match(text, start), _NEXT_MEMBER
    if member is None and compiled(r" *+(?:\r?\n|\\[rn])").match(text, start):
        member, following = compiled(_YAML_MEMBER).match(text, start), _YAML_MEMBER
    indent = member and member.groupdict().get("indent")
    if indent and before.endswith(indent):  # the next line is a sibling
        return
    for _ in range(_MOST_MEMBERS):
        if not member or member.groupdict().get("indent") != indent:
            return
        kind = kind_of(qualified(parent, member["name"]))
        if separator := compiled(_SEPARATOR).match(text, member.end()):
            yield from _assigned(text, kind, separator, before="" if indent else "{")
        member = compiled(following).match(text, member.end())


def _argument(text: str, kind: Kind, end: int) -> Iterator[Span]:
    """The value after a flag, in a command line or in a list of its words."""
    gap = compiled(rf"{_NEXT_STRING}| (?=\S)").match(text, end)
    if gap is None:
        return
    after = _match(_AFTER, text, gap.end())
    lookahead = text[after.end() : after.end() + _LOOKAHEAD]
    if compiled(_NOT_AN_ARGUMENT).match(lookahead):
        return
    if after["opener"]:
        yield from _quoted_values(text, kind, after)
    elif _is_bare_secret(kind, ":", lookahead):
        yield _match(_WORD, text, after.end()).span()


def _element(kind: Kind, element: re.Match[str] | None) -> Iterator[Span]:
    if element and is_secret(kind, value := element[1].rstrip()):
        yield element.start(1), element.start(1) + len(value)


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
        return is_secret(kind, _match(_REST_OF_HEADER, lookahead, 0)[0])
    # In a setting a number can be a password. In JSON or in a report it is more often a count.
    if word.isdigit() and ":" in separator:
        return is_secret_number(kind, word)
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
    return _REST_OF_LINE if starts_line and kind in (Kind.SECRET, Kind.PASSWORD) else _WORD


def _match(pattern: str, text: str, start: int) -> re.Match[str]:
    """Apply a pattern that also matches the empty string."""
    match = compiled(pattern).match(text, start)
    assert match
    return match
