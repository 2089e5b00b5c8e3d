"""The `stats` command and its tables."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from callsheet.cli.formatting import one_line
from callsheet.cli.options import Json, StoreName

if TYPE_CHECKING:
    from callsheet.workbench.stats import RunStats, ToolStats

_NAME_CHARS = 60
_DETAIL_CHARS = 120


def stats(
    by: Annotated[Literal["tool", "run"], Option("--by", help="What a row is.")] = "tool",
    runs: Annotated[
        int | None, Option("--runs", metavar="N", min=1, help="Only the newest N runs.")
    ] = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Show how each tool fares, or what each run used."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind
        from callsheet.workbench.stats import run_stats, tool_stats

        with open_store(store) as opened:
            if by == "tool":
                tools = block(tool_stats(storage_behind(opened), runs=runs))
                text, rows = _tool_table(tools), [asdict(row) for row in tools]
            else:
                used = block(run_stats(storage_behind(opened), runs=runs))
                text, rows = _run_table(used), [asdict(row) for row in used]
        output.write(text)
        output.write_json(rows)


def _tool_table(tools: "Sequence[ToolStats]") -> str:
    header = ["tool", "calls", "errors", "p50 s", "p90 s", "p99 s", "p50 chars", "p99 chars"]
    rows = [
        [
            row.tool,
            f"{row.calls:,}",
            f"{row.errors:,} ({row.error_rate:.0%})",
            *(_number(seconds, ".3f") for seconds in row.latency.values()),
            *(_number(row.result_chars[rank], ",.0f") for rank in ("p50", "p99")),
        ]
        for row in tools
    ]
    return _table(header, rows) + "".join(_failure_details(row) for row in tools if row.failures)


def _run_table(runs: "Sequence[RunStats]") -> str:
    header = ["run", "status", "calls", "tokens in", "tokens out", "cache hits", "dollars"]
    rows = [
        [
            run.id,
            run.status,
            *(f"{count:,}" for count in (run.calls, run.input_tokens, run.output_tokens)),
            _number(run.cache_hit_rate, ".0%"),
            _number(run.cost, ".4f"),
        ]
        for run in runs
    ]
    return _table(header, rows)


def _failure_details(row: "ToolStats") -> str:
    kinds = ", ".join(f"{kind} {count / row.calls:.0%}" for kind, count in row.failures.items())
    mistakes = (f"{n:>6}  {one_line(what, _DETAIL_CHARS)}\n" for what, n in row.mistakes.items())
    return f"\n{one_line(row.tool, _NAME_CHARS)}: {kinds}\n{''.join(mistakes)}"


def _number(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def _table(header: list[str], rows: list[list[str]]) -> str:
    lines = [[one_line(name, _NAME_CHARS), *rest] for name, *rest in (header, *rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "".join(
        "  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) + "\n"
        for name, *rest in lines
    )
