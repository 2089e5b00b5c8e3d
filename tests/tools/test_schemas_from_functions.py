from __future__ import annotations

import inspect
import json
import math
import socket
from datetime import date
from enum import Enum
from functools import partial, wraps
from typing import TYPE_CHECKING, Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from callsheet.errors import ToolError, UsageError
from callsheet.tools.context import Context
from callsheet.tools.tool import as_tool, tool

if TYPE_CHECKING:
    from decimal import Decimal as Receipt


class Part(BaseModel):
    label: str
    parts: list[Part] = []


class Seat(Enum):
    AISLE = "aisle"
    WINDOW = "window"


class Card(BaseModel):
    number: str


class Voucher(BaseModel):
    code: str


def call(function, arguments, deps=None):
    made = as_tool(function)
    return made.invoker.invoke(made.validate(arguments), Context(deps))


def test_only_parameters_need_to_resolve():
    def ship(ctx: Context[Receipt], box: Part, note: str | None = None) -> Receipt:
        return box.label

    def file(receipt: Receipt): ...

    assert call(ship, {"box": {"label": "a"}}) == "a"
    with pytest.raises(UsageError, match=r"'file'.*'receipt'.*module level"):
        tool(file)


def test_an_unsupported_type_fails_at_definition():
    def send(text: str, link: socket.socket): ...

    with pytest.raises(UsageError, match=r"'send'.*parameter 'link'\..*Context"):
        tool(send)


def test_recursive_and_shared_models_have_a_schema():
    @tool
    def compare(old: Annotated[Part, Field(description="Before")], new: Part):
        return old.parts[0].parts[0]

    deep = {"label": "a", "parts": [{"label": "b", "parts": [{"label": "c"}]}]}
    assert compare.parameters["type"] == "object"
    assert compare.parameters["properties"]["old"]["description"] == "Before"
    assert "title" not in json.dumps(compare.parameters)
    assert call(compare, {"old": deep, "new": deep}) == Part(label="c")


def test_arguments_arrive_as_the_declared_types():
    def book(seat: Seat, pay: Card | Voucher, day: date):
        return seat, pay, day

    sent = {"seat": "aisle", "pay": {"code": "V7"}, "day": "2031-04-09"}
    assert call(book, sent) == (Seat.AISLE, Voucher(code="V7"), date(2031, 4, 9))
    with pytest.raises(ToolError, match=r"'aisle' or 'window'.*Did you mean \"aisle\""):
        call(book, {**sent, "seat": "isle"})


def test_a_method_binds_to_each_instance():
    class Shelf:
        def __init__(self, stock):
            self.stock = stock

        @tool(effect="read")
        def count(self, sku: str):
            """Count stock."""
            return self.stock

        @classmethod
        @tool(approval=True)
        def kind(cls, sku: str):
            return cls.__name__

    first, second = Shelf(1).count, Shelf(2).count
    assert (call(first, {"sku": "a"}), call(second, {"sku": "a"}), first("a")) == (1, 2, 1)
    assert (first.name, first.description) == ("count", "Count stock.")
    assert list(first.parameters["properties"]) == ["sku"]
    assert call(Shelf.kind, {"sku": "a"}) == "Shelf"
    assert as_tool(Shelf.kind).options.approval
    with pytest.raises(UsageError, match="instance"):
        as_tool(Shelf.count)


@pytest.mark.parametrize("decorate", [lambda function: function, tool(approval=True)])
def test_a_partial_hides_what_it_fixes_and_keeps_its_options(decorate):
    @decorate
    def tide(port: str, token: str):
        """High water."""
        return port, token

    made = as_tool(partial(tide, token="t"))
    assert (made.name, made.description) == ("tide", "High water.")
    assert made.options.approval is as_tool(tide).options.approval
    assert call(made, {"port": "Hull"}) == ("Hull", "t")
    with pytest.raises(ToolError, match='unknown parameter "token"'):
        call(made, {"port": "Hull", "token": "mine"})


async def test_a_callable_object_is_awaited():
    class Moon:
        """The phase."""

        async def __call__(self, day: date):
            return day.day

    made = as_tool(Moon())
    assert (made.name, made.description, made.invoker.is_async) == ("Moon", "The phase.", True)
    assert await call(made, {"day": "2031-04-09"}) == 9


GOOGLE = """Brew tea.{gap}
    Args:
        leaf: Which leaf,
            as on
            the tin.
    {keywords}    minutes (int): How long.
    """
NUMPY = """Brew tea.

    Parameters
    ----------
    leaf : str
        Which leaf,
        as on
        the tin.
    minutes : int
        How long.
    """
SPHINX = """Brew tea.

    :param leaf: Which leaf,
        as on
        the tin.
    :type leaf: str
    :param minutes: How long.
    """


@pytest.mark.parametrize(
    "docstring",
    [
        GOOGLE.format(gap="\n", keywords=""),
        GOOGLE.format(gap="", keywords=""),
        GOOGLE.format(gap="\n", keywords="\n    Keyword Args:\n    "),
        NUMPY,
        SPHINX,
    ],
)
def test_docstring_styles_read_alike(docstring):
    def brew(leaf: str, *, minutes: int = 3): ...

    brew.__doc__ = docstring
    assert tool(brew).description == "Brew tea."
    assert tool(brew).parameters["properties"] == {
        "leaf": {"type": "string", "description": "Which leaf, as on the tin."},
        "minutes": {"type": "integer", "default": 3, "description": "How long."},
    }


def test_no_parameter_name_is_reserved():
    def file_card(
        title: str,
        /,
        type: str,
        properties: dict,
        config: str,
        args: list[str],
        model_config: str,
        _rev: int,
    ):
        return locals()

    sent = {"title": "t", "type": "y", "properties": {"title": 1}, "config": "c", "args": ["a"]}
    sent |= {"model_config": "m", "_rev": 2}
    assert list(tool(file_card).parameters["properties"]) == list(sent)
    assert call(file_card, sent) == sent


def test_a_context_that_lacks_its_annotation_is_not_left_to_the_model():
    with pytest.raises(UsageError, match="ctx: Context"):
        tool(lambda ctx, limit: limit, name="loans")


def test_the_model_cannot_supply_the_context():
    def my_loans(member: Context[str], limit: int = 5):
        return member.deps

    assert list(tool(my_loans).parameters["properties"]) == ["limit"]
    assert call(my_loans, {}, deps="m1") == "m1"
    with pytest.raises(ToolError, match=r'Valid parameters: "limit"\.$'):
        call(my_loans, {"member": "m2"}, deps="m1")


def test_defaults_of_every_kind():
    unset = object()

    @tool
    def find(
        size: int = Field(5, gt=0),
        seat: Seat = Seat.AISLE,
        after: str = unset,
        under: float = math.inf,
    ):
        return size, seat, after, under

    defaults = [schema.get("default") for schema in find.parameters["properties"].values()]
    assert defaults == [5, "aisle", None, None]
    assert call(find, {}) == (5, Seat.AISLE, unset, math.inf)
    assert find.validate({}).json == {"size": 5, "seat": "aisle"}


def test_a_decorated_function_keeps_its_signature():
    def logged(function):
        @wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    def weather(city: str, unit: Literal["c", "f"] = "c"):
        return city

    made = tool(logged(weather))
    assert inspect.signature(made) == inspect.signature(weather)
    assert made("Oslo") == call(made, {"city": "Oslo"}) == "Oslo"
    with pytest.raises(UsageError, match=r"functools\.wraps"):
        tool(lambda *args, **kwargs: None, name="opaque")
