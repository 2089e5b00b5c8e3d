import json
from dataclasses import MISSING, dataclass, is_dataclass
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.calls import Call
from callsheet.errors import StoreError
from callsheet.journal import encoding
from callsheet.journal import records as r
from callsheet.journal.encoding import decode, encode
from callsheet.journal.summary import Tally
from callsheet.messages import Image, Prompt, Reply, Results, Taint, ToolCall, ToolResult

keys = st.sampled_from(["$kind", "live", "b", "a", "\ud800", "\x00é"])
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | keys,
    lambda inner: st.lists(inner) | st.dictionaries(keys, inner),
    max_leaves=8,
)


@dataclass
class Wrapper:
    record: "r.Record | Wrapper"


@given(values, st.dictionaries(keys, values))
def test_native_and_arguments_come_back_exactly(native, arguments):
    record = r.Proposed(Reply(calls=(ToolCall("a", "t", arguments),), native=native))
    reply = decode(encode(record), r.Record).reply
    assert repr((reply.native, reply.calls[0].arguments)) == repr((native, arguments))


def test_nested_records_tuples_and_bytes_come_back():
    images = (Image(bytes(range(256))),)
    history = (Prompt("p", images), Results((ToolResult("a", "t", ".", images),), Taint("web")))
    for choice in ("auto", ("a", "b"), None):
        record = Wrapper(Wrapper(r.Began("n", history, choice)))
        assert decode(encode(record), Wrapper) == record


def test_defaults_and_live_values_are_left_out():
    record = r.Finished("a", "t", "ok", ".", live=Call("a", "t", {}, value=object()))
    assert set(json.loads(encode(record))) == {"$kind", "at", "call_id", "tool", "outcome", "text"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"$kind": "Dreamt"}', "unknown kind 'Dreamt'.*Upgrade"),
        ('{"$kind": "Resumed", "mood": 1}', "unknown field 'mood'.*Upgrade"),
        ('{"$kind": "Began"}', "damaged"),
        ('{"$kind": "Beg', "damaged"),
        ("[]", "damaged"),
    ],
)
def test_what_is_not_understood_is_refused(text, message):
    with pytest.raises(StoreError, match=message):
        decode(text, r.Record)


def test_what_is_not_json_is_refused():
    with pytest.raises(StoreError, match="a set is not JSON"):
        encode(r.Proposed(Reply(native={1})))


def stored_fields(hint, seen):
    for part in get_args(hint):
        yield from stored_fields(part, seen)
    if is_dataclass(hint) and hint not in seen:
        seen.add(hint)
        for name, default in encoding._defaults(hint).items():
            yield f"{hint.__name__}.{name}" + (
                "" if default is MISSING else f" = {encode(default)}"
            )
            yield from stored_fields(get_type_hints(hint)[name], seen)


def test_the_stored_fields_and_their_defaults_are_those_on_file():
    """Lines are only added, each with a default. Any other change misreads people's stores."""
    on_file = Path(__file__).parents[1] / "fixtures" / "stored-fields.txt"
    found = sorted(stored_fields(r.Record | Tally, set()))
    assert found == on_file.read_text("utf-8").splitlines()
