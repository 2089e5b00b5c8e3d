"""Runs and calls as `--json` prints them."""

import json
from dataclasses import asdict

from callsheet.calls import Call
from callsheet.runtime.run import Run
from callsheet.text import JsonObject
from callsheet.tools.results import simplify


def run_document(run: Run) -> JsonObject:
    return {
        "id": run.id,
        "status": run.status,
        "reason": run.reason,
        "output": _plain(run.output) if run.status == "done" else None,
        "text": run.text,
        "calls": [_call_document(call) for call in run.calls],
        "pending": [_call_document(call) for call in run.pending],
        "usage": asdict(run.usage),
    }


def json_text(value: object) -> str:
    """Any value as one line of JSON, for people to read."""
    return json.dumps(_plain(value), ensure_ascii=False)


def _call_document(call: Call) -> JsonObject:
    return {
        "id": call.id,
        "name": call.name,
        "arguments": {name: _plain(value) for name, value in call.arguments.items()},
        "outcome": call.outcome,
        "value": _plain(call.value),
        "reason": call.reason,
        "duration": call.duration,
    }


def _plain(value: object) -> object:
    try:
        plain, _images = simplify(value)
    except ValueError as error:  # a validated argument can be an object of any class
        return f"[{error}]"
    return plain
