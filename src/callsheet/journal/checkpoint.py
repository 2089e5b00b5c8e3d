"""A run's state without its history, so that taking the run up costs only what is live.

A checkpoint is a cache. It is made from the journal alone, and one that is missing, or was made
by code with another `LAYOUT`, is simply made again. What it leaves out is the *archive*: the
messages that a compaction has replaced, and the calls that nothing can happen to any more.
"""

import json
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from callsheet import messages
from callsheet.errors import StoreError
from callsheet.journal import records
from callsheet.journal.calls import CallState, Phase
from callsheet.journal.encoding import Files, stored_bytes, stored_file
from callsheet.journal.lazy import Ids, LazyList
from callsheet.journal.state import SHARED, Expense, RunState
from callsheet.text import digest

_REVISION = 1  # raise it when the fold gives a field another meaning
_RECENT_DIRECT = 64  # entries of the transcript, so that a framework's replay finds its calls

_KINDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (*vars(records).values(), *vars(messages).values(), CallState, Expense)
    if isinstance(kind, type) and is_dataclass(kind)
}
_FIELDS = {name: [field.name for field in fields(kind)] for name, kind in _KINDS.items()}

LAYOUT = digest(_REVISION, list(vars(RunState())), _FIELDS)


def pack(state: RunState, files: Files) -> str:
    """The checkpoint of a state that was folded from stored records."""
    cut = len(state.transcript) - max(len(state.messages), _RECENT_DIRECT * (not state.messages))
    cut = max(cut, state.transcript.offset)
    calls = {call.id: call for call in _live_calls(state, cut)}
    scopes = {call_id: state.scopes[call_id] for call_id in calls if call_id in state.scopes}
    root = vars(state) | {
        "calls": calls,
        "scopes": {call_id: _unshared(scope) for call_id, scope in scopes.items()},
        "transcript": _tail(state.transcript, cut),
        "prompt_ids": {at: name for at, name in state.prompt_ids.items() if at >= cut},
        "replies": _tail(state.replies, len(state.replies) - 1),
        "archived_usage": state.usage,
    }
    for name in ("started", "billed", "expenses"):
        items = getattr(state, name)
        root[name] = _tail(items, len(items))
    return json.dumps(_Packer(files).pack(root), separators=(",", ":"))


def unpack(text: str, files: Files | None, read_archive: Callable[[], RunState]) -> RunState:
    """The state again. `read_archive` folds the records that the checkpoint stands for."""
    archive = cache(read_archive)
    try:
        packed = json.loads(text, object_hook=_Unpacker(files).unpack)
    except (TypeError, ValueError, LookupError) as error:
        raise StoreError(f"The checkpoint is damaged ({error}).") from error
    calls, scopes, state = packed.pop("calls"), packed.pop("scopes"), RunState()
    state.prompt_ids.update(packed.pop("prompt_ids"))
    vars(state).update(packed)

    def older(name: str) -> Callable[[], Any]:
        return lambda: getattr(archive(), name)

    for name, value in packed.items():
        if isinstance(value, LazyList):
            setattr(state, name, LazyList(value.recent, value.offset, older(name)))
    # A call that is still live has moved on from what the archive has of it.
    started = cache(lambda: [state.calls[call.id] for call in archive().started])
    state.started = LazyList((), state.started.offset, started)
    state.prompt_ids.older = older("prompt_ids")
    state.prompt_ids.older_keys = range(state.transcript.offset)
    state.calls.update(calls)
    state.calls.older, state.scopes.older = older("calls"), older("scopes")
    state.calls.older_keys = state.scopes.older_keys = _ArchivedIds(
        Ids(state.call_ids.text()), calls
    )
    for call_id, own in scopes.items():
        vars(state.scope(call_id)).update(own)
    return state


def _live_calls(state: RunState, cut: int) -> Iterator[CallState]:
    """The calls that the model can still see, or that a later record may be about."""
    recent = [call for call in state.calls.values() if call.parent is None and call.turn >= cut]
    open_calls = (*state.batch, *state.detached, *state.direct.values())
    noted = (*state.doubted.values(), *state.unreported.values(), *state.last_writes)
    for call in (*noted, *open_calls, *recent):
        yield call
        yield from state.inside(call.id)


def _unshared(scope: RunState) -> dict[str, Any]:
    return {name: value for name, value in vars(scope).items() if name not in SHARED}


def _tail(items: LazyList[Any], start: int) -> LazyList[Any]:
    return LazyList(items[max(start, 0) :], max(start, 0))


class _ArchivedIds:
    """The ids of a run's calls, except those that are live."""

    def __init__(self, ids: Ids, live: dict[str, CallState]) -> None:
        self._ids, self._live = ids, live

    def __contains__(self, key: object) -> bool:
        return key not in self._live and key in self._ids


class _Packer:
    """Makes JSON in which each object has one key, its kind.

    An instance that occurs again is given by its number, since the state relies on identity.
    """

    def __init__(self, files: Files) -> None:
        self._files = files
        self._numbers: dict[int, int] = {}

    def pack(self, value: Any) -> Any:
        match value:
            case Phase():
                return {"Phase": value.value}
            case str() | int() | float() | None:
                return value
            case list():
                return [self.pack(item) for item in value]
            case tuple():
                return {"tuple": self.pack(list(value))}
            case dict():
                return {"dict": [list(value), self.pack(list(value.values()))]}
            case bytes():
                return {"bytes": stored_file(value, self._files)}
            case Ids():
                return {"Ids": value.text()}
            case LazyList():
                return {"LazyList": [self.pack(value.recent), value.offset]}
        if id(value) in self._numbers:
            return {"again": self._numbers[id(value)]}
        kind = type(value).__name__
        packed = {kind: [self.pack(getattr(value, name)) for name in _FIELDS[kind]]}
        self._numbers[id(value)] = len(self._numbers)
        return packed


class _Unpacker:
    def __init__(self, files: Files | None) -> None:
        self._instances: list[Any] = []
        self._makers: dict[str, Callable[[Any], Any]] = {
            "tuple": tuple,
            "dict": lambda parts: dict(zip(*parts, strict=True)),
            "bytes": lambda stored: stored_bytes(stored, files),
            "Phase": Phase,
            "Ids": Ids,
            "LazyList": lambda parts: LazyList(*parts),
            "again": self._instances.__getitem__,
        }

    def unpack(self, plain: dict[str, Any]) -> Any:
        [(kind, content)] = plain.items()
        if make := self._makers.get(kind):
            return make(content)
        self._instances.append(_KINDS[kind](**dict(zip(_FIELDS[kind], content, strict=True))))
        return self._instances[-1]
