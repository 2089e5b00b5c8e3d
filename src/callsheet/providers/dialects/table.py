"""What each provider accepts in a tool's schema."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Grammar:
    """The schemas that a provider accepts in one mode, strict or not.

    Attributes:
        keywords: The keywords that it accepts. Others are moved into descriptions.
        values: For some keywords, the only values that it accepts.
        patterns: For some keywords, a regex that their values must match.
        enum_types: The types allowed in `enum` and `const`, if not all.
        recursion: Whether references may form a cycle.
        references: Whether it follows `$ref`. If not, each one is written out.
        ref_siblings: Whether `$ref` may have other keywords beside it.
        strict: Whether this is a strict mode.
        requires_all: Whether every property must be in `required`.
        tool_limits: Size limits for one tool, on the quantities that `adaptation` measures.
        request_limits: The same, for all the strict tools of a request together.
    """

    keywords: frozenset[str]
    values: Mapping[str, tuple[object, ...]] = field(default_factory=dict)
    patterns: Mapping[str, re.Pattern[str]] = field(default_factory=dict)
    enum_types: tuple[str, ...] | None = None
    recursion: bool = True
    references: bool = True
    ref_siblings: bool = True
    strict: bool = False
    requires_all: bool = False
    tool_limits: Mapping[str, int] = field(default_factory=dict)
    request_limits: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Dialect:
    """A provider's grammars, and the property names that it accepts."""

    loose: Grammar
    strict: Grammar | None = None
    property_name: re.Pattern[str] = re.compile(r".*", re.DOTALL)


_CORE = frozenset(
    {"type", "title", "description", "enum", "anyOf", "$ref", "items"}
    | {"properties", "required", "additionalProperties"}
)
_RANGES = frozenset({"minimum", "maximum", "minItems", "maxItems"})
_NUMBERS = _RANGES | {"exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
# No grammar has `not`, `if` or `oneOf`. Dropping a rule inside one of those can make the whole
# schema accept less, and a rewrite must never do that.
_STANDARD = Grammar(
    _CORE
    | _NUMBERS
    | {"const", "default", "examples", "format", "pattern", "minLength", "maxLength"}
    | {"prefixItems", "contains", "minContains", "uniqueItems", "allOf"}
    | {"patternProperties", "minProperties", "maxProperties"}
)
_SCALARS = ("string", "integer", "number", "boolean", "null")
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_SHORT_ASCII = re.compile(r"[A-Za-z0-9_.-]{1,64}")
_UNESCAPED = re.compile(r'[^"\n]*')
# No lookaround, flags, backreferences or boundaries: a constrained decoder cannot follow them.
_REGULAR = re.compile(r"(?!.*(?:\(\?[^:]|\\[1-9bBAZ])).*", re.DOTALL)

DIALECTS: Mapping[str, Dialect] = {
    "anthropic": Dialect(
        loose=_STANDARD,
        strict=Grammar(
            _CORE | {"const", "default", "format", "minItems"},
            values={"format": (*_FORMATS, "uri"), "minItems": (0, 1)},
            enum_types=_SCALARS,
            recursion=False,
            strict=True,
            request_limits={"strict tools": 20, "optional properties": 24, "unions": 16},
        ),
        property_name=_SHORT_ASCII,
    ),
    "openai": Dialect(
        loose=_STANDARD,
        strict=Grammar(
            _CORE | _NUMBERS | {"format", "pattern"},
            values={"format": _FORMATS},
            patterns={"pattern": _REGULAR, "enum": _UNESCAPED},
            enum_types=_SCALARS,
            ref_siblings=False,
            strict=True,
            requires_all=True,
            tool_limits={
                "properties": 5_000,
                "levels": 10,
                "enum values": 1_000,
                "characters of names and values": 120_000,
                "characters in long enums": 15_000,
            },
        ),
        property_name=_UNESCAPED,
    ),
    "gemini": Dialect(
        loose=Grammar(
            _CORE | _RANGES | {"format", "prefixItems"},
            enum_types=("string", "integer", "number"),
            recursion=False,
            ref_siblings=False,
        ),
        property_name=_SHORT_ASCII,
    ),
    # Ollama reads a schema into fixed fields, and drops every other keyword without an error.
    "ollama": Dialect(loose=Grammar(_CORE, recursion=False, references=False)),
    "plain": Dialect(loose=_STANDARD),
}
