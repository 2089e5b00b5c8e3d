"""Finds credentials and personal data by their format, whatever field they are in."""

import functools
import re
from collections.abc import Iterator

from callsheet.policy.scrub.fields import Span, name_ending_at
from callsheet.policy.scrub.names import Kind, compiled, kind_of

SHORTEST_KEY = 19

# Prefixes, and what follows them. Vendors lengthen their keys, so lengths are lower bounds.
_VENDORS = {
    "sk-": r"[\w-]{20,}",  # OpenAI, Anthropic, OpenRouter, DeepSeek
    "gsk_ xai- pplx- csk- hf_ r8_ npm_": r"[A-Za-z0-9]{30,}",
    "ghp_ gho_ ghu_ ghr_ github_pat_": r"\w{30,}",
    "ghs_ glpat- glrt- gldt-": r"[\w-]{20,}(?:\.[\w-]+)*",
    "xoxb- xoxp- xoxa- xoxs- xoxe- xapp-": r"\d[\w-]{15,}",  # Slack
    "sk_live_ sk_test_ rk_live_ rk_test_ whsec_": r"[A-Za-z0-9]{16,}",  # Stripe
    "AKIA ASIA": r"[A-Z0-9]{16}\b",  # AWS
    "ABSK": r"[A-Za-z0-9+/]{100,}=*",  # Bedrock
    "AIz": r"a[\w-]{35,}",  # Google
    "ya29. AQ. GOCSPX-": r"[\w-]{28,}(?:\.[\w-]+)*",  # Google
    "SG.": r"[\w-]{22}\.[\w-]{43,}",  # SendGrid
    "pypi-": r"AgE[\w-]{50,}",
    "shpat_ dop_v1_ lin_api_ ntn_ sbp_": r"[A-Za-z0-9]{32,}",
    "sb_secret_ nvapi- tvly- hvs.": r"[\w-]{24,}",
    "eyJ": r"[\w-]{13,}(?:\.[\w-]+)*",  # a JWT, if it has three parts
}
_KEY_FORMATS = [
    (prefix, rest) for prefixes, rest in _VENDORS.items() for prefix in prefixes.split()
]

_PRIVATE_KEY = (
    r"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?=[\r\n\\]| ?[\w+/]{16}).*?"
    r"""(?:-----END [A-Z0-9 ]{0,40}-----|(?="[,}\]])|\Z)"""  # or wherever it was cut short
)
_URL_PASSWORD = r"""://[^\s/:?#"'\[]*+:(?![<{]|\$[{A-Z])([^\s/?#"]+)@"""
_URL_TOKEN = r"://([\w-]{20,}+)@"
_BEARER = r"Bearer (?=[\w.~+/-]{0,40}\d)([\w.~+/-]{16,}+=*)"
_ARGUMENT = r"""(?![$<{])([^\s\\"']+)"""
_CURL_USER = r"""curl [^\n]{0,200}?(?<= )(?:-u|--user) [\\"']{0,2}[\w.@-]{0,64}+:""" + _ARGUMENT
_MYSQL_PASSWORD = r"""mysql\w{0,5} [^\n|&;]{0,200}?(?<= )-p[\\"']{0,2}+""" + _ARGUMENT
# A short flag says nothing by itself, so it counts only after a program that is known to use it so.
_SHORT_FLAG = r"""{} (?:[^\n|&;]{{0,200}}? )??{} (?!-)[\\"']{{0,2}}+"""
_PASSWORD_FLAGS = {
    "docker login": "-p",
    "az login": "-p",
    "mongosh": "-p",
    "redis-cli": "-a",
    "sqlcmd": "-P",
}
_SQL_PASSWORD = r"(?:PASSWORD|IDENTIFIED(?: WITH \w{1,40})? BY) '(?![$<{%])([^'\s]{1,200}+)'"
_SSH_PASSWORD = r"""sshpass -p ?[\\"']{0,2}+""" + _ARGUMENT
_WEBHOOK = r"hooks\.slack\.com/services/([\w/]{20,})"
# Each pattern, after a part of it that is quick to look for.
_EMBEDDED = (
    ("@", _URL_PASSWORD),
    ("@", _URL_TOKEN),
    ("Bearer", _BEARER),
    ("hooks.", _WEBHOOK),
    ("curl ", _CURL_USER),
    ("mysql", _MYSQL_PASSWORD),
    *((name, _SHORT_FLAG.format(name, flag) + _ARGUMENT) for name, flag in _PASSWORD_FLAGS.items()),
    (" '", _SQL_PASSWORD),
    ("sshpass", _SSH_PASSWORD),
)

