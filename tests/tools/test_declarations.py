import inspect
import re
from decimal import Decimal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from callsheet.errors import ToolError, UsageError
from callsheet.tools.catalog import Catalog
from callsheet.tools.context import Context, is_async, with_context
from callsheet.tools.docstrings import read_docstring
from callsheet.tools.names import legal_name, wire_names
from callsheet.tools.options import BehaviourOptions, ToolOptions
from callsheet.tools.results import Result
from callsheet.tools.tool import Tool, tool


def refund(order: str, amount: Decimal = Decimal(1), items: tuple[int, ...] = ()):
    """Refund an order."""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"efect": "read"}, 'Did you mean "effect"'),
        ({"effect": "delete"}, '"idempotent"'),
        ({"timeout": 0}, "above 0"),
        ({"retries": True}, "whole number"),
        ({"rate": "10/fortnight"}, "10/minute"),
        ({"former_names": "old"}, "a list"),
        ({"approval": "always"}, r"\(call\) or \(call, ctx\)"),
        ({"authorize": lambda: True}, r"\(call\) or \(call, ctx\)"),
        ({"migrate": lambda arguments: arguments}, "old_version"),
        ({"once": "order"}, "template"),
        ({"resource": "order:{ordr}"}, 'Did you mean "order"'),
        ({"resource": "order:{order"}, "malformed"),
        ({"resource": "order:{}"}, "malformed"),
        ({"examples": [{"amount": 1}]}, "(?s)example 1.*order: required"),
    ],
)
def test_a_bad_option_fails_at_definition(options, message):
    for define in (lambda: tool(refund, **options), lambda: tool(refund).with_options(**options)):
        with pytest.raises(UsageError, match=message) as caught:
            define()
        assert "'refund'" in str(caught.value)


@pytest.mark.parametrize(("rate", "read"), [(5, (5, 1)), (0.5, (1, 2)), ("10/minute", (10, 60))])
def test_rates(rate, read):
    assert tool(refund, rate=rate).options.rate == read


def test_with_options_changes_only_a_copy():
    first = tool(refund, rate=5, examples=[{"order": "A"}], approval=True)
    second = first.with_options(namespace="shop", approval=False)
    assert (first.full_name, second.full_name) == ("refund", "shop.refund")
    assert first.options.approval(None, None) is True
    assert (second.options.approval, second.options.rate) == (None, (5, 1))
    assert second.description == 'Refund an order.\n\nExample arguments:\n{"order":"A"}'


async def test_callbacks_take_the_context_or_not():
    async def ask(call):
        return call

    assert with_context(lambda call, ctx: ctx, "it")(1, 2) == 2
    assert with_context(lambda call, ctx=None: ctx, "it")(1, 2) == 2
    assert with_context(lambda call, limit=9: limit, "it")(1, 2) == 9
    assert is_async(with_context(ask, "it"))
    assert await with_context(ask, "it")(1, 2) == 1


def test_a_context_made_by_hand_works_and_hides_its_deps():
    context = Context("secret")
    context.progress(0.5, "half")
    assert (context.deps, context.calls) == ("secret", ())
    assert "secret" not in repr(context)


def test_equal_values_name_equal_resources():
    made = tool(refund, resource=["{deps.id}/{amount}", "item:{items}"])
    for amount, deps in [("1.0", {"id": 7}), ("1.00", SimpleNamespace(id=7))]:
        values = made.validate({"order": "A", "amount": amount, "items": [1, 2]}).values
        assert made.invoker.resources(values, deps) == {"7/1", "item:1", "item:2"}
    with pytest.raises(UsageError, match="no deps were passed"):
        made.invoker.resources(values, None)


def test_a_raw_template_reads_the_default_of_an_omitted_parameter():
    schema = {"properties": {"branch": {"default": "main"}}}
    made = Tool.from_schema(name="push", parameters=schema, handler=print, resource="{branch}")
    assert made.invoker.resources({}, None) == {"main"}


def test_once_keys_keep_users_apart():
    key = tool(refund, once="{deps}:{order}").invoker.once_key
    assert key({"order": "A-17"}, "u1") == "u1:A-17"
    assert key({"order": "b:c"}, "a") != key({"order": "c"}, "a:b")


@pytest.mark.parametrize(("effect", "distinct"), [("read", True), ("write", False)])
def test_the_model_chooses_the_detail(effect, distinct):
    @tool(concise=lambda rows: rows[:1], effect=effect)
    def rows():
        return Result([1, 2], data="mine")

    short, full = rows.validate({}), rows.validate({"detail": "detailed"})
    assert rows.parameters["properties"]["detail"]["default"] == "concise"
    assert [rows.invoker.shown(rows.invoker.invoke(a, Context()), a) for a in (short, full)] == [
        [1],
        [1, 2],
    ]
    assert (short.json != full.json) is distinct
    with pytest.raises(ToolError, match="detail"):
        rows.validate({"detail": "all"})


def test_wire_names_are_distinct_and_readable():
    long = "x" * 79
    names = wire_names(["a.crate.open", "a.crate_open", "b.crate_open", f"{long}1", f"{long}2"])
    assert len(set(names.values())) == 5
    assert names["b.crate_open"] == "b_crate_open"
    assert legal_name("1 café") == "_1_cafe"


@given(st.lists(st.text("a._é1東", max_size=3) | st.text(max_size=70)))
def test_wire_names_are_legal_in_any_order(given_names):
    names = wire_names(given_names)
    assert names == wire_names(reversed(given_names))
    assert len(set(names.values())) == len(set(given_names))
    assert all(legal_name(name) == name for name in names.values())


def test_a_catalog_finds_exact_names_only():
    made = tool(refund, namespace="shop", former_names=["repay"])
    catalog = Catalog([made])
    for name in ("shop_refund", "shop.refund", "shop.repay", "shop_repay"):
        assert catalog.find(name) is made
    assert catalog.find("refund") is None
    assert catalog.definition(made).name == "shop_refund"
    assert 'Did you mean "shop_refund"' in str(catalog.unknown("refund", [made]))
    assert "shop" not in str(catalog.unknown("refund", []))


@pytest.mark.parametrize(
    ("tools", "message"),
    [
        ([refund, refund], "namespace"),
        ([refund, tool(refund, name="new", former_names=["refund"])], "namespace"),
        (refund, "a list"),
        ("refund", "a list"),
        ([3], "from a function"),
        ([lambda: 1], "name="),
    ],
)
def test_a_bad_list_of_tools_fails_with_the_remedy(tools, message):
    with pytest.raises(UsageError, match=message):
        Catalog(tools)


def test_every_option_is_documented_for_editors():
    options = set(ToolOptions.__annotations__)
    assert options <= read_docstring(inspect.getdoc(tool), options).parameters.keys()
    source = inspect.getsource(BehaviourOptions) + inspect.getsource(ToolOptions)
    assert options == set(re.findall(r'(?m)^    (\w+): .*\n    """', source))
