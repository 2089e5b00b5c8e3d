"""Turns a stored run into an eval case."""

from dataclasses import replace

from callsheet.errors import UsageError
from callsheet.journal.records import Began, Prompted, Proposed
from callsheet.journal.storage import Storage, journal_of
from callsheet.messages import Prompt, ToolCall
from callsheet.policy.scrub import Scrubber
from callsheet.runtime.builtins import FINAL_ANSWER, read_result, search_tools
from callsheet.text import JsonObject

# Cases test the author's tools, so calls to the runtime's built-in ones are left out.
_BUILT_IN = (search_tools.name, read_result.name, FINAL_ANSWER)


async def first_exchange(storage: Storage, run_id: str) -> tuple[Prompt, list[list[ToolCall]]]:
    """Return a run's first prompt, and the calls in each reply to it as the model sent them."""
    journal = await journal_of(storage, run_id)
    calls = journal.state.calls
    prompts, replies = [], []
    for record in journal.records:
        if isinstance(record, Began) and record.history:
            raise UsageError(f"Run {run_id} began with a history, and a case has one prompt.")
        if isinstance(record, Prompted) and record.by_user:
            prompts.append(record.prompt)
        elif isinstance(record, Proposed) and len(prompts) == 1:
            made = [calls[call.id] for call in record.reply.calls]
            own = [call for call in made if call.tool_name not in _BUILT_IN]
            replies.append([replace(call.proposal, name=call.tool_name) for call in own])
    if not replies:
        raise UsageError(f"The model has not replied to the first prompt of run {run_id}.")
    return prompts[0], replies


async def as_case(storage: Storage, run_id: str, *, all_calls: bool) -> JsonObject:
    """Build a scrubbed case that expects the run's first batch of calls, or all of its calls."""
    prompt, replies = await first_exchange(storage, run_id)
    if prompt.images or prompt.documents:
        raise UsageError(
            f"The prompt of run {run_id} has an image or a document, which a case cannot hold."
        )
    batches = [reply for reply in replies if reply]
    scrub = Scrubber().data
    expect = [
        {"name": call.name, "arguments": scrub(call.arguments)}
        for batch in (batches if all_calls else batches[:1])
        for call in batch
    ]
    return {"id": run_id, "prompt": scrub(prompt.text), "expect": expect}
