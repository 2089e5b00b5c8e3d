"""`Scrubber`: applies the masking rules to text and to JSON data."""

import copy
import json
import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import quote

from callsheet.errors import UsageError
from callsheet.policy.scrub.fields import Span, field_values, second_of_pair
from callsheet.policy.scrub.known import given_secrets, secrets_inside
from callsheet.policy.scrub.names import (
    LABELS,
    Kind,
    is_secret,
    is_secret_number,
    is_sensitive,
    kind_of,
    qualified,
)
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
_MOST_SIBLINGS = 30  # that are searched for a value's name
_VALUE_ENDINGS = ("value", "Value", "VALUE")
_LABEL_ENDINGS = tuple(LABELS.split("|"))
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
        return self._data(value, "", _PLAIN)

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

    def _data(self, value: "JsonValue", name: str, kind: Kind) -> "JsonValue":
        """`name` is what the value is judged by, and `kind` is what that name says."""
        if isinstance(value, str):
            # A mask's own capitals must not make the text around it look generated.
            if kind is not _PLAIN and value != MASK and is_secret(kind, value.replace(MASK, "…")):
                return MASK
            return self._text(value, kind)
        if isinstance(value, dict):
            return self._object(value, name if kind is not _PLAIN and is_sensitive(kind) else "")
        if isinstance(value, list):
            return self._array(value, name, kind)
        if value is None or isinstance(value, bool):
            return value
        is_named = kind is not _PLAIN and is_secret_number(kind, str(value))
        return MASK if is_named or (self._known and str(value) in self._known) else value

    def _array(
        self, items: "list[JsonValue]", name: str, kind: Kind, *, is_nested: bool = False
    ) -> "list[JsonValue]":
        cleaned: list[JsonValue] = []
        previous: JsonValue = None
        for item in items:
            if isinstance(item, list):
                cleaned.append(self._array(item, name, kind, is_nested=True))
            elif kind is _PLAIN and isinstance(previous, str) and isinstance(item, str):
                is_pair = is_nested and len(items) == 2
                cleaned.append(self._data(item, "", _kind_after(previous, item, is_pair=is_pair)))
            else:
                cleaned.append(self._data(item, name, kind))
            previous = item
        return items if cleaned == items else cleaned

    def _object(self, fields: "dict[str, JsonValue]", parent: str) -> "dict[str, JsonValue]":
        """`parent` is the object's own name, if that is sensitive."""
        cleaned: dict[str, JsonValue] = {}
        changed = False
        for key, value in fields.items():
            new_key = self._text(key, _PLAIN)
            is_value = key.endswith(_VALUE_ENDINGS) and kind_of(key) is _PLAIN
            name = (is_value and _label_of(fields)) or new_key
            name = qualified(parent, name) if parent else name
            new_value = self._data(value, name, kind_of(name))
            if new_key in cleaned:  # two keys became the same when masked
                new_key = f"{new_key} {len(cleaned)}"
            cleaned[new_key] = new_value
            changed = changed or new_value is not value or new_key is not key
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
    return len(text) >= SHORTEST_KEY or "=" in text or ":" in text or "<" in text or "--" in text


def _label_of(fields: "dict[str, JsonValue]") -> str | None:
    """The telling name of a field called "value", from its sibling "name" or "key".

    Lists of headers and of environment variables are often written this way.
    """
    for key, name in islice(fields.items(), _MOST_SIBLINGS):
        is_label = key.lower().endswith(_LABEL_ENDINGS)
        if is_label and isinstance(name, str) and kind_of(name) is not _PLAIN:
            return name
    return None


def _kind_after(previous: str, item: str, *, is_pair: bool) -> Kind:
    """Classify a string in a list by the one before it: a flag, or the name in a pair."""
    if previous.startswith("-") and "=" not in previous and " " not in previous:
        return _PLAIN if item.startswith("-") else kind_of(previous)
    return second_of_pair(kind_of(previous)) if is_pair else _PLAIN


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
