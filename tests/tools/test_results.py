import itertools
import json
import math
from collections import namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from pathlib import PurePosixPath

import pytest
from pydantic import BaseModel, SecretStr

from callsheet.messages import Image
from callsheet.tools.lazy_values import MAX_YIELDED
from callsheet.tools.results import Result, as_text, simplify

PNG = b"\x89PNG\r\n\x1a\n\xff"


@dataclass
class Person:
    name: str


class Account(BaseModel):
    key: SecretStr
    photo: bytes


def text(value):
    return as_text(simplify(value)[0])


def test_ordinary_values_become_json():
    value = {date(2031, 1, 2): Decimal("4.10"), "who": Person("A"), "x": math.nan, "city": "東京"}
    assert text(value) == '{"2031-01-02":"4.10","who":{"name":"A"},"x":"NaN","city":"東京"}'


@pytest.mark.parametrize(
    ("value", "plain"),
    [
        ({10, 9}, [9, 10]),
        ({1: "a", "1": "b", (2, 3): "c"}, {"1": "a", "1_": "b", "[2,3]": "c"}),
        (Enum("Seat", {"AISLE": "aisle"}).AISLE, "aisle"),
        (namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
        (PurePosixPath("a/b"), "a/b"),
        ({"a": 1}.values(), [1]),
        (b"\xfe\xff", "[2 bytes of binary data]"),
        ([Result("seen", data=object())], ["seen"]),
    ],
)
def test_other_kinds_of_value_have_a_plain_form(value, plain):
    assert simplify(value) == (plain, ())


def test_numpy_values_become_json():
    numpy = pytest.importorskip("numpy")
    assert text([numpy.array([[1.5, numpy.inf]]), numpy.int64(2)]) == '[[[1.5,"Infinity"]],2]'


def test_images_are_lifted_out_and_secrets_masked():
    plain, images = simplify([Account(key="hunter2", photo=PNG), Image(b"x", "image/gif")])
    assert plain == [{"key": "**********", "photo": "[image 1: image/png]"}, "[image 2: image/gif]"]
    assert images == (Image(PNG), Image(b"x", "image/gif"))


def test_what_has_no_json_form_is_named():
    loop = []
    loop.append(loop)
    with pytest.raises(ValueError, match="list contains itself"):
        simplify(loop)
    with pytest.raises(ValueError, match="type object has no JSON"):
        simplify(object())
    with pytest.raises(ValueError, match="type object has no JSON"):
        simplify({"a": [object()]}, strict=True)


def test_an_endless_iterator_is_cut_with_a_note():
    plain, _ = simplify(itertools.count())
    assert plain[MAX_YIELDED:] == [f"[stopped after {MAX_YIELDED} items; there are more]"]


def test_empty_results_can_be_told_apart():
    texts = [text(value) for value in (None, "", " ", [], 0, False)]
    assert texts == ["null", '""', '" "', "[]", "0", "false"]


def test_unsendable_text_is_cleaned():
    assert json.loads(text({"caf\udce9": "a\0"}).encode()) == {"caf\ufffd": "a\ufffd"}
