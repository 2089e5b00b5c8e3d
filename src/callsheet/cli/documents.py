"""Runs and calls as the command line shows them: scrubbed, but for what awaits approval."""

import json
from dataclasses import asdict
from datetime import datetime
from typing import Any

from callsheet.calls import Call
from callsheet.journal.run import Run
from callsheet.messages import Results
from callsheet.policy.scrub import Scrubber
from callsheet.text import JsonObject
from callsheet.tools.results import simplify

_SCRUBBER = Scrubber()


def run_document(run: Run) -> JsonObject:
    pending = {
        call.id: _call_document(call) | {"arguments": _plain_arguments(call)}
        for call in run.pending
    }
    return {
        "id": run.id,
        "status": run.status,
        "reason": run.reason,
        "output": answer(run) if run.status == "done" else None,
        "text": run.text,
        "calls": [pending.get(call.id) or _call_document(call) for call in run.calls],
        "pending": list(pending.values()),
        "usage": asdict(run.usage),
    }


def answer(run: Run) -> Any:
    """The model's own words, or the scrubbed value of the tool that ended the run."""
    return scrubbed(run.output) if isinstance(run.messages[-1], Results) else run.output


def scrubbed(value: object) -> Any:
    """Any value as JSON data without its secrets."""
    return _SCRUBBER.data(_plain(value))


def scrubbed_arguments(call: Call) -> Any:
    return _SCRUBBER.data(_plain_arguments(call))


def json_text(value: object) -> str:
    """Any value as one line of scrubbed JSON, for people to read."""
    return json.dumps(scrubbed(value), ensure_ascii=False)


def exact_text(data: JsonObject) -> str:
    """One line of JSON that leaves nothing out, and escapes whatever the eye would miss."""
    text = json.dumps(data, ensure_ascii=False)
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in text)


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
    }


def _plain_arguments(call: Call) -> JsonObject:
    return {name: _plain(value) for name, value in call.arguments.items()}


def _plain(value: object) -> Any:
    try:
        plain, _images = simplify(value)
    except ValueError as error:  # a validated argument can be an object of any class
        return f"[{error}]"
    return plain
