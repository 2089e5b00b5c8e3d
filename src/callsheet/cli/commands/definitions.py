"""Commands that check tool definitions: `lint` and `lock`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from callsheet.cli.exits import Exit
from callsheet.cli.formatting import one_line
from callsheet.cli.options import Json
from callsheet.errors import UsageError
from callsheet.text import JsonObject

if TYPE_CHECKING:
    from callsheet.workbench.lint import Report
    from callsheet.workbench.lint.profiles import Profile

Sources = Annotated[
    list[str],
    Argument(
        metavar="SOURCE",
        help="Python files or modules, JSON files of definitions or MCP servers, or MCP URLs.",
    ),
]


def lint(
    sources: Sources,
    ignore: Annotated[
        list[str] | None,
        Option("--ignore", metavar="[TOOL:]CODE", help="Leave out a rule's findings. Repeatable."),
    ] = None,
    strict: Annotated[bool, Option("--strict", help="Fail on warnings too.")] = False,
    as_json: Json = False,
) -> None:
    """Find faults in tool definitions, and show what each costs."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.catalogs import read_tools
        from callsheet.workbench.lint import lint as check

        # An invalid schema is reported as a finding, so it must not stop the tools from loading.
        tools = read_tools(sources, trusted=True, check_schemas=False)
        report = check(tools, ignore or ())
        failing = ("error", "warning") if strict else ("error",)
        passed = not any(finding.severity in failing for finding in report.findings)
        lines = [
            *_profile_table(report.profiles),
            "",
            *_finding_lines(report),
            _lint_summary(report),
        ]
        output.write("".join(f"{line}\n" for line in lines))
        output.write_json({"passed": passed, **_lint_document(report)})
        if not passed:
            raise typer.Exit(Exit.FAILED)


def _profile_table(profiles: "list[Profile]") -> Iterator[str]:
    width = max(len("tool"), *(len(one_line(profile.name)) for profile in profiles))
    yield f"{'tool':<{width}}  tokens (estimate)  strict on"
    for profile in profiles:
        strict = ", ".join(name for name, sent in profile.dialects.items() if sent.strict)
        tokens = f"~{profile.estimated_tokens:,}"
        yield f"{one_line(profile.name):<{width}}  {tokens:>17}  {strict or 'none'}"
        if profile.sent_as != profile.name:
            yield f"  sent as {profile.sent_as}"
        providers = defaultdict(list)
        for provider, result in profile.dialects.items():
            for note in result.notes:
                providers[note].append(provider)
        yield from (f"  {', '.join(names)}: {one_line(note)}" for note, names in providers.items())


def _finding_lines(report: "Report") -> Iterator[str]:
    for finding in report.findings:
        place = finding.tool or "all tools"
        if finding.parameter:
            place += f"({finding.parameter})"
        yield one_line(f"{place}: {finding.severity} [{finding.code}] {finding.problem}")
        yield f"  Fix: {one_line(finding.fix)}"


def _lint_summary(report: "Report") -> str:
    severities = Counter(finding.severity for finding in report.findings)
    counts = [_counted(count, severity) for severity, count in severities.items()] or [
        "no findings"
    ]
    if report.ignored:
        counts.append(f"{report.ignored} ignored")
    tokens = sum(profile.estimated_tokens for profile in report.profiles)
    return (
        f"{_counted(len(report.profiles), 'tool')}, about {tokens:,} tokens: {', '.join(counts)}."
    )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def _lint_document(report: "Report") -> JsonObject:
    return {
        "findings": [asdict(each) | {"severity": each.severity} for each in report.findings],
        "ignored": report.ignored,
        "tools": [asdict(profile) for profile in report.profiles],
    }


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
        output.write(f"{_lock_summary(file, passed, written, changed=bool(found))}\n")
        rows = [asdict(change) for change in found]
        output.write_json({"passed": passed, "written": written, "changes": rows})
        if not passed:
            raise typer.Exit(Exit.FAILED)


def _lock_summary(file: Path, passed: bool, written: bool, changed: bool) -> str:
    if not passed:
        return f"{file} is unchanged. Fix what breaks, or write it with --allow-breaking."
    if written:
        return f"Wrote {file}."
    if changed:
        return f"Nothing breaks. Run this without --check to bring {file} up to date."
    return f"{file} is up to date."
