"""A reply with nothing in it is never the answer of a run."""

from callsheet import Agent
from callsheet.messages import Reply
from callsheet.testing import ScriptedModel


def test_the_model_is_asked_again_after_an_empty_reply():
    model = ScriptedModel(Reply(" \n"), "Here it is.")
    assert Agent(model).run("Well?").output == "Here it is."
    assert "no answer" in model.requests[1].messages[-1].text


def test_a_model_that_stays_silent_stops_the_run():
    run = Agent(ScriptedModel(*[Reply("")] * 3)).run("Well?")
    assert (run.status, run.reason) == ("stopped", "the model kept giving an empty reply")
