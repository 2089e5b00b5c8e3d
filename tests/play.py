"""Shorthand for tests that play a script to an agent."""

import asyncio

from callsheet import Agent
from callsheet.messages import Results
from callsheet.testing import ScriptedModel


def play(tools, *steps, deps=None, **options):
    """Run the steps and then a closing answer."""
    with ScriptedModel(*steps, "Done.") as model:
        return Agent(model, tools, **options).run("Go.", deps=deps)


def outcomes(run):
    return [call.outcome for call in run.calls]


def told(run):
    """The text of each result, as the model received it."""
    batches = (message for message in run.messages if isinstance(message, Results))
    return [result.text for batch in batches for result in batch.results]


async def forever():
    await asyncio.Event().wait()