_EMAIL = r"(?u:(?<![\w.%+-])[\w.%+-]++@(?:[\w-]{1,63}+\.){1,8}[^\W\d_]{2,24})"
# A bare run of digits is more often an id, so a phone needs a country code or its separators.
_PHONE = (
    r"(?<![\w+.-])(?:\+[1-9](?:[ .()-]{0,2}\d){7,14}"
    r"|(?:1[ .-])?(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[.-]\d{4}"
    r"|0\d{2,4} \d{3,4} ?\d{3,4})(?!\w|[.-]\d)"
)
_CARD = (
    r"(?<![\w.-])[2-6]\d{3}"
    r"(?:\d{10,15}|([ -])(?:\d{4}\1\d{4}\1\d{4}|\d{6}\1\d{4,5}))(?!\w|[.-]\d)"
)


def vendor_keys(text: str, *, cursor: bool) -> Iterator[Span]:
    """The spans of API keys with a known prefix, and of JWTs.

    `cursor` says that the text is a page token. Some services issue those as JWTs, and the model
    must be able to send them back, so a JWT is then left alone.
    """
    for match in _vendor_pattern().finditer(text):
        prefix, _ = _KEY_FORMATS[(match.lastindex or 0) - 1]
        start = match.start() + 1 - len(prefix)
        if prefix == "eyJ":
            if match[0].count(".") >= 2 and not cursor and not _follows_cursor_name(text, start):
                yield start, match.end()
        elif not _is_slug(match[0]):
            yield start, match.end()


def embedded_credentials(text: str) -> Iterator[Span]:
    """Private key blocks, passwords in URLs and commands, bearer tokens and webhook addresses."""
    if "PRIVATE KEY" in text:
        yield from (match.span() for match in compiled(_PRIVATE_KEY).finditer(text))
    for sign, pattern in _EMBEDDED:
        if sign in text:
            yield from (match.span(1) for match in compiled(pattern).finditer(text))


@functools.cache
def _vendor_pattern() -> re.Pattern[str]:
    """One regex for all key formats.

    For speed it scans for the last character of a prefix, which is rare in ordinary text, and only
    then looks back for the rest of the prefix.
    """
    stops = re.escape("".join(sorted({prefix[-1] for prefix, _ in _KEY_FORMATS})))
    tails = "|".join(sorted({re.escape(prefix[-3:]) for prefix, _ in _KEY_FORMATS}))
    formats = "|".join(f"{_lookbehind(re.escape(prefix))}({rest})" for prefix, rest in _KEY_FORMATS)
    return compiled(rf"[{stops}](?=[\w+/-]{{16}})(?<={tails})(?:{formats})")


def _lookbehind(prefix: str) -> str:
    """The prefix begins a word, or follows an escape such as \\n or %20."""
    return rf"(?<={prefix})(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%..{prefix}))"


def _is_slug(body: str) -> bool:
    """Whether a match is only hyphenated words, like sk-telecom-opens-a-data-centre."""
    return body.islower() and not compiled(r"[a-z0-9]{16}|\d{9}").search(body)


def _follows_cursor_name(text: str, start: int) -> bool:
    head = text[max(0, start - 80) : start].rstrip("\\\"' :=")
    return kind_of(name_ending_at(head, len(head))) is Kind.CURSOR


def personal_data(text: str) -> Iterator[Span]:
    """The spans of e-mail addresses, phone numbers and payment card numbers."""
    if "@" in text:
        yield from (match.span() for match in compiled(_EMAIL).finditer(text))
    yield from (match.span() for match in compiled(_PHONE).finditer(text))
    yield from (match.span() for match in compiled(_CARD).finditer(text) if _passes_luhn(match[0]))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
