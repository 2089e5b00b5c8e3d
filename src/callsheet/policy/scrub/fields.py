"""Finds, in text, the values that follow sensitive names.

It knows JSON, reprs, YAML, settings files, headers, query strings, XML and command lines. Each name
is read once, each value is judged by a bounded lookahead, and a masked value is never scanned
again, so the time is linear in the size of the text.
"""

import re
from collections.abc import Iterator
from typing import TypeAlias

from callsheet.policy.scrub.names import (
    LABELS,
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
_SEPARATOR = rf"(?P<quote>{_QUOTE}\]?)?(?:\*\*|: str(?= =))?[ \t]{{0,16}}+(?:[:?]=(?= )|[=:])"
_GAP = r"[ \t]{1,40}+(?:\\{1,2}(?:\n|\\n)[ \t]*+)?(?=\S)"  # a command may go on on the next line
_NEXT_STRING = rf"{_QUOTE},{_BLANK}(?={_QUOTE})"
_ELEMENT = r"(?: [^<>]{0,200}+)?>(?:<!\[CDATA\[)?\s*+((?:(?!\]\]>)[^<]){1,4096}+)(?:\]\]>)?<\\?/"
_VALUE_ELEMENT = rf"<\\?/\w{{1,20}}>{_BLANK}<(?i:value|string){_ELEMENT}"
_VALUE_FIELD = (
    rf"(?:{_QUOTE})?,?{_BLANK}"
    rf"(?:(?:{_QUOTE})?(?i:type)(?:{_QUOTE})?: ?[\w\\\"']{{1,40}}+,?{_BLANK})?"
    rf"(?:{_QUOTE})?(?P<name>(?i:[a-z_]{{0,20}}?value))(?={_SEPARATOR})"
)
# What comes before the name, in those that need it.
_LABEL = rf"(?i:{LABELS})(?:{_QUOTE})? ?[:=>] ?(?:{_QUOTE})?[\w./ -]*+\Z"
_SETTER = "define|setenv|putenv|setProperty|setHeader"
_OPENS_PAIR = rf"(?:[\[,]{_BLANK}[\[(]|(?:{_SETTER})\(){_BLANK}b?{_QUOTE}\Z"
_OPENS_TAG = r"<(?:\w+:)?\Z"
_OPENS_LINE = r"""(?:\A|\n|\\n|: ?["'])[ \t]*+"""
# Where only a space separates a name from its value, what is around them must rule out prose.
_SPACE = r"(?:\s|\\[nrt])++"
_OPENS_ENV = rf"(?:{_OPENS_LINE}|\d[ \t:]++)ENV[ \t]++\Z"
_OPENS_SETTING = r"(?:\b(?i:setenv|setx)|\bset -[a-zA-Z]++|#define|\bconfig(?:ure)? set) ++\S*+\Z"
_OPENS_NETRC_PASSWORD = (
    rf"(?:machine{_SPACE}(?:[\w-]++\.[\w.-]++|localhost)(?::\d+)?{_SPACE}|default{_SPACE}(?=login))"
    rf"(?:(?:login|account|port){_SPACE}[^\s\\]++{_SPACE})*+\Z"
)
_ENDS_LINE = r"""(?:[^\s\\]|\\+")++[ \t]*+(?:[\r\n]|\\[rn]|\Z)"""

# The members of a sensitive object, up to the separator. In JSON, one that is nested ends them.
_FIRST_MEMBER = rf" ?\{{{_BLANK}{_QUOTE}(?P<name>[\w. -]{{1,64}}+)(?={_SEPARATOR})"
_NEXT_MEMBER = (
    rf"{_SEPARATOR} ?(?:{_QUOTE}[^\"'\\]{{0,4096}}+{_QUOTE}|[\w.-]{{1,40}}+),{_BLANK}"
    rf"{_QUOTE}(?P<name>[\w. -]{{1,64}}+)"
)
_NEXT_LINE = r"(?:[^\n\\]|\\[^n]){0,4096}+(?:\n|\\n)"
_YAML_MEMBER = _NEXT_LINE + r"(?P<indent> ++)(?P<name>[\w.-]{1,64}+)(?=:)"
_SECTION_MEMBER = _NEXT_LINE + r"(?P<name>[\w.-]{1,64}+)(?= *+=)"
_YAML_ITEM = _NEXT_LINE + r" *+-(?= (?![\w.-]++:\s))"
_YAML_BLOCK = r"[|>][+-]?(?:\r|\\r)?(?:\n|\\n)(?P<indent> ++)"

# The syntax around a value: an opening quote, and what may follow a string.
_AFTER = r"""(?:>|\*\*(?= \S))?[ \t]*+(?P<list>\[\s*+(?=[\\"']))?(?:[bru]?(?P<opener>\\*+["']))?"""
_AFTER_STRING = r"[),;}]\s|[)}]*+(?:\Z|\\n|\r?\n)| [+%] "
_NEXT_ITEM = r"""\\*+["'],\s*+(?P<opener>\\*+["'])"""

# How far an unquoted value extends.
_WORD = r"""(?:[^\s"'\\&,;)}<]|\\(?![nrt"'\\]))*+"""
# Up to the next setting, or the end of the string that holds the line.
_REST_OF_LINE = r"""(?:(?![ &;]\w{1,40}=|["'][,)}\]])[^\r\n\\]|\\++[^nr\r\n])*+"""
_REST_OF_HEADER = r"""(?:=\\?"[^"\\\r\n]*+\\?"|[^\r\n"'\\])*+"""

_BLOCK_LINE = r"""[^\s\\":|>]++(?=[\r\n"]|\\[rn]|\Z)"""
_BLOCK_LINES = rf"{_BLOCK_LINE}(?:(?:\r?\n|\\n) ++{_BLOCK_LINE})*+"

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
        elif is_sensitive(kind) and before.endswith("[") and text.startswith("]", end):
            yield from _flat_members(text, name, end, _SECTION_MEMBER, _SECTION_MEMBER)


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
            before = text[max(0, field.end() - _LOOKAHEAD) : field.start("name")]
            yield from _assigned(text, kind, _match(_SEPARATOR, text, field.end()), before)
    elif gap := compiled(_GAP).match(text, end):
        yield from _after_space(text, name, gap, before)


def _after_space(text: str, name: str, gap: re.Match[str], before: str) -> Iterator[Span]:
    """The value in `name value`, as in a Dockerfile, a .netrc or a server's settings."""
    kind = kind_of(name)
    if compiled(_OPENS_ENV).search(before):
        yield from _assigned(text, kind, gap, before="")
    elif compiled(_OPENS_SETTING).search(before):
        yield from _argument(text, kind, gap.start())
    elif name == "password" and compiled(_OPENS_NETRC_PASSWORD).search(before):
        yield from _assigned(text, kind, gap, before)
    elif (kind is Kind.PASSWORD or name.isupper() or "_" in name) and (
        compiled(_OPENS_LINE + r"\Z").search(before)
        and compiled(_ENDS_LINE).match(text, gap.end(), gap.end() + _LOOKAHEAD)
    ):
        # Two words on a line may be a heading too, so the second must look like a secret.
        yield from _assigned(text, Kind.SUSPECT, gap, before)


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
    if block := compiled(_YAML_BLOCK).match(text, start):
        yield from _block(text, kind, block, before)
    elif _is_bare_secret(kind, text[separator.start() : start], lookahead):
        yield start, start + len(_match(_value_pattern(kind, before), text, start)[0].rstrip())


def _block(text: str, kind: Kind, opening: re.Match[str], before: str) -> Iterator[Span]:
    """The indented lines after `name: |` in YAML. A whole file is left to the other rules."""
    indent, start = opening["indent"], opening.end()
    value = None if before.endswith(indent) else compiled(_BLOCK_LINES).match(text, start)
    if value and is_secret(kind, value[0].split()[0]):
        yield value.span()


def _members(text: str, parent: str, start: int, before: str) -> Iterator[Span]:
    """The secrets in an object or a list that has a sensitive name, in JSON or in YAML."""
    if not compiled(r" *+(?:\r?\n|\\[rn])").match(text, start):
        yield from _flat_members(text, parent, start, _FIRST_MEMBER, _NEXT_MEMBER)
        return
    yield from _indented_members(text, parent, start, before)
    # Under "secrets", a list has their names. Under "passwords" it has the values.
    if kind_of(parent) is Kind.SECRET:
        for item in _series(text, start, _YAML_ITEM, _YAML_ITEM):
            yield from _assigned(text, Kind.SECRET, item, before="")


def _flat_members(text: str, parent: str, start: int, first: str, rest: str) -> Iterator[Span]:
    """The secrets in a JSON object, or in a section of an INI or TOML file."""
    for member in _series(text, start, first, rest):
        if separator := compiled(_SEPARATOR).match(text, member.end()):
            yield from _assigned(text, kind_of(qualified(parent, member["name"])), separator, "{")


def _indented_members(text: str, parent: str, start: int, before: str) -> Iterator[Span]:
    parents = {len(before) - len(before.rstrip(" ")): parent}  # by how far each is indented
    for member in _series(text, start, _YAML_MEMBER, _YAML_MEMBER):
        indent = len(member["indent"])
        parents = {depth: name for depth, name in parents.items() if depth < indent}
        if not parents:
            return
        inside = parents[max(parents)]
        name = qualified(inside, member["name"]) if is_sensitive(kind_of(inside)) else ""
        parents[indent] = name
        yield from _assigned(text, kind_of(name), _match(_SEPARATOR, text, member.end()), "")


def _series(text: str, start: int, first: str, rest: str) -> Iterator[re.Match[str]]:
    """Matches that each begin where the last one ended."""
    match = compiled(first).match(text, start)
    for _ in range(_MOST_MEMBERS):
        if match is None:
            return
        yield match
        match = compiled(rest).match(text, match.end())


def _argument(text: str, kind: Kind, end: int) -> Iterator[Span]:
    """The value after a flag, in a command line or in a list of its words."""
    gap = compiled(f"{_NEXT_STRING}|{_GAP}").match(text, end)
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
