"""Personal data: e-mail addresses, phone numbers and payment cards."""

from collections.abc import Iterator

from callsheet.policy.scrub.spans import Span, compiled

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


def personal_data(text: str) -> Iterator[Span]:
    if "@" in text:
        yield from (match.span() for match in compiled(_EMAIL).finditer(text))
    yield from (match.span() for match in compiled(_PHONE).finditer(text))
    yield from (match.span() for match in compiled(_CARD).finditer(text) if _passes_luhn(match[0]))


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdigit()]
    doubled = (sum(divmod(2 * digit, 10)) for digit in digits[1::2])
    return (sum(digits[::2]) + sum(doubled)) % 10 == 0
