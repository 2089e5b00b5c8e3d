"""`callsheet lint`."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from callsheet.cli.exits import Exit
from callsheet.cli.options import Json
from callsheet.cli.terminal import one_line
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

        tools = read_tools(sources, trusted=True, check_schemas=False)  # a rule reports those
        report = check(tools, ignore or ())
        failing = ("error", "warning") if strict else ("error",)
        passed = not any(finding.severity in failing for finding in report.findings)
        lines = [*_table(report.profiles), "", *_findings(report), _summary(report)]
        output.write("".join(f"{line}\n" for line in lines))
        output.write_json({"passed": passed, **_document(report)})
        if not passed:
            raise typer.Exit(Exit.FAILED)


def _table(profiles: "list[Profile]") -> Iterator[str]:
    width = max(len("tool"), *(len(one_line(profile.name)) for profile in profiles))
    yield f"{'tool':<{width}}  tokens (estimate)  strict on"
    for profile in profiles:
        strict = ", ".join(name for name, sent in profile.dialects.items() if sent.strict)
        tokens = f"~{profile.estimated_tokens:,}"
        yield f"{one_line(profile.name):<{width}}  {tokens:>17}  {strict or 'none'}"
        if profile.sent_as != profile.name:
            yield f"  sent as {profile.sent_as}"
        providers = defaultdict(list)
        for provider, treatment in profile.dialects.items():
            for note in treatment.notes:
                providers[note].append(provider)
        yield from (f"  {', '.join(names)}: {one_line(note)}" for note, names in providers.items())


def _findings(report: "Report") -> Iterator[str]:
    for finding in report.findings:
        place = finding.tool or "all tools"
        if finding.parameter:
            place += f"({finding.parameter})"
        yield one_line(f"{place}: {finding.severity} [{finding.code}] {finding.problem}")
        yield f"  Fix: {one_line(finding.fix)}"


def _summary(report: "Report") -> str:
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


def _document(report: "Report") -> JsonObject:
    return {
        "findings": [asdict(each) | {"severity": each.severity} for each in report.findings],
        "ignored": report.ignored,
        "tools": [asdict(profile) for profile in report.profiles],
    }
