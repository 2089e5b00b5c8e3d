"""`Scrubber`: applies the masking rules to text and to JSON data."""

import copy
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from callsheet.errors import UsageError
from callsheet.policy.scrub.fields import Kind, Span, field_values, is_secret, kind_of
from callsheet.policy.scrub.known import given_secrets, secrets_inside
from callsheet.policy.scrub.patterns import (
    SHORTEST_KEY,
    embedded_credentials,
    personal_data,
    vendor_keys,
)
from callsheet.text import clean_text

if TYPE_CHECKING:
    from pydantic import SecretBytes, SecretStr

    from callsheet.tools.results import JsonValue

_log = logging.getLogger("callsheet")

_encode = json.JSONEncoder(ensure_ascii=False, default=str).encode

MASK = "[REDACTED]"

Reveal: TypeAlias = bool | tuple[str, ...]

_MAX_PASSES = 5
_VALUE = ("value", "Value")
_PLAIN = Kind.PLAIN  # looking up an enum member is slow on the hot path


class Scrubber:
    """Replaces credentials with `[REDACTED]` in what a tool returns.

    With no arguments it masks well-known key formats, passwords in URLs, and the values of fields
    with names like `password` or `api_key`. Pass one as `Agent(scrub=...)` to mask more.

    Args:
        secrets: Values to mask wherever they appear, also when URL-encoded or JSON-escaped. Each
            must have at least 6 characters.
        personal: Also mask e-mail addresses, phone numbers and payment card numbers.
        detector: A function that is given each text and returns more substrings to mask. If it
            raises, the whole text is masked.
    """

    def __init__(
        self,
        secrets: "Iterable[str | SecretStr | SecretBytes]" = (),
        *,
        personal: bool = False,
        detector: Callable[[str], Iterable[str]] | None = None,
    ) -> None:
        if detector is not None and not callable(detector):
            raise UsageError("detector= takes a function from a text to the substrings to mask.")
        self._known = given_secrets(secrets)
        self._personal = personal
        self._detector = detector

    def text(self, text: str) -> str:
        """Return `text` with every secret in it masked."""
        return self._text(text, _PLAIN)

    def data(self, value: "JsonValue") -> "JsonValue":
        """Mask a JSON value, judging each string by its content and by the key that holds it.

        `value` is never changed. The result is a copy, or `value` itself if it has nothing to mask.
        """
        return self._data(value, _PLAIN)

    def _text(self, text: str, kind: Kind) -> str:
        if not (self._known or self._personal or self._detector or _may_hold_credential(text)):
            return text
        spans = self._spans(text, kind)
        if self._detector:
            spans += _detected(self._detector, text)
        # Masking one value can make the text next to it match a rule, so repeat until nothing
        # changes. A text that is still changing after the last pass is masked whole.
        for _ in range(_MAX_PASSES):
            if not spans or (cleaner := _masked(text, spans)) == text:
                return text
            text = cleaner
            spans = self._spans(text, kind)
        return MASK

    def _spans(self, text: str, kind: Kind) -> list[Span]:
        spans: list[Span] = []
        if self._known:
            spans += _occurrences(self._known, text)
        if _may_hold_credential(text):
            spans += field_values(text)
            spans += vendor_keys(text, cursor=kind is Kind.CURSOR)
            spans += embedded_credentials(text)
        if self._personal:
            spans += personal_data(text)
        return spans

    def _data(self, value: "JsonValue", kind: Kind) -> "JsonValue":
        if isinstance(value, str):
            if kind is not _PLAIN and value != MASK and is_secret(kind, value):
                return MASK
            return self._text(value, kind)
        if isinstance(value, dict):
            return self._object(value, kind)
        if isinstance(value, list):
            return self._array(value, kind)
        if value is None or isinstance(value, bool):
            return value
        return MASK if self._is_secret_number(value, kind) else value

    def _is_secret_number(self, number: float, kind: Kind) -> bool:
        if kind is Kind.SECRET:
            return number not in (0, 1)  # 0 and 1 are on/off flags
        return bool(self._known) and str(number) in self._known

    def _array(self, items: "list[JsonValue]", kind: Kind) -> "list[JsonValue]":
        cleaned = [self._data(item, kind) for item in items]
        return items if cleaned == items else cleaned

    def _object(self, fields: "dict[str, JsonValue]", kind: Kind) -> "dict[str, JsonValue]":
        cleaned: dict[str, JsonValue] = {}
        changed = False
        for name, value in fields.items():
            new_value = self._data(
                value, _value_kind(fields, kind) if name in _VALUE else kind_of(name)
            )
            new_name = self._text(name, _PLAIN)
            if new_name in cleaned:  # two keys became the same when masked
                new_name = f"{new_name} {len(cleaned)}"
            cleaned[new_name] = new_value
            changed = changed or new_value is not value or new_name is not name
        return cleaned if changed else fields


