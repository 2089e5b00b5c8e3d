"""What the model is allowed to write, as llguidance grammars."""

import json
from collections.abc import Sequence
from functools import lru_cache

from llguidance import LLMatcher

from callsheet.text import JsonObject
from callsheet.tools.definition import Definition

# Forcing would forbid tokens that span two rules, and the unusual tokens left would confuse
# the model.
_HEADER = '%llguidance {"no_forcing": true}'
_STYLE = {
    "whitespace_flexible": False,
    "item_separator": ", ",
    "key_separator": ": ",
    "coerce_one_of": True,
    "lenient": True,
}

PROSE = rf"""{_HEADER}
start: TEXT
TEXT: /[^<\s](?s:.*)/ & ~/(?s:.*)<tool_call(?s:.*)/
"""


def call_list(tools: Sequence[Definition], *, parallel: bool) -> str:
    """A JSON list of one or more calls to these tools."""
    calls = 'call (", " call)*' if parallel else "call"
    rules = [
        _HEADER,
        f'start: "[" {calls} "]"',
        "call: " + " | ".join(f"call_{n}" for n in range(len(tools))),
    ]
    for n, tool in enumerate(tools):
        head = json.dumps(f'{{"name": {json.dumps(tool.name)}, "arguments": ')
        rules.append(f'call_{n}: {head} arguments_{n} "}}"')
        rules.append(f"arguments_{n}: {_compilable(_json_rule(tool.parameters))}")
    return "\n".join(rules)


def _json_rule(schema: JsonObject) -> str:
    closed = {"additionalProperties": False} if "properties" in schema else {}
    return "%json " + json.dumps(closed | schema | {"type": "object", "x-guidance": _STYLE})


@lru_cache(maxsize=1024)
def _compilable(rule: str) -> str:
    """The rule, or else one for any object. Arguments are validated before a call runs anyway."""
    failed, _ = LLMatcher.validate_grammar_with_warnings(f"start: {rule}")
    return _json_rule({}) if failed else rule
