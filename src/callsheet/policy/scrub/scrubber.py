"""Applies the rules to text and to JSON data."""

import copy
import logging
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from callsheet.errors import UsageError
from callsheet.policy.scrub import known
from callsheet.policy.scrub.fields import field_values
from callsheet.policy.scrub.names import Kind, is_secret, kind_of
from callsheet.policy.scrub.personal import personal_data
from callsheet.policy.scrub.shapes import SHORTEST_KEY, embedded_credentials, vendor_keys
from callsheet.policy.scrub.spans import MASK, Span, masked, occurrences

if TYPE_CHECKING:
    from pydantic import SecretBytes, SecretStr

    from callsheet.tools.results import JsonValue

_log = logging.getLogger("callsheet")

_MOST_PASSES = 5
_VALUE = ("value", "Value")
_PLAIN = Kind.PLAIN  # looking up an enum member is slow on the hot path


class Scrubber:
    """Replaces credentials by `[REDACTED]`.

    `secrets` are values to mask wherever they appear. `personal` adds e-mail addresses, phone
    numbers and payment cards. `detector` is given each text and returns the substrings to mask;
    if it fails, the whole text is masked.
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
        self._known = known.registered(secrets)
        self._personal = personal
        self._detector = detector

    def text(self, text: str) -> str:
        return self._text(text, _PLAIN)

    def data(self, value: "JsonValue") -> "JsonValue":
        """A masked copy of `value`, or `value` itself if it holds nothing to mask."""
        return self._data(value, _PLAIN)

    def _text(self, text: str, kind: Kind) -> str:
        if not (self._known or self._personal or self._detector or _may_hold_credential(text)):
            return text
        spans = self._spans(text, kind)
        if self._detector:
            spans += _detected(self._detector, text)
        # A mask changes how its neighbours read, so go on until nothing changes.
        for _ in range(_MOST_PASSES):
            if not spans or (cleaner := masked(text, spans)) == text:
                return text
            text = cleaner
            spans = self._spans(text, kind)
        return MASK

    def _spans(self, text: str, kind: Kind) -> list[Span]:
        spans: list[Span] = []
        if self._known:
            spans += occurrences(self._known, text)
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
            return number not in (0, 1)  # those are flags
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
            if new_name in cleaned:  # two names were masked alike
                new_name = f"{new_name} {len(cleaned)}"
            cleaned[new_name] = new_value
            changed = changed or new_value is not value or new_name is not name
        return cleaned if changed else fields


def with_secrets_of(scrubber: Scrubber, *holders: object) -> Scrubber:
    """A scrubber that also masks each SecretStr and SecretBytes in these objects."""
    found = known.held_by(holders)
    if found <= scrubber._known:
        return scrubber
    wider = copy.copy(scrubber)
    wider._known = scrubber._known | found
    return wider


def _may_hold_credential(text: str) -> bool:
    return len(text) >= SHORTEST_KEY or "=" in text or ":" in text


def _value_kind(fields: "dict[str, JsonValue]", outer: Kind) -> Kind:
    """A field called "value" is named by its neighbour, as in a list of headers, or its parent."""
    for label in ("name", "Name", "key", "Key"):
        if isinstance(name := fields.get(label), str) and kind_of(name) is not _PLAIN:
            return kind_of(name)
    return outer


def _detected(detector: Callable[[str], Iterable[str]], text: str) -> list[Span]:
    try:
        found = detector(text)
        return list(
            occurrences({found} if isinstance(found, str) and found else set(found) - {""}, text)
        )
    except Exception as error:
        # Only the type: the message may quote the text.
        _log.error("The detector failed with %s; the whole text is masked.", type(error).__name__)
        return [(0, len(text))]
