"""Compares tools with the lock, and decides whether each change would break stored calls."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from callsheet.errors import UsageError
from callsheet.text import digest
from callsheet.workbench.lock.file import Entry
from callsheet.workbench.lock.narrowing import narrowings

_EFFECTS = ("read", "idempotent", "write")  # from the least protected to the most
_GUARDS = ("untrusted", "private", "approval", "authorize", "once")
_RESTORE = "Restore it or, if you mean it, run `callsheet lock --allow-breaking`."


@dataclass(frozen=True, slots=True)
class Change:
    """One change. It is "migrated" if it would break calls but the tool has a migration for it."""

    tool: str
    kind: Literal["safe", "migrated", "breaking"]
    what: str
    fix: str | None = None


def changes(locked: dict[str, Entry], current: dict[str, Entry]) -> list[Change]:
    """List the changes from `locked` to `current`, sorted by tool."""
    renamed = {former: name for name, entry in current.items() for former in entry.former_names}
    found: list[Change] = []
    for name, old in locked.items():
        if name in current:
            found += _changes_in(name, old, current[name])
        elif name in renamed:
            found.append(Change(renamed[name], "migrated", f"was renamed from {name}"))
            found += _changes_in(renamed[name], old, current[renamed[name]])
        else:
            fix = f'If it was renamed, give the new tool former_names=["{name}"].'
            found.append(Change(name, "breaking", "was removed", fix))
    known = {renamed.get(name, name) for name in locked}
    found += (Change(name, "safe", "is new") for name in current if name not in known)
    return sorted(found, key=lambda change: change.tool)


def _changes_in(name: str, old: Entry, new: Entry) -> Iterator[Change]:
    breaks = {"parameters": _narrowed(old, new), **_loosened(old, new)}
    migrate = f"Give it version={max(old.version + 1, new.version)} and a migrate= function."
    for field, what in ((field, what) for field, found in breaks.items() for what in found):
        if new.version > old.version and new.migrate:
            yield Change(name, "migrated", what)
        else:
            yield Change(name, "breaking", what, migrate if field == "parameters" else _RESTORE)
    migration_breaks = dict(_migration_breaks(name, old, new))
    yield from migration_breaks.values()
    for field in Entry.model_fields:
        is_changed = digest(getattr(old, field)) != digest(getattr(new, field))
        if is_changed and not (breaks.get(field) or field in migration_breaks):
            yield Change(name, "safe", _describe_change(field, old, new))


def _narrowed(old: Entry, new: Entry) -> list[str]:
    """Describe each place where the new schema rejects arguments that the old one accepted."""
    try:
        found = narrowings(old.parameters, new.parameters)
    except (UsageError, RecursionError) as error:
        cause = error if isinstance(error, UsageError) else "its references nest too deeply."
        return [f"the schema changed and cannot be compared, because {cause}"]
    by_place: dict[str, list[str]] = {}
    for path, what in found:
        by_place.setdefault(path.removeprefix(".") or "the schema", []).append(what)
    return [f"{place} {'; '.join(whats)}" for place, whats in by_place.items()]


def _loosened(old: Entry, new: Entry) -> dict[str, list[str]]:
    """Describe, by field, the options that now give a call less protection than before."""
    is_looser = {guard: getattr(old, guard) and not getattr(new, guard) for guard in _GUARDS}
    # With a different key, a repeat of an earlier call would no longer be recognized.
    is_looser["once"] = old.once and new.once != old.once
    is_looser["effect"] = _EFFECTS.index(new.effect) < _EFFECTS.index(old.effect)
    is_looser["allow_tainted"] = new.allow_tainted and not old.allow_tainted
    # With no `origin`, taint holds every call. With one, only those with an unknown listed value.
    is_looser["origin"] = new.origin is not None and (
        old.origin is None
        or any(kind and new.origin.get(path) != kind for path, kind in old.origin.items())
        or any(kind is None and path not in old.origin for path, kind in new.origin.items())
    )
    is_looser["vouches"] = not new.vouches.items() <= old.vouches.items()
    is_looser["reveal"] = old.reveal is not True and (
        new.reveal is True or not set(new.reveal or ()) <= set(old.reveal or ())
    )
    # A tool that names no resource conflicts with every other.
    keeps_all = old.resource and set(old.resource) <= set(new.resource)
    is_looser["resource"] = new.resource and not keeps_all
    fields = (field for field, looser in is_looser.items() if looser)
    return {field: [f"{_describe_change(field, old, new)}, which is looser"] for field in fields}


def _migration_breaks(name: str, old: Entry, new: Entry) -> Iterator[tuple[str, Change]]:
    """Yield changes to versions and former names that stop stored calls from being resumed."""

    def breaking(field: str, fix: str) -> tuple[str, Change]:
        return field, Change(name, "breaking", _describe_change(field, old, new), fix)

    if new.version < old.version:
        yield breaking("version", f"Keep it at {old.version} or above.")
    elif new.version > old.version and not new.migrate:
        yield breaking("version", "Give it a migrate= function.")
    elif old.migrate and not new.migrate and new.version > 1:
        yield breaking("migrate", "Keep it while calls to older versions may be stored.")
    if set(old.former_names) - {name, *new.former_names}:
        yield breaking("former_names", "Keep them while calls under them may be stored.")


def _describe_change(field: str, old: Entry, new: Entry) -> str:
    if field == "description":
        return "the description changed"
    if field == "parameters":
        had = old.parameters.get("properties", {})
        added = ", ".join(name for name in new.parameters.get("properties", {}) if name not in had)
        return f"now also takes {added}" if added else "the schema changed, and takes all it did"
    return f"{field} went from {getattr(old, field)!r} to {getattr(new, field)!r}"
