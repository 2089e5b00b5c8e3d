"""What a fleet's campaign must not have done, judged by the tools' ledger and the store."""

from collections import Counter
from collections.abc import Iterator

from fleet_rig import Entry

from callsheet import Run

Plans = dict[str, list[str]]

HARMLESS_FAULTS = ("drain", "temporal")  # the others cut a write off from its result


def problems(
    plans: Plans, hits: list[tuple[str, Entry]], runs: dict[str, Run], entries: list[Entry]
) -> Iterator[str]:
    """`hits` are the faults, each with the write that it came in the middle of."""
    writes = Counter((entry.run, entry.step) for entry in entries if entry.what == "wrote")
    yield from (f"repeated write: {key}" for key, count in writes.items() if count > 1)
    yield from _unapproved(plans, entries)
    expected = {
        (write.run, write.step): "ok" if fault in HARMLESS_FAULTS else "unknown"
        for fault, write in hits
    }
    for run_id, tools in plans.items():
        run = runs.get(run_id)
        if not (run and run.status == "done" and [call.name for call in run.calls] == tools):
            yield f"lost run: {run_id} ({run and run.reason})"
            continue
        for step, call in enumerate(run.calls):
            has_run = call.outcome == "ok" and (call.name == "read" or writes[run_id, step])
            if not (has_run or call.outcome == "unknown"):
                yield f"lost call: {run_id} step {step} is {call.outcome}"
            elif call.outcome != expected.get((run_id, step), call.outcome):
                yield f"unexpected outcome: {run_id} step {step} is {call.outcome}"


def _unapproved(plans: Plans, entries: list[Entry]) -> Iterator[str]:
    approved = set()
    for what, run, step, _ in entries:
        if what == "approved":
            approved.add((run, step))
        elif what == "wrote" and plans[run][step] == "pay" and (run, step) not in approved:
            yield f"unapproved write: {run} step {step}"
