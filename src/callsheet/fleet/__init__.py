"""Runs on many machines: Temporal says which worker advances a run, and the store holds it."""

from importlib.util import find_spec

from callsheet.errors import UsageError

if find_spec("temporalio") is None:
    raise UsageError('A fleet needs the temporal extra. In a clone, run: pip install ".[temporal]"')

from callsheet.fleet.client import Fleet

__all__ = ["Fleet"]
