import asyncio
import json
from dataclasses import dataclass
from functools import partial, wraps
from typing import Annotated, NotRequired, TypedDict

import pytest
from play import play, told
from pydantic import BaseModel, Field
from pydantic.json_schema import SkipJsonSchema
from typing_extensions import Doc, TypeAliasType

from callsheet import Agent, Code, Context, UsageError, tool
from callsheet.testing import ScriptedModel, call


def answer(kind, *steps):
    with ScriptedModel(*steps) as model:
        return Agent(model, output=kind).run("Go.").output


def documented(docstring):
    def prune(tree: str, depth=1, ctx: Context = None, key: str = ""): ...

    prune.__doc__ = docstring
    made = tool(partial(prune, key="k"))
    properties = made.parameters["properties"]
    return made.description, {name: p.get("description") for name, p in properties.items()}


@pytest.mark.parametrize(
    "entries",
    [
        "Args:\n    tree: Which one.\n    ctx: Hidden.\n    key (str): Hidden.",
        "Parameters:\n- `tree`: Which one.",
        "Parameters\n----------\ntree : str\n    Which one.\nkey\n    Hidden.",
        ":param str tree: Which\n    one.\n:param key: Hidden.\n:type key: str",
    ],
)
@pytest.mark.parametrize(
    "tail",
    [
        "Never in spring.",
        "Warning: never in spring.",
        "Care:\n    Never in spring.\n    Nor in frost.",
        "Notes\n-----\nNever in spring.",
        ">>> prune('oak')\n3",
        ".. warning:: Never in spring.",
        ":raises ValueError: In spring.",
    ],
)
def test_only_the_entries_of_parameters_leave_a_docstring(entries, tail):
    description, parameters = documented(f"Prune.\n\n{entries}\n\n{tail}")
    assert description == f"Prune.\n\n{tail}"
    assert parameters == {"tree": "Which one.", "depth": None}


def test_an_entry_for_no_parameter_stays_and_a_type_that_adds_something_is_kept():
    entries = "    tree ({'oak', 'elm'}): Which.\n    saw: A sharp one.\n    depth (int): How far."
    assert documented(f"Prune.\n\nArgs:\n{entries}") == (
        "Prune.\n\nArgs: saw: A sharp one.",
        {"tree": "({'oak', 'elm'}) Which.", "depth": "(int) How far."},
    )


class Bed(BaseModel):
    width: Annotated[int, "In feet"] = Field(alias="w")


@dataclass
class Pot:
    litres: Annotated[int, "When full"] | None


class Plot(TypedDict):
    name: Annotated[str, "On the map"]
    parts: NotRequired[list["Plot"]]


def test_text_in_annotated_describes_a_value_at_any_depth():
    def sow(
        seed: Annotated[str, "Latin name"],
        rows: list[Annotated[int, Doc("From the gate")]],
        bed: Bed,
        pot: Pot,
        plot: Plot,
        day: Annotated[str, "Unused", Field(description="As DD/MM")] = "",
    ):
        """Sow.

        Args:
            seed: As on the packet.
        """

    schema = tool(sow).parameters
    assert schema["properties"]["seed"]["description"] == "Latin name\nAs on the packet."
    assert schema["properties"]["day"]["description"] == "As DD/MM"
    for text in ("From the gate", "In feet", "When full", "On the map"):
        assert json.dumps(schema).count(text) == 1


def test_the_standard_typed_dict_works_as_a_parameter_and_as_output():
    def survey(plot: Plot, others: list[Plot] | None = None):
        return plot

    plot = {"name": "a", "parts": [{"name": "b"}]}
    run = play([survey], call("survey", plot=plot), call("survey", plot={"parts": []}))
    assert run.calls[0].value == plot
    assert "plot.name: required" in told(run)[1]
    assert answer(Plot, call("final_answer", answer=plot)) == plot


def test_a_typed_dict_inside_a_class_works_or_names_the_remedy():
    @dataclass
    class Farm:
        plot: Plot

    def buy(farm: Farm): ...

    for define in (lambda: tool(buy), lambda: Agent(ScriptedModel(), output=Farm).close()):
        try:
            define()
        except UsageError as error:
            assert "from typing_extensions" in str(error)


