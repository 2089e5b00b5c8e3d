"""`callsheet lock`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from callsheet.cli.commands.lint import Sources
from callsheet.cli.exits import Exit
from callsheet.cli.options import Json
from callsheet.cli.terminal import one_line
from callsheet.errors import UsageError


def lock(
    sources: Sources,
    file: Annotated[Path, Option("--file", metavar="FILE", help="The lock file.")] = Path(
        "callsheet.lock"
    ),
    check: Annotated[bool, Option("--check", help="Compare only; write nothing.")] = False,
    allow_breaking: Annotated[
        bool, Option("--allow-breaking", help="Write the lock despite breaking changes.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Record tools' schemas, and refuse changes that would break stored calls."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.catalogs import read_tools
        from callsheet.workbench.lock import changes, entries_of, read_lock, write_lock

        if check and allow_breaking:
            raise UsageError("--allow-breaking is for writing the lock. Leave out --check.")
        if check and not file.exists():
            raise UsageError(f"There is no {file} to check against. Run this once without --check.")
        locked = read_lock(file) if file.exists() else {}
        current = entries_of(read_tools(sources, trusted=True))
        found = changes(locked, current)
        passed = allow_breaking or all(change.kind != "breaking" for change in found)
        written = passed and bool(found) and not check
        if written:
            write_lock(file, current)
        for change in found:
            output.write(f"{change.kind:<8}  {one_line(f'{change.tool}: {change.what}')}\n")
            if change.fix and not passed:
                output.write(f"          Fix: {one_line(change.fix)}\n")
        output.write(f"{_verdict(file, passed, written, changed=bool(found))}\n")
        rows = [asdict(change) for change in found]
        output.write_json({"passed": passed, "written": written, "changes": rows})
        if not passed:
            raise typer.Exit(Exit.FAILED)


def _verdict(file: Path, passed: bool, written: bool, changed: bool) -> str:
    if not passed:
        return f"{file} is unchanged. Fix what breaks, or write it with --allow-breaking."
    if written:
        return f"Wrote {file}."
    if changed:
        return f"Nothing breaks. Run this without --check to bring {file} up to date."
    return f"{file} is up to date."
