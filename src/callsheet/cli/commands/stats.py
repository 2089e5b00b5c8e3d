"""`callsheet stats`."""

from dataclasses import asdict
from typing import Annotated, Literal

from typer import Option

from callsheet.cli.options import Json, StoreName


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
        from callsheet.cli.stats_tables import run_table, tool_table
        from callsheet.cli.stores import locate_store
        from callsheet.concurrency.blocking import block
        from callsheet.store import Store, storage_behind
        from callsheet.workbench.stats import run_stats, tool_stats

        with Store(locate_store(store)) as opened:
            if by == "tool":
                tools = block(tool_stats(storage_behind(opened), runs=runs))
                text, rows = tool_table(tools), [asdict(row) for row in tools]
            else:
                used = block(run_stats(storage_behind(opened), runs=runs))
                text, rows = run_table(used), [asdict(row) for row in used]
        output.write(text)
        output.write_json(rows)
