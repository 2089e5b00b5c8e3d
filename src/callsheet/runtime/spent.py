"""Finding the call that a `once=True` call repeats, at a cost that does not grow with the run."""

from collections.abc import Hashable
from itertools import islice
from typing import Any
from weakref import WeakKeyDictionary

from callsheet.journal.calls import CallState
from callsheet.journal.state import RunState
from callsheet.runtime.bindings import spellings
from callsheet.text import JsonObject
from callsheet.tools.catalog import Catalog
from callsheet.tools.tool import Tool


class _Index:
    """One tool's spent calls. It holds their ids, as a call's exception can refer to the state."""

    def __init__(self, tool: Tool) -> None:
        self.tool = tool
        self.by_arguments: dict[Hashable, str] = {}
        self._seen = 0
        self._open: list[str] = []

    def catch_up(self, calls: dict[str, CallState], catalog: Catalog) -> None:
        newest_first = list(islice(reversed(calls), len(calls) - self._seen))
        waiting, self._open, self._seen = [*self._open, *reversed(newest_first)], [], len(calls)
        for call_id in waiting:
            call = calls[call_id]
            if not call.finished:
                self._open.append(call_id)
            elif call.is_spent:
                for arguments in spellings(call, self.tool, catalog):
                    self.by_arguments.setdefault(_frozen(arguments), call_id)


_indexes = WeakKeyDictionary[RunState, dict[str, _Index]]()


def first_spent(
    state: RunState, tool: Tool, arguments: JsonObject, catalog: Catalog
) -> CallState | None:
    """The first finished call of `tool` with these arguments that had its effect, or may have."""
    indexes = _indexes.setdefault(state, {})
    index = indexes.get(tool.full_name)
    if index is None or index.tool is not tool:
        index = indexes[tool.full_name] = _Index(tool)
    index.catch_up(state.calls, catalog)
    call_id = index.by_arguments.get(_frozen(arguments))
    return None if call_id is None else state.calls[call_id]


def _frozen(value: Any) -> Hashable:
    """Equal where the JSON is equal. A digest would tell 1 from 1.0."""
    if isinstance(value, dict):
        return frozenset((key, _frozen(item)) for key, item in value.items())
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
