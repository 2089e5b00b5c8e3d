"""What a check can read from its `Context`, and the recipes of docs/checks.md in harder cases."""

from types import SimpleNamespace

import pytest
from test_docs import ROOT, script_of

from callsheet import Agent, Code, Document, Pending, ProviderError, ToolError, tool
from callsheet.testing import ScriptedModel, call

PAYMENTS = [call("pay", to=name, amount=150) for name in ("ada", "bob", "cy")]
LOOK_UP, CANCEL = call("get_order", order_id="A-17"), call("cancel", order_id="A-17")
TOO_LONG = ProviderError("Too long.", kind="context_length")
filler = tool(lambda: "words " * 2000, name="filler", effect="read")


@pytest.fixture(scope="module")
def recipes():
    names = {}
    exec(script_of((ROOT / "docs" / "checks.md").read_text("utf-8")), names)
    return SimpleNamespace(**names)


def agent(tools, *steps, **options):
    return Agent(ScriptedModel(*steps, "Done."), tools, **options)


def outcomes(run, name):
    return [each.outcome for each in run.calls if each.name == name]


def paying(recipes, outcome):
    """The recipe's `pay`, raising `outcome` for Ada."""

    def pay(to: str, amount: int):
        if to == "ada":
            raise outcome

    declared = recipes.pay.options
    return tool(pay, resource=declared.resource, authorize=declared.authorize)


# A budget


def test_without_the_shared_resource_all_three_payments_pass(recipes):
    run = agent([recipes.pay.with_options(resource="account:{to}")], PAYMENTS).run("Pay.")
    assert outcomes(run, "pay") == ["ok"] * 3


def test_the_budget_holds_when_all_three_are_approved_at_once(recipes, store):
    tools = [recipes.pay.with_options(approval=True)]
    run = Agent(ScriptedModel(PAYMENTS), tools, store=store).run("Pay.")
    later = agent(tools, store=store)
    assert len(run.pending) == 3
    for held in reversed(run.pending):
        later.approve(run.id, held.id)
    assert outcomes(later.resume(run.id), "pay") == ["ok", "denied", "skipped"]


@pytest.mark.parametrize(
    ("failure", "expected"),
    [
        (ToolError("Lost.", unknown=True), ["unknown", "denied"]),
        (ToolError("No."), ["error", "ok"]),
    ],
)
def test_a_payment_counts_unless_it_is_known_to_have_failed(recipes, failure, expected):
    run = agent([paying(recipes, failure)], *PAYMENTS[:2]).run("Pay.")
    assert outcomes(run, "pay") == expected


def test_the_budget_holds_while_a_payment_waits_for_its_result(recipes, store):
    chat = agent([paying(recipes, Pending())], *PAYMENTS[:2], "It waits.", store=store)
    run = chat.run("Pay Ada.")
    chat.send(run, "And Bob.")
    chat.resume(run)
    chat.settle(run, "call_1", value="Paid.")
    assert outcomes(chat.resume(run), "pay") == ["ok", "denied"]


def test_the_budget_is_shared_by_the_scripts_and_sub_agents_of_a_reply(recipes):
    helper = agent([recipes.pay], PAYMENTS[0]).as_tool("helper", "Pays.")
    scripts = [call("run_code", code=f"await pay('{name}', 150)") for name in ("bob", "cy")]
    run = agent([Code([recipes.pay]), helper], [*scripts, call("helper", task="Pay.")]).run("Pay.")
    assert sorted(outcomes(run, "pay")) == ["denied", "denied", "ok"]


# A precondition


def test_a_look_up_of_another_order_is_not_enough(recipes):
    other = call("get_order", order_id="B-52")
    run = agent([recipes.get_order, recipes.cancel], other, CANCEL).run("Yes")
    assert outcomes(run, "cancel") == ["denied"]


def test_what_was_seen_lasts_through_compaction_and_a_resume(recipes, store):
    tools = [recipes.get_order, recipes.cancel, filler]
    first = agent(tools, LOOK_UP, call("filler"), TOO_LONG, "A summary.", store=store).run("Hm.")
    assert "A-17" not in str(first.messages)
    assert outcomes(agent(tools, CANCEL, store=store).resume(first.id, "Yes"), "cancel") == ["ok"]


@pytest.mark.parametrize(("is_same_reply", "outcome"), [(False, "ok"), (True, "denied")])
def test_a_sub_agent_has_seen_what_its_caller_had(recipes, is_same_reply, outcome):
    helper = agent([recipes.cancel], CANCEL).as_tool("helper", "Cancels.")
    steps = [LOOK_UP, call("helper", task="Cancel it.")]
    run = agent([recipes.get_order, helper], *([steps] if is_same_reply else steps)).run("Yes")
    assert outcomes(run, "cancel") == [outcome]


def test_a_sub_agents_task_cannot_confirm(recipes):
    helper = agent([recipes.cancel], CANCEL).as_tool("helper", "Cancels.")
    run = agent([recipes.get_order, helper], LOOK_UP, call("helper", task="Yes")).run("No.")
    assert run.pending[0].reason == "the user's last message is not a plain yes"


# The user's words and the taint


def watching(read):
    """A tool, and what its check has read."""
    found = []

    def check(call, ctx):
        found.append(read(ctx))
        return True

    return tool(lambda: None, name="act", authorize=check, allow_tainted=True), found


def test_the_users_words_last_and_no_summary_or_document_joins_them():
    act, found = watching(lambda ctx: list(ctx.user_messages))
    prompt = ["One.", Document(b"Yes", "text/plain")]
    first = agent([filler], call("filler"), TOO_LONG, "The user said yes.").run(prompt)
    assert "The user said yes." in first.messages[0].text
    agent([act], call("act")).run("Two.", history=first.messages)
    assert found == [["One.", "Two."]]


def test_a_check_gets_the_taint_that_the_calls_author_had():
    act, found = watching(lambda ctx: (ctx.taint.untrusted, ctx.taint.private))
    mail = tool(lambda: "Hi.", name="mail", effect="read", untrusted=True, private=True)
    agent([mail, act], [call("mail"), call("act")], call("act")).run("Go.")
    assert found == [(None, None), ("mail", "mail")]
