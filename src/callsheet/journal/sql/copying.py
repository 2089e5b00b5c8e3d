"""Copying runs from one store to another, each in one transaction."""

from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from callsheet.journal.leases import Entry
from callsheet.journal.sql import tables
from callsheet.journal.sql.engine import Db, Engine
from callsheet.journal.sql.storage import SQLStorage
from callsheet.journal.state import RunState
from callsheet.journal.storage import Claim


@dataclass(frozen=True, slots=True)
class CopyReport:
    """The ids of the source's runs, by what became of them.

    Attributes:
        copied: The target lacked them, or their latest records.
        present: The target had all of their records.
        running: Skipped, as they are running in one of the stores.
        different: Skipped, as the target has another journal under that id.
        contested: A call in the target has one of their `once=` keys, and keeps it.
    """

    copied: list[str] = field(default_factory=list)
    present: list[str] = field(default_factory=list)
    running: list[str] = field(default_factory=list)
    different: list[str] = field(default_factory=list)
    contested: list[str] = field(default_factory=list)


class _RunCopy(NamedTuple):
    run_id: str
    row: tables.RunRow
    entries: list[Entry]
    claims: dict[str, Claim]


async def copy_runs(source: SQLStorage, target: SQLStorage) -> CopyReport:
    report = CopyReport()
    for run_id in await source.off_loop(_all_runs, source.engine):
        if copy := await source.off_loop(_read_run, source.engine, run_id, report):
            await target.off_loop(_write_run, target.engine, copy, report)
    # Last, so that the keys of a run that was deleted meanwhile are among them.
    for key, claim in (await source.off_loop(_claims_of_deleted_runs, source.engine)).items():
        await target.off_loop(_copy_deleted_claim, target.engine, key, claim, report)
    return report


def _all_runs(engine: Engine) -> list[str]:
    with engine.connected() as db:
        return tables.all_runs(db)


def _claims_of_deleted_runs(engine: Engine) -> dict[str, Claim]:
    with engine.connected() as db:
        return tables.claims_of_deleted_runs(db)


def _read_run(engine: Engine, run_id: str, report: CopyReport) -> _RunCopy | None:
    with engine.transaction(run_id, sync=False) as db:
        if engine.held(db, [run_id]):
            report.running.append(run_id)
            return None
        if not (row := tables.run(db, run_id)):
            return None
        records, claims = tables.records(db, run_id), tables.claims_of(db, run_id)
    return _RunCopy(run_id, row, [Entry.of(record) for record in records.decoded()], claims)


def _write_run(engine: Engine, copy: _RunCopy, report: CopyReport) -> None:
    run_id, entries = copy.run_id, copy.entries
    while True:
        with engine.connected(create=True) as db:
            row, records = tables.run(db, run_id), tables.records(db, run_id)
        there = [Entry.of(record) for record in records.decoded()]
        if not _have_same_start(there, entries):
            return report.different.append(run_id)
        if len(there) >= len(entries):
            return report.present.append(run_id)
        failed = _failed_holders(engine, copy.claims, copy)
        with engine.transaction(run_id, sync=True) as db:
            if engine.held(db, [run_id]):
                return report.running.append(run_id)
            if tables.run(db, run_id) != row:  # it has changed since it was compared
                continue
            start = row or tables.add_run(db, run_id, 0, entries[0].record.at)
            counts = {"decisions": copy.row.decisions, "seen": copy.row.seen}
            tables.append(db, run_id, start, entries[len(there) :], None, **counts)
            tables.set_epoch(db, run_id, 0)  # so that no owner reuses a state it has kept
            claimed = [_copy_claim(db, key, claim, failed) for key, claim in copy.claims.items()]
        if not all(claimed):
            report.contested.append(run_id)
        return report.copied.append(run_id)


def _copy_deleted_claim(engine: Engine, key: str, claim: Claim, report: CopyReport) -> None:
    failed = _failed_holders(engine, [key], None)
    with engine.transaction(claim.run_id, sync=True) as db:
        if not _copy_claim(db, key, claim, failed) and claim.run_id not in report.contested:
            report.contested.append(claim.run_id)


def _have_same_start(one: Sequence[Entry], other: Sequence[Entry]) -> bool:
    """Whether one journal begins with the other."""
    return all(mine.text == theirs.text for mine, theirs in zip(one, other, strict=False))


def _copy_claim(db: Db, key: str, claim: Claim, failed: Set[Claim]) -> bool:
    """Give the key to the claim, unless a call of another run has it for good."""
    holder = tables.claimant(db, key)
    if holder is None or holder in failed:
        return tables.swap_claim(db, key, claim, holder)
    return holder.run_id == claim.run_id


def _failed_holders(engine: Engine, keys: Iterable[str], copy: _RunCopy | None) -> set[Claim]:
    """The target's claims on these keys whose calls have failed, or will have with `copy`."""
    with engine.connected(create=True) as db:
        holders = {holder for key in keys if (holder := tables.claimant(db, key))}
        journals = {run_id: tables.records(db, run_id) for run_id in {h.run_id for h in holders}}
    states = {run_id: RunState(records.decoded()) for run_id, records in journals.items()}
    if copy and copy.run_id in states:
        states[copy.run_id] = RunState(entry.record for entry in copy.entries)
    return {holder for holder in holders if _has_failed(states[holder.run_id], holder.call_id)}


def _has_failed(state: RunState, call_id: str) -> bool:
    call = state.calls.get(call_id)
    return call is not None and call.finished is not None and not call.is_spent