def with_secrets_of(scrubber: Scrubber, *holders: object) -> Scrubber:
    """A scrubber that also masks each SecretStr and SecretBytes in these objects."""
    found = secrets_inside(holders)
    if found <= scrubber._known:
        return scrubber
    extended = copy.copy(scrubber)
    extended._known = scrubber._known | found
    return extended


class ScrubberChain:
    """Applies several scrubbers in turn, such as an agent's and then its sub-agent's, or none."""

    def __init__(self, scrubbers: Iterable[Scrubber], deps: object = None) -> None:
        self._scrubbers = [with_secrets_of(scrubber, deps) for scrubber in scrubbers]

    def text(self, text: str) -> str:
        """The text, masked and safe to store."""
        text = clean_text(text)
        for scrubber in self._scrubbers:
            text = scrubber.text(text)
        return text

    def data(self, value: "JsonValue", reveal: Reveal = False) -> "JsonValue":
        """The JSON value, masked except for what a tool's `reveal` names."""
        if reveal is True:
            return value
        masked = value
        for scrubber in self._scrubbers:
            masked = scrubber.data(masked)
        return self._revealed(value, masked, reveal, "") if reveal else masked

    def _revealed(self, value: Any, masked: Any, fields: tuple[str, ...], path: str) -> Any:
        """`masked`, with the fields that these names or dotted paths end at as `value` has them."""
        if masked is value or any(path.endswith(f".{field}") for field in fields):
            return value
        if isinstance(value, dict):
            pairs = zip(value.items(), masked.items(), strict=True)
            masked = {
                name: self._revealed(before, after, fields, f"{path}.{key}")
                for (key, before), (name, after) in pairs
            }
        elif isinstance(value, list):
            items = zip(value, masked, strict=True)
            masked = [self._revealed(before, after, fields, path) for before, after in items]
        elif isinstance(value, str) and value.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError):  # many tools return their JSON as text
                parsed = json.loads(value)
                shown = self._revealed(parsed, self.data(parsed), fields, path)
                masked = value if shown is parsed else clean_text(_encode(shown))
        return value if masked == value else masked


def has_mask(value: object) -> bool:
    """Whether JSON data holds a mask anywhere, as it is or as a URL would spell it."""
    text = _encode(value)
    return MASK in text or quote(MASK) in text


def _may_hold_credential(text: str) -> bool:
    """A cheap test that lets most short strings skip the regexes."""
    return len(text) >= SHORTEST_KEY or "=" in text or ":" in text


def _value_kind(fields: "dict[str, JsonValue]", outer: Kind) -> Kind:
    """Classify a field called "value" by its sibling "name" or "key", or else by its parent.

    Lists of headers and of environment variables are often written this way.
    """
    for label in ("name", "Name", "key", "Key"):
        if isinstance(name := fields.get(label), str) and kind_of(name) is not _PLAIN:
            return kind_of(name)
    return outer


def _detected(detector: Callable[[str], Iterable[str]], text: str) -> list[Span]:
    try:
        found = detector(text)
        return list(
            _occurrences({found} if isinstance(found, str) and found else set(found) - {""}, text)
        )
    except Exception as error:
        # Only the type: the message may quote the text.
        _log.error("The detector failed with %s; the whole text is masked.", type(error).__name__)
        return [(0, len(text))]


def _occurrences(values: Iterable[str], text: str) -> Iterator[Span]:
    for value in values:
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            yield start, end
            start = text.find(value, end)


def _masked(text: str, spans: list[Span]) -> str:
    """Replace each group of touching spans by one mask. Masks already there stay whole."""
    pieces: list[str] = []
    done = 0
    for start, end in sorted([*spans, *_occurrences([MASK], text)]):
        if start > done or not pieces:
            pieces += text[done:start], MASK
        done = max(done, end)
    return "".join(pieces) + text[done:]
