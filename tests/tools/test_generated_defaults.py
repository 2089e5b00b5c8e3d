import json
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Annotated, NamedTuple
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, RootModel, model_validator
from pydantic.dataclasses import dataclass as pydantic_dataclass
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import TypedDict

from callsheet import Agent, Context, ToolError, tool
from callsheet.testing import ScriptedModel, call
from callsheet.tools.arguments import as_arguments

Reference = Annotated[UUID, Field(default_factory=uuid4)]
Cents = Annotated[int, AfterValidator(lambda whole: whole * 100)]


def token():
    return f"t-{uuid4().hex}-1e999"  # it ends like a number that is not finite


class Payment(BaseModel, frozen=True):
    amount: int
    currency: str = "usd"
    note: str | None = None
    ref: Reference
    at: datetime = Field(default_factory=datetime.now)


@dataclass(frozen=True, slots=True)
class Data:
    amount: int
    currency: str = "usd"
    ref: UUID = field(default_factory=uuid4)


@pydantic_dataclass
class PydanticData:
    amount: int
    ref: UUID = Field(default_factory=uuid4, alias="Ref")


class Row(TypedDict):
    amount: int
    ref: Reference


class Pair(NamedTuple):
    amount: int
    ref: Reference


class Aliased(BaseModel):
    amount: int = Field(validation_alias=AliasChoices("sum", "amount"))
    ref: UUID = Field(default_factory=uuid4, alias="Ref")


class Hidden(BaseModel):
    amount: int
    ref: SkipJsonSchema[str] = Field(default_factory=token)


class Scaled(BaseModel):
    amount: Cents
    ref: Reference


class Derived(BaseModel):
    amount: int
    ref: Reference
    link: str = ""

    @model_validator(mode="after")
    def make_link(self):
        self.link = f"/payments/{self.ref}"
        return self


class SkipsItsValidator(BaseModel):
    amount: int
    ref: Annotated[str, AfterValidator(str.upper)] = Field(default_factory=token)


class NotValidInput(BaseModel):
    amount: int
    ref: str = Field(default_factory=token, max_length=3)


class WrongType(BaseModel):
    amount: int
    ref: str = Field(default_factory=uuid4)


@dataclass
class NotAnInput:
    amount: int
    ref: UUID = field(default_factory=uuid4, init=False)


class GeneratedModel(BaseModel):
    amount: int
    fee: Payment = Field(default_factory=lambda: Payment(amount=1))


class Tree(BaseModel):
    amount: int
    ref: Reference
    children: list["Tree"] = Field(default_factory=list)


def one(amount):
    return {"amount": amount}


MODELS = [Payment, Aliased, Hidden, Scaled, Derived, GeneratedModel]
ODD_DEFAULTS = [SkipsItsValidator, NotValidInput, WrongType, NotAnInput]
TYPES = [
    *((kind, one) for kind in (*MODELS, *ODD_DEFAULTS, Data, PydanticData, Row, Pair)),
    (Pair, lambda n: [n]),
    (Payment | Tree | None, one),
    (Payment, lambda n: json.dumps(one(n))),
    (Payment, lambda n: {"amount": n, "ref": None}),
    (Scaled, lambda n: json.dumps(one(n))),
    (Tree, lambda n: {"amount": 0, "children": [one(n)]}),
    (list[Payment], lambda n: [one(n), one(0)]),
    (list[Scaled], lambda n: [one(n), one(0)]),
    (tuple[Data, Row], lambda n: [one(n), one(0)]),
    (dict[int, Data], lambda n: {"1": one(n)}),
    (frozenset[Payment], lambda n: [one(n), one(0)]),
    (frozenset[Data], lambda n: [one(n), one(0)]),
    (RootModel[list[Row]], lambda n: [one(n)]),
]


def taking(annotation, **options):
    def pay(payment, key: Reference, copies: int = 1):
        return payment, key, copies

    pay.__annotations__["payment"] = annotation
    return tool(pay, **options)


def stored(value):
    return json.loads(json.dumps(value))


def received(made, arguments):
    return made.invoker.invoke(arguments, Context())


@pytest.mark.parametrize(("annotation", "sending"), TYPES)
def test_a_restored_call_is_the_original(annotation, sending):
    pay = taking(annotation)
    first = pay.validate({"payment": sending(5)})
    again = first
    for _ in range(2):
        again = pay.restore(stored(again.given), stored(again.json))
        assert received(pay, again) == received(pay, first)
        assert (again.given, again.json, again.identity) == (
            first.given,
            first.json,
            first.identity,
        )


@pytest.mark.parametrize(("annotation", "sending"), TYPES)
def test_identity_is_what_was_sent(annotation, sending):
    pay = taking(annotation)
    first, repeat, other = (pay.validate({"payment": sending(n)}) for n in (5, 5, 6))
    assert first.json["payment"] != repeat.json["payment"]
    assert stored(first.identity) == repeat.identity != other.identity
    assert not repeat.matches(first.json)


