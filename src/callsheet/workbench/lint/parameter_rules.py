"""Rules about one parameter."""

import re
from collections.abc import Iterator
from typing import TypeAlias

from callsheet.text import JsonObject
from callsheet.tools.tool import Tool
from callsheet.tools.wording import listing
from callsheet.workbench.lint.findings import Finding
from callsheet.workbench.lint.parameters import Parameter, parameters_of
from callsheet.workbench.lint.words import is_cryptic, meaning, name_words, vocabulary, words

_Verdict: TypeAlias = tuple[str, str, str] | None  # a code, a problem and a fix

_SHAPELESS = vocabulary(
    """data input value options params parameters args config payload type mode kind flag action
    status unit units format level sort filter"""
)
_MEASURES = vocabulary("timeout duration delay interval radius distance ttl")
_MOMENTS = vocabulary("date time datetime timestamp since until")
_OPERANDS = vocabulary("a b c n x y z")

_VALUE = r"""['"`]?[A-Za-z0-9](?:[\w/+-]|\.\w)*+['"`]?"""
_QUOTED = r"""['"`][\w./+-]++['"`]"""
_SEPARATOR = r"(?:,? or |, and |, ?| ?\| ?)"
_END = r"(?=\s*(?:$|[.;()\n])|,? default)"
_LEAD = r"\b(?:one of|either|(?:valid|allowed|possible) \w+(?: are)?|options(?=:)):? \(?"
_CHOICES = re.compile(
    rf"{_LEAD}({_VALUE}(?:{_SEPARATOR}{_VALUE})++){_END}"
    rf"|(?:^|[:,-] |\(|\b(?:be|is|use) )({_QUOTED}(?:{_SEPARATOR}{_QUOTED})++){_END}"
    rf"|(?:^|: )({_VALUE}(?:{_SEPARATOR}{_VALUE})++){_END}"
    rf"|^[^(]{{,40}}\(({_VALUE}(?:{_SEPARATOR}{_VALUE}){{2,}}+)\)\W*$",
    re.IGNORECASE,
)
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


def check_parameters(tool: Tool, schema: JsonObject) -> Iterator[Finding]:
    for parameter in parameters_of(schema):
        for rule in (_undocumented, _prose_enum, _guessing, _identity):
            if verdict := rule(parameter, tool):
                code, problem, fix = verdict
                yield Finding(code, tool.full_name, problem, fix, parameter.path)


def _undocumented(parameter: Parameter, tool: Tool) -> _Verdict:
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
    if parameter.name.lower() in _SHAPELESS and not (is_number or parameter.has("properties")):
        missing = "what goes in it"
    elif name[-1] in _MEASURES and is_number:
        missing = "its unit"
    elif name[-1] in _MOMENTS and parameter.is_a("string") and not parameter.has("pattern"):
        missing = "its format"
    else:
        return None
    return "undocumented-parameter", f"Nothing says {missing}.", "Describe it, with an example."


def _prose_enum(parameter: Parameter, tool: Tool) -> _Verdict:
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


def _guessing(parameter: Parameter, tool: Tool) -> _Verdict:
    if not parameter.is_required:
        return None
    if _UNKNOWABLE.fullmatch(" ".join(name_words(parameter.name))):
        problem = "It is required, and a model can only make it up."
        return "invites-guessing", problem, "Work it out in the tool, or take it from Context."
    # Strict mode has an optional parameter written as a required one that may be null.
    if _SAID_OPTIONAL.search(parameter.description) and not parameter.is_nullable:
        problem = "It is described as optional but is required, so a model must invent a value."
        return "invites-guessing", problem, "Make it optional, or correct the description."
    return None


def _identity(parameter: Parameter, tool: Tool) -> _Verdict:
    name = " ".join(name_words(parameter.name))
    if _SECRET.search(name) and parameter.is_a("string"):
        problem = "A credential would have to pass through the model and its transcript."
        return "secret-parameter", problem, "Take it from Context or the environment."
    if parameter.is_nested or tool.options.authorize:
        return None
    is_person = parameter.is_required and _PERSON.fullmatch(name)
    says_caller = is_person and _IS_CALLER.search(parameter.description)
    is_about_users = meaning(name_words(tool.name)) & meaning(["user", "member", "assign"])
    if _CALLER.fullmatch(name) or says_caller or (name == "user id" and not is_about_users):
        problem = "The model chooses whom the call acts for, so a prompt can name someone else."
        return "identity-parameter", problem, "Take it from Context, or check it with authorize=."
    return None
