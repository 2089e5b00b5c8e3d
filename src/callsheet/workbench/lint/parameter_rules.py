"""Lint rules that check one parameter, at any depth of a tool's schema."""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from callsheet.text import JsonObject
from callsheet.tools.schemas import shapes, takes
from callsheet.tools.tool import Tool
from callsheet.tools.wording import listing
from callsheet.workbench.lint.findings import Finding
from callsheet.workbench.lint.words import is_cryptic, key_terms, name_words, vocabulary, words

_RuleResult: TypeAlias = tuple[str, str, str] | None  # a code, a problem and a fix

_GENERIC_NAMES = vocabulary(
    """data input value options params parameters args config payload type mode kind flag action
    status unit units format level sort filter"""
)
_NEEDS_UNIT = vocabulary("timeout duration delay interval radius distance ttl")
_NEEDS_FORMAT = vocabulary("date time datetime timestamp since until")
_OPERANDS = vocabulary("a b c n x y z")

# `_CHOICES` finds a list of values in a description. Its four branches match, in order:
# "one of a, b", "must be 'a' or 'b'", "Unit: a or b" and "The unit (a, b, c)".
_VALUE = r"""['"`]?[A-Za-z0-9](?:[\w/+-]|\.\w)*+['"`]?"""
_QUOTED = r"""['"`][\w./+-]++['"`]"""
_SEPARATOR = r"(?:,? or |, and |, ?| ?\| ?)"
_END = r"(?=\s*(?:$|[.;()\n])|,? default)"
_LIST_INTRO = r"\b(?:one of|either|(?:valid|allowed|possible) \w+(?: are)?|options(?=:)):? \(?"
_CHOICES = re.compile(
    rf"{_LIST_INTRO}({_VALUE}(?:{_SEPARATOR}{_VALUE})++){_END}"
    rf"|(?:^|[:,-] |\(|\b(?:be|is|use) )({_QUOTED}(?:{_SEPARATOR}{_QUOTED})++){_END}"
    rf"|(?:^|: )({_VALUE}(?:{_SEPARATOR}{_VALUE})++){_END}"
    rf"|^[^(]{{,40}}\(({_VALUE}(?:{_SEPARATOR}{_VALUE}){{2,}}+)\)\W*$",
    re.IGNORECASE,
)
# Words that mark such a list as examples only.
_OPEN_ENDED = re.compile(
    r"\be\.?g\b|\b(?:examples?|such as|like|etc|including|common|comma|separated"
    r"|any|other|custom)\b|\.\.\.|…|如|例|等",
    re.IGNORECASE,
)
_NOT_VALUES = vocabulary("id name username url path slug email number key uuid string object array")
_SAID_OPTIONAL = re.compile(
    r"^\W*optional\b|\(optional\b|\boptional\W*$|\bif (?:known|available|omitted|not (?:given|"
    r"provided|specified))\b|\bleave (?:it )?(?:empty|blank)\b|\bdefaults? to\b",
    re.IGNORECASE,
)
_UNKNOWABLE = re.compile(r"idempotency key|nonce|current (?:date|time)\w*|now")
_SECRET = re.compile(
    r"(?:^| )(?:api ?(?:key|secret|token)|(?:access|auth|bearer|refresh) token"
    r"|(?:client|app) secret|(?:secret|private)(?: access)? key)$"
)
_CALLER = re.compile(
    r"(?:current|acting|requesting|calling|authenticated) user(?: id)?"
    r"|(?:tenant|caller|requester) id|is admin"
)
_PERSON = re.compile(r"(?:user|customer|account) ?(?:id|name|email)?")
_IS_CALLER = re.compile(
    r"\b(?:current|calling|authenticated|(?:logged|signed).in) (?:user|customer)|\bthe caller\b"
    r"|\bmaking the request\b",
    re.IGNORECASE,
)


@dataclass(frozen=True, slots=True)
class Parameter:
    """One parameter. `forms` are the non-null schemas that it, or its items, may match."""

    name: str
    path: str
    is_required: bool
    is_nullable: bool
    description: str
    forms: list[JsonObject]

    @property
    def is_nested(self) -> bool:
        """Whether it is a property of another parameter."""
        return self.path != self.name

    def has(self, *keywords: str) -> bool:
        """Whether any of its forms sets one of these schema keywords."""
        return any(form.get(keyword) is not None for form in self.forms for keyword in keywords)

    def is_a(self, *types: str) -> bool:
        """Whether any of its forms has one of these JSON types."""
        return any(
            form.get("type") in (kind, [kind, "null"]) for form in self.forms for kind in types
        )


