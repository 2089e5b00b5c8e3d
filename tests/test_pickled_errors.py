import pickle

import pytest

from callsheet import Agent, Pending, ProviderError, StoreError, ToolError
from callsheet.runtime.session import MissingDeps
from callsheet.testing import ScriptedModel


def sent(error):
    return pickle.loads(pickle.dumps(error))


def store_error():
    error = StoreError("The disk is full.")
    error.run_id = "r1"
    return error


@pytest.mark.parametrize(
    "error",
    [
        ToolError("Busy.", retry_after=2, unknown=False),
        Pending({"job": 1}, 5),
        MissingDeps("a hook"),
        store_error(),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_keeps_its_type_message_and_attributes(error):
    copy = sent(error)
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


def test_a_run_can_be_resumed_from_a_pickled_provider_error(tmp_path):
    failure = ProviderError("Slow down.", kind="rate_limit", status=429)
    agent = Agent(ScriptedModel(failure), store=tmp_path / "runs.db")
    with agent, pytest.raises(ProviderError) as raised:
        agent.run("Hi")
    copy = sent(sent(raised.value))
    assert (copy.kind, copy.status, copy.run) == ("rate_limit", 429, None)
    assert raised.value.run.id == copy.run_id
    with Agent(ScriptedModel("Hello."), store=tmp_path / "runs.db") as agent:
        assert agent.resume(copy.run_id).output == "Hello."