def test_what_fastapi_would_inject_is_never_the_models_to_set():
    from fastapi import Cookie, Depends, Header, Query, Security

    for marker in (Depends(str), Security(str), Header(), Cookie()):

        def by_default(year: int, user: str = marker): ...
        def by_annotation(year: int, user: Annotated[str, marker] | None = None): ...

        alias = TypeAliasType("alias", Annotated[str, marker])

        def by_alias(year: int, user: alias): ...

        for function in (by_default, by_annotation, by_alias):
            with pytest.raises(UsageError, match=r"'user' is marked .*functools\.partial"):
                tool(function)
            assert list(tool(partial(function, user="ann")).parameters["properties"]) == ["year"]

    def search(limit: int = Query(5)): ...

    assert tool(search).validate({}).values == {"limit": 5}


def test_a_default_of_the_declared_type_is_no_marker():
    @dataclass(frozen=True)
    class Dependency:
        name: str

    usual = Dependency("pip")

    def install(package: Dependency | None = usual): ...

    assert tool(install).validate({}).values == {"package": usual}


def test_a_name_in_any_script_reaches_the_model():
    def погода(город: str):
        """Forecast."""

    def café():
        """Coffee."""

    model = ScriptedModel("Done.")
    with Agent(model, [погода, café, Code([погода])]) as agent:
        agent.run("Go.")
    offered = {t.name: t.description for t in model.requests[0].tools}
    assert (offered["_"], offered["cafe"]) == ("погода: Forecast.", "Coffee.")
    assert "погода: Forecast." in offered["run_code"]
    assert "# город" in offered["run_code"]


@pytest.mark.parametrize("finish", [lambda coroutine: coroutine, asyncio.run])
def test_a_plain_wrapper_of_an_async_function_works(finish):
    async def shout(word: str):
        return word.upper()

    wrapper = wraps(shout)(lambda **arguments: finish(shout(**arguments)))
    assert told(play([wrapper], call("shout", word="a"))) == ["A"]


class Review(BaseModel):
    faults: list[str] = []


@pytest.mark.parametrize("as_text", [True, False])
@pytest.mark.parametrize("is_list", [True, False])
def test_an_answer_inside_a_stray_key_is_corrected(as_text, is_list):
    right = {"faults": ["rust"]}
    wrong = {"review": right}
    if is_list:
        steps = [call("final_answer", answer=[given]) for given in (wrong, right)]
    else:
        steps = [call("final_answer", **given) for given in (wrong, right)]
    if as_text:
        steps[0] = json.dumps([wrong] if is_list else wrong)
    output = answer(list[Review] if is_list else Review, *steps)
    assert output == ([Review(**right)] if is_list else Review(**right))


def test_an_injected_field_of_a_parameters_type_is_refused_too():
    from fastapi import Depends

    @dataclass
    class Caller:
        user: str = Depends(str)

    class Search(BaseModel):
        user: Annotated[str, Depends(str)] = "me"

    class Outer(TypedDict):
        searches: list[Search]

    for kind in (Caller, Search, Outer):

        def find(query: kind): ...

        with pytest.raises(UsageError, match="'query' is marked Depends, or has a field"):
            tool(find)


def test_the_model_cannot_set_what_the_schema_hides():
    class Filter(BaseModel):
        tenant: SkipJsonSchema[str] = "mine"

    def find(where: Filter, admin: SkipJsonSchema[bool] = False):
        return f"{where.tenant} {admin}"

    sent = [{"where": {}, "admin": True}, {"where": {"tenant": "yours"}}, {"where": {}}]
    as_admin, as_other, plain = (told(play([find], call("find", **each)))[0] for each in sent)
    assert 'unknown parameter "admin"' in as_admin and "tenant" in as_other
    assert plain == "mine False"


def test_a_typer_command_gets_its_real_defaults():
    import typer

    def purge(
        folder: str = typer.Argument(..., help="Which one."),
        force: bool = typer.Option(False),
        keep: list[str] = typer.Option(default_factory=list),  # noqa: B008
        days: Annotated[int, typer.Option(help="How old.")] = 7,
    ):
        return f"{folder} {force} {keep} {days}"

    schema = tool(purge).parameters
    assert schema["required"] == ["folder"]
    described = [each.get("description") for each in schema["properties"].values()]
    assert described == ["Which one.", None, None, "How old."]
    assert told(play([purge], call("purge", folder="spam"))) == ["spam False [] 7"]