def _parameters_of(root: JsonObject) -> Iterator[Parameter]:
    """Yield every parameter, outermost first. A schema that is referenced twice is visited once."""
    seen: set[tuple[str, str]] = set()
    objects = deque(("", shape) for shape in shapes(root, root))
    while objects:
        prefix, shape = objects.popleft()
        for name, schema in shape.get("properties", {}).items():
            if (key := (shape.get("$ref", prefix), name)) in seen:
                continue
            seen.add(key)
            forms = shapes(schema, root)
            is_nullable = takes(forms, "null")
            forms += [
                item for form in forms if "items" in form for item in shapes(form["items"], root)
            ]
            description = next((f["description"] for f in (schema, *forms) if _is_described(f)), "")
            forms = [form for form in forms if form.get("type") != "null"]
            is_required = name in shape.get("required", ())
            yield Parameter(
                name, prefix + name, is_required, is_nullable, description.strip(), forms
            )
            objects += ((f"{prefix}{name}.", form) for form in forms)


def _is_described(schema: object) -> bool:
    return isinstance(schema, dict) and bool(schema.get("description"))


def check_parameters(tool: Tool, schema: JsonObject) -> Iterator[Finding]:
    """Yield findings on every parameter in `schema`, the tool's checked schema."""
    for parameter in _parameters_of(schema):
        for rule in (_undocumented, _prose_enum, _guessing, _identity):
            if found := rule(parameter, tool):
                code, problem, fix = found
                yield Finding(code, tool.full_name, problem, fix, parameter.path)


def _undocumented(parameter: Parameter, tool: Tool) -> _RuleResult:
    """Flag an undescribed parameter whose name does not say enough."""
    name = name_words(parameter.name)
    if not name or parameter.description or parameter.has("enum", "const", "format", "examples"):
        return None
    is_number = parameter.is_a("integer", "number")
    is_mentioned = set(name) <= set(words(tool.description)) - {"a"}
    if is_mentioned or parameter.is_nested or tool.options.examples:
        return None
    if all(map(is_cryptic, name)) and not (is_number and name[0].rstrip("12") in _OPERANDS):
        problem = "The name is an abbreviation, and there is no description."
        return "cryptic-parameter", problem, "Spell it out, or describe it."
    if parameter.name.lower() in _GENERIC_NAMES and not (is_number or parameter.has("properties")):
        missing = "what goes in it"
    elif name[-1] in _NEEDS_UNIT and is_number:
        missing = "its unit"
    elif name[-1] in _NEEDS_FORMAT and parameter.is_a("string") and not parameter.has("pattern"):
        missing = "its format"
    else:
        return None
    return "undocumented-parameter", f"Nothing says {missing}.", "Describe it, with an example."


def _prose_enum(parameter: Parameter, tool: Tool) -> _RuleResult:
    """Flag a string whose allowed values are listed only in its description."""
    if not parameter.is_a("string") or parameter.has("enum", "const", "pattern", "format"):
        return None
    match = _CHOICES.search(parameter.description)
    if not match:
        return None
    rest_of_sentence = match.string[match.end() :].partition(". ")[0]
    if _OPEN_ENDED.search(match.string[: match.end()] + rest_of_sentence):
        return None
    listed = next(filter(None, match.groups()))
    if not (re.match(_QUOTED, listed) or _NOT_VALUES.isdisjoint(words(listed))):
        return None  # "name or id" lists kinds of value, not values
    values = [value.strip("'\"`") for value in re.split(_SEPARATOR, listed)]
    fix = f"Make it an enum (in Python, a Literal) of {listing(values)}."
    return "prose-enum", "Its choices are only in prose, so nothing enforces them.", fix


def _guessing(parameter: Parameter, tool: Tool) -> _RuleResult:
    """Flag a required parameter whose value the model would have to invent."""
    if not parameter.is_required:
        return None
    if _UNKNOWABLE.fullmatch(" ".join(name_words(parameter.name))):
        problem = "It is required, and a model can only make it up."
        return "invites-guessing", problem, "Work it out in the tool, or take it from Context."
    # A nullable one is fine: strict mode writes optional parameters as required and nullable.
    if _SAID_OPTIONAL.search(parameter.description) and not parameter.is_nullable:
        problem = "It is described as optional but is required, so a model must invent a value."
        return "invites-guessing", problem, "Make it optional, or correct the description."
    return None


def _identity(parameter: Parameter, tool: Tool) -> _RuleResult:
    """Flag a credential or the caller's identity, which the model should not supply."""
    name = " ".join(name_words(parameter.name))
    if _SECRET.search(name) and parameter.is_a("string"):
        problem = "A credential would have to pass through the model and its transcript."
        return "secret-parameter", problem, "Take it from Context or the environment."
    if parameter.is_nested or tool.options.authorize:
        return None
    is_person = parameter.is_required and _PERSON.fullmatch(name)
    says_caller = is_person and _IS_CALLER.search(parameter.description)
    is_about_users = key_terms(name_words(tool.name)) & key_terms(["user", "member", "assign"])
    if _CALLER.fullmatch(name) or says_caller or (name == "user id" and not is_about_users):
        problem = "The model chooses whom the call acts for, so a prompt can name someone else."
        return "identity-parameter", problem, "Take it from Context, or check it with authorize=."
    return None
