"""Lint rules that check one tool's name, description and effect."""

import re
from collections.abc import Iterator
from itertools import pairwise

from callsheet.tools.tool import Tool
from callsheet.tools.wording import quote
from callsheet.workbench.definitions import can_declare_effect
from callsheet.workbench.lint.findings import Finding
from callsheet.workbench.lint.words import (
    READS,
    WRITES,
    is_cryptic,
    key_terms,
    name_words,
    vocabulary,
    words,
)

_MIN_WORDS = 3
_SENTENCE_WORDS = 15
_DESCRIBE = "Say what it does, when to use it and what it returns."
_FILLER_WORDS = key_terms(
    words(
        """do does stuff thing something helper utility handle process perform run manage various
        misc general generic useful data input output request operation action task work get info
        todo tbd fixme description here goes call method needed when result help"""
    )
)
_PLACEHOLDERS = vocabulary(
    "do my it tool func function helper handler handle process util stuff thing foo bar data"
)
# Write verbs that also name pure functions: add_numbers, create_chart, remove_duplicates.
_MAYBE_READS = vocabulary("add create remove set write")
_VAGUE_VERBS = vocabulary("process handle manage analyze analyse evaluate inspect assess")
_RESULT = re.compile(
    r"\b(?:return|give|get|report|list|show|output|produc|provid|result|extract|generat|identif"
    r"|detect|find|suggest|whether|for\b|to\b)|[:(]",
    re.IGNORECASE,
)


def check_tool(tool: Tool) -> Iterator[Finding]:
    """Yield findings on a tool's description, name and effect."""
    for rule in (_description, _name, _effect):
        yield from rule(tool)


def own_description(tool: Tool) -> str:
    """Return the description as its author wrote it, without the examples that we append."""
    return tool.description.partition("Example arguments:\n")[0].strip()


def _description(tool: Tool) -> Iterator[Finding]:
    text, name = own_description(tool), name_words(tool.name)
    said = words(text)
    if not said:
        yield Finding("missing-description", tool.full_name, "It has no description.", _DESCRIBE)
    elif len(said) < _MIN_WORDS or key_terms(said) <= _FILLER_WORDS:
        problem = f"{quote(text)} is too little to choose a tool by."
        yield Finding("vague-description", tool.full_name, problem, _DESCRIBE)
    elif key_terms(said) <= key_terms(name) and len(key_terms(said)) < _MIN_WORDS:
        problem = f"{quote(text)} only repeats the name."
        yield Finding("thin-description", tool.full_name, problem, _DESCRIBE)
    elif said[0] in _VAGUE_VERBS and len(said) <= _SENTENCE_WORDS and not _RESULT.search(text):
        problem = f"{quote(text)} leaves open what comes back."
        yield Finding("unstated-result", tool.full_name, problem, 'Add "Returns ...".')


def _name(tool: Tool) -> Iterator[Finding]:
    name = name_words(tool.name)
    # An odd word that the description also uses is taken to be a term of the tool's domain.
    explained = {*words(tool.description), *name_words(tool.namespace or "")}
    fix = "Use a verb and a noun in whole words, like get_weather."
    subject = [word for word in name if word not in READS | WRITES]
    if not re.search("[A-Za-z]", tool.name):
        problem = "Providers take only ASCII names, so the model sees no word of this one."
        yield Finding("cryptic-name", tool.full_name, problem, fix)
    elif subject and all(is_cryptic(word) and word not in explained for word in subject):
        problem = f"Nothing says what {quote(subject[0])} in the name stands for."
        yield Finding("cryptic-name", tool.full_name, problem, fix)
    elif all(word.rstrip("0123456789") in _PLACEHOLDERS for word in name):
        yield Finding("cryptic-name", tool.full_name, "The name could be any tool's.", fix)


def _only_reads(name: list[str]) -> bool:
    """A name like `search_and_replace` has a second verb, which counts as a write unless known."""
    joined = [word for before, word in pairwise(name) if before in ("and", "or", "then")]
    return WRITES.isdisjoint(name) and READS.issuperset(joined)


def _effect(tool: Tool) -> Iterator[Finding]:
    name, effect = name_words(tool.name), tool.options.effect
    verb = next((word for word in name[:2] if word in READS | WRITES), None)
    if effect == "read" and verb in WRITES - _MAYBE_READS and verb == name[0]:
        yield Finding(
            "wrong-effect",
            tool.full_name,
            f"It is named {quote(verb)} but declared a read, so it is retried and never held.",
            'Declare effect="write", or rename it.',
        )
    elif effect == "write" and verb in READS and _only_reads(name) and can_declare_effect(tool):
        yield Finding(
            "undeclared-effect",
            tool.full_name,
            "It is named like a read but counts as a write, so it runs alone and is not retried.",
            'If it changes nothing, declare effect="read" (in MCP, readOnlyHint).',
        )
