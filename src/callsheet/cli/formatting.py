"""Formats runs, calls and values as JSON or as text.

Secrets are scrubbed, except in the arguments of a call that waits for approval: a reviewer must
see exactly what would run.
"""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

from callsheet.calls import Call
from callsheet.journal.run import Run
from callsheet.journal.summary import RunSummary
from callsheet.messages import Results
from callsheet.policy.scrub import Scrubber
from callsheet.text import JsonObject
from callsheet.tools.results import simplify

_SCRUBBER = Scrubber()


def run_document(run: Run) -> JsonObject:
    """Build the object that `--json` prints for a run."""
    held = {
        call.id: _call_document(call) | {"arguments": _plain_arguments(call)}
        for call in run.pending
        if call.waits_for == "approval"
    }
    return {
        "id": run.id,
        "status": run.status,
        "reason": run.reason,
        "crashed": run.crashed,
        "labels": run.labels,
        "output": answer(run) if run.status == "done" else None,
        "text": run.text,
        "calls": [held.get(call.id) or _call_document(call) for call in run.calls],
        "pending": [held.get(call.id) or _call_document(call) for call in run.pending],
        "usage": asdict(run.usage),
    }


def run_line(run: RunSummary, id_width: int) -> str:
    """Format one row of `callsheet runs`."""
    status = "crashed" if run.crashed else run.status
    notes = [
        f"{run.pending} pending" if run.pending else "",
        "unknown outcome" if "unknown" in run.outcomes else "",
        labels_text(run.labels),
    ]
    line = f"{one_line(run.id):<{id_width}}  {status:<7}  {timestamp(run.created)}"
    noted = f"[{'; '.join(filter(None, notes))}]  " if any(notes) else ""
    return f"{line}  {noted}{one_line(run.prompt, 60)}"


def labels_text(labels: dict[str, str]) -> str:
    """Format a run's labels as `--label` takes them."""
    return one_line(" ".join(f"{name}={value}" for name, value in labels.items()))


def answer(run: Run) -> Any:
    """Return the model's answer as it is, or the scrubbed value of the tool that ended the run."""
    return scrubbed(run.output) if isinstance(run.messages[-1], Results) else run.output


def scrubbed(value: object) -> Any:
    """Convert any value to JSON data, with secrets masked."""
    return _SCRUBBER.data(_plain(value))


def scrubbed_arguments(call: Call) -> Any:
    """Convert a call's arguments to JSON data, with secrets masked."""
    return _SCRUBBER.data(_plain_arguments(call))


def scrubbed_json(value: object) -> str:
    """Format any value as one line of JSON, with secrets masked."""
    return json.dumps(scrubbed(value), ensure_ascii=False)


def timestamp(seconds: float) -> str:
    """Local time in ISO 8601, with its offset."""
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def _call_document(call: Call) -> JsonObject:
    return {
        "id": call.id,
        "name": call.name,
        "arguments": scrubbed_arguments(call),
        "outcome": call.outcome,
        "value": scrubbed(call.value),
        "reason": call.reason,
        "duration": call.duration,
        "parent": call.parent,
        "waits_for": call.waits_for,
        "data": scrubbed(call.data),
    }


def _plain_arguments(call: Call) -> JsonObject:
    return {name: _plain(value) for name, value in call.arguments.items()}


def _plain(value: object) -> Any:
    try:
        plain, _images = simplify(value)
    except ValueError as error:  # a validated argument can be an object of any class
        return f"[{error}]"
    return plain


def one_line(text: str, width: int | None = None) -> str:
    """Collapse whitespace and cut to `width`.

    Without its line breaks, text from a model or tool cannot imitate a line of our own output.
    """
    line = " ".join(text.split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"