@pytest.mark.parametrize(("annotation", "sending"), TYPES)
def test_an_edit_keeps_the_other_generated_defaults(annotation, sending):
    pay = taking(annotation)
    first, edits = pay.validate({"payment": sending(5)}), {"copies": "2"}
    edited = pay.restore(first.given | edits, first.json | edits)
    assert received(pay, edited) == (*received(pay, first)[:2], 2)
    assert edited.identity == pay.validate(first.given | edits).identity


def test_an_invalid_edit_is_refused():
    pay = taking(Payment)
    first, edits = pay.validate({"payment": one(5)}), {"copies": "many"}
    with pytest.raises(ToolError, match="copies"):
        pay.restore(first.given | edits, first.json | edits)


def test_a_model_that_a_reviewer_passes_back_keeps_its_generated_defaults():
    pay = taking(Payment)
    first = pay.validate({"payment": one(5)})
    changed = first.values["payment"].model_copy(update={"amount": 4})
    edits = as_arguments({"payment": changed}, generated=True)
    assert pay.restore(first.given | edits, first.json | edits).values["payment"] == changed


@pytest.mark.parametrize("annotation", [Payment, Data, Row, Scaled])
def test_a_value_sent_for_a_generated_field_counts(annotation):
    pay = taking(annotation)
    first, second = (pay.validate({"payment": {"amount": 5, "ref": str(uuid4())}}) for _ in "12")
    assert first.identity != second.identity


@pytest.mark.parametrize("annotation", [Payment, Data])
def test_a_plain_default_counts_the_same_sent_or_omitted(annotation):
    pay = taking(annotation)
    spelled_out = {"payment": {"amount": "5", "currency": "usd"}, "copies": 1}
    assert pay.validate({"payment": one(5)}).identity == pay.validate(spelled_out).identity


def test_empty_collections_and_a_functions_own_defaults_are_plain():
    @tool
    def file(
        tree: Tree,
        tags: Annotated[list[str], Field(default_factory=list)],
        fee: Decimal = Decimal(1),
    ): ...

    spelled_out = {"tree": {"amount": 5, "children": []}, "fee": "1.0", "tags": []}
    assert file.validate({"tree": one(5)}).identity == file.validate(spelled_out).identity


def test_a_null_that_clears_a_field_is_another_call():
    pay = taking(Payment)
    cleared = pay.validate({"payment": {"amount": 5, "note": None}})
    assert cleared.identity != pay.validate({"payment": one(5)}).identity


def test_a_restored_patch_sets_the_same_fields():
    pay = taking(list[GeneratedModel | Payment])
    first = pay.validate(
        {"payment": [{"amount": 5, "note": None}, {"amount": 6, "fee": one(2)}, one(7)]}
    )
    again = pay.restore(first.given, first.json)
    patches = [patch.model_dump(exclude_unset=True) for patch in received(pay, again)[0]]
    assert patches == first.given["payment"]


def test_a_plain_default_that_has_changed_keeps_its_stored_value():
    def declare(default):
        def pay(payment: Payment, copies: int = default): ...

        return tool(pay)

    first = declare(1).validate({"payment": one(5)})
    again = declare(2).restore(first.given, first.json)
    assert (again.values, again.identity) == (first.values, first.identity)


@pytest.mark.parametrize("effect", ["read", "write"])
def test_the_level_of_detail_is_restored(effect):
    pay = taking(Payment, concise=str, effect=effect)
    first = pay.validate({"payment": one(5), "detail": "detailed"})
    again = pay.restore(first.given, first.json)
    assert (again.detailed, again.json, again.identity) == (True, first.json, first.identity)
    assert ("detail" in again.identity) == (effect == "read")


def test_arguments_stored_by_the_first_release_still_match():
    # It stored the defaults of parameters, but only what was sent if a model had a factory.
    key = uuid4()
    shown = {"payment": 5, "key": str(key), "copies": 1}
    flat = taking(int).restore({"payment": 5}, shown)
    assert (flat.values["key"], flat.json, flat.matches(shown)) == (key, shown, True)

    shown = {"payment": one(5)}
    nested = taking(Payment).restore(None, shown)
    assert nested.matches(shown)
    assert nested.json["payment"]["ref"] == str(nested.values["payment"].ref)
    assert not nested.matches({"payment": one(6)})


def test_a_template_reads_the_generated_default_that_was_stored():
    pay = taking(Payment, once="{payment.ref}", resource="key:{key}")
    first = pay.validate({"payment": one(5)})
    values = pay.restore(first.given, first.json).values
    assert pay.invoker.once_key(values, None) == first.json["payment"]["ref"]
    assert pay.invoker.resources(values, None) == {f"key:{first.json['key']}"}


def test_what_the_reviewer_saw_is_what_runs():
    @tool(approval=True)
    def pay(payment: Payment):
        return str(payment.ref)

    agent = Agent(ScriptedModel(call("pay", payment=one(5)), "Done."), [pay])
    run = agent.run("Go.")
    (pending,) = run.pending
    agent.approve(run, pending.id)
    assert agent.resume(run).calls[0].value == str(pending.arguments["payment"].ref)
