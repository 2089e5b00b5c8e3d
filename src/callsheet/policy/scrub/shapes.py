"""Credentials that can be told by their form alone."""

import functools
import re
from collections.abc import Iterator

from callsheet.policy.scrub.fields import name_ending_at
from callsheet.policy.scrub.names import Kind, kind_of
from callsheet.policy.scrub.spans import Span, compiled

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
_SHAPES = [(prefix, rest) for prefixes, rest in _VENDORS.items() for prefix in prefixes.split()]

_PRIVATE_KEY = (
    r"(?s)-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
    r"(?=[\r\n\\]| ?[\w+/]{16}).*?"
    r"""(?:-----END [A-Z0-9 ]{0,40}-----|(?="[,}\]])|\Z)"""  # or wherever it was cut short
)
_URL_PASSWORD = r"""://[^\s/:?#"'\[]*+:(?![<{]|\$[{A-Z])([^\s/?#"]+)@"""
_URL_TOKEN = r"://([\w-]{20,}+)@"
_BEARER = r"Bearer (?=[\w.~+/-]{0,40}\d)([\w.~+/-]{16,}+=*)"
_WEBHOOK = r"hooks\.slack\.com/services/([\w/]{20,})"


def vendor_keys(text: str, *, cursor: bool) -> Iterator[Span]:
    """`cursor` says that the text is a page token. Some services issue those as JWTs."""
    for match in _vendor_pattern().finditer(text):
        prefix, _ = _SHAPES[(match.lastindex or 0) - 1]
        start = match.start() + 1 - len(prefix)
        if prefix == "eyJ":
            if match[0].count(".") >= 2 and not cursor and not _follows_cursor_name(text, start):
                yield start, match.end()
        elif not _is_slug(match[0]):
            yield start, match.end()


def embedded_credentials(text: str) -> Iterator[Span]:
    """Private key blocks, passwords in URLs, bearer tokens and webhook addresses."""
    if "PRIVATE KEY" in text:
        yield from (match.span() for match in compiled(_PRIVATE_KEY).finditer(text))
    for sign, pattern in (("@", _URL_PASSWORD), ("@", _URL_TOKEN), ("B", _BEARER), ("/", _WEBHOOK)):
        if sign in text:
            yield from (match.span(1) for match in compiled(pattern).finditer(text))


@functools.cache
def _vendor_pattern() -> re.Pattern[str]:
    """Stop only at a prefix's last character, which is rare, and look back from there."""
    stops = re.escape("".join(sorted({prefix[-1] for prefix, _ in _SHAPES})))
    tails = "|".join(sorted({re.escape(prefix[-3:]) for prefix, _ in _SHAPES}))
    shapes = "|".join(f"{_behind(re.escape(prefix))}({rest})" for prefix, rest in _SHAPES)
    return compiled(rf"[{stops}](?=[\w+/-]{{16}})(?<={tails})(?:{shapes})")


def _behind(prefix: str) -> str:
    """The prefix begins a word, or follows an escape such as \\n or %20."""
    return rf"(?<={prefix})(?:(?<![A-Za-z0-9]{prefix})|(?<=\\[nrt]{prefix})|(?<=%..{prefix}))"


def _is_slug(body: str) -> bool:
    """As in sk-telecom-opens-a-data-centre."""
    return body.islower() and not compiled(r"[a-z0-9]{16}|\d{9}").search(body)


def _follows_cursor_name(text: str, start: int) -> bool:
    head = text[max(0, start - 80) : start].rstrip("\\\"' :=")
    return kind_of(name_ending_at(head, len(head))) is Kind.CURSOR
