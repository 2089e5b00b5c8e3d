from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field, model_validator
from typing_extensions import TypedDict

from callsheet import Agent, Context, ToolError, tool
from callsheet.testing import ScriptedModel, call


class Model(BaseModel, frozen=True):
    ids: Iterable[int]


@dataclass(frozen=True, slots=True)
class Data:
    ids: Iterable[int]


class Row(TypedDict):
    ids: Iterable[int]


def taking(annotation):
    def keep(rows):
        return rows

    keep.__annotations__ = {"rows": annotation}
    return tool(keep)


def itself(value):
    return value


# The type, how to put an array in it, and how to get the iterator out.
PLACES = [
    (Iterable[int], itself, itself),
    (Iterator[int], itself, itself),
    (Generator[int, None, None], itself, itself),
    (Annotated[Iterator[int] | None, Field(description="Ids")], itself, itself),
    (Annotated[Iterable[int], AfterValidator(lambda ids: (n for n in ids))], itself, itself),
    (Iterable[Iterable[int]], lambda ids: [ids], next),
    (list[Iterator[int]], lambda ids: [ids], lambda rows: rows[0]),
    (tuple[str, Iterable[int]], lambda ids: ["a", ids], lambda rows: rows[1]),
    (dict[str, Iterable[int]], lambda ids: {"a": ids}, lambda rows: rows["a"]),
    (Model, lambda ids: {"ids": ids}, lambda rows: rows.ids),
    (Data, lambda ids: {"ids": ids}, lambda rows: rows.ids),
    (Row, lambda ids: {"ids": ids}, lambda rows: rows["ids"]),
    (Iterable[Model], lambda ids: [{"ids": ids}], lambda rows: next(rows).ids),
]


@pytest.mark.parametrize(("annotation", "wrap", "unwrap"), PLACES)
def test_every_attempt_gets_every_item(annotation, wrap, unwrap):
    keep = taking(annotation)
    arguments = keep.validate({"rows": wrap([1, "2"])})
    assert arguments.json == arguments.identity == {"rows": wrap([1, 2])}
    for attempt in (arguments, arguments, keep.restore(arguments.given, arguments.json)):
        ids = unwrap(keep.invoker.invoke(attempt, Context()))
        assert (next(ids), list(ids)) == (1, [2])


@pytest.mark.parametrize(("annotation", "wrap", "unwrap"), PLACES)
@pytest.mark.parametrize(
    ("ids", "problem"),
    [([1, "two"], r"rows.*\[1\]: .*integer"), ("one", "an array"), ({"1": 2}, "an array")],
)
def test_bad_items_are_refused_before_the_call(annotation, wrap, unwrap, ids, problem):
    with pytest.raises(ToolError, match=problem):
        taking(annotation).validate({"rows": wrap(ids)})


def test_a_length_limit_is_checked_before_the_call():
    with pytest.raises(ToolError, match="at most 2"):
        taking(Annotated[Iterable[int], Field(max_length=2)]).validate({"rows": [1, 2, 3]})


def test_an_array_sent_as_a_string_is_decoded_and_not_split():
    assert taking(Iterable[str]).validate({"rows": '["ab"]'}).json == {"rows": ["ab"]}


def test_a_validator_that_consumes_the_items_stops_the_call():
    class Checked(BaseModel):
        ids: Iterable[int]

        @model_validator(mode="after")
        def are_positive(self):
            assert all(n > 0 for n in self.ids)
            return self

    with pytest.raises(ToolError, match=r"consumes rows\.ids") as caught:
        taking(Checked).validate({"rows": {"ids": [1]}})
    assert caught.value.fixable is False


def test_checks_templates_and_the_tool_all_see_the_items():
    seen = []

    @tool(
        resource="row:{ids}", once="{ids}", authorize=lambda c: list(c.arguments["ids"]) == [1, 2]
    )
    def keep_only(ids: Iterable[int]):
        seen.append(list(ids))

    Agent(ScriptedModel(call("keep_only", ids=[1, 2]), "Done."), [keep_only]).run("Go.")
    assert seen == [[1, 2]]
    values = keep_only.validate({"ids": [1, 2]}).values
    assert keep_only.invoker.resources(values, None) == {"row:1", "row:2"}
