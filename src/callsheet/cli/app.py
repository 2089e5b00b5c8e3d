"""The Typer application, with every command registered."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from callsheet.cli.commands.definitions import lint, lock
from callsheet.cli.commands.evals import case, compare, eval, score
from callsheet.cli.commands.running import chat, resume, run, send, stop
from callsheet.cli.commands.servers import policy, serve, ui, worker
from callsheet.cli.commands.stats import stats
from callsheet.cli.commands.stored_runs import (
    approve,
    clear_taint,
    copy,
    delete,
    deny,
    erase,
    runs,
    settle,
    show,
)
from callsheet.cli.exits import Failure
from callsheet.cli.options import expand_agent_options

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # formatted help would import rich, which is slow
)


class _Command(TyperCommand):
    """Prints a usage error as JSON if `--json` was given, even when parsing fails."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        wants_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if wants_json:
                from callsheet.cli.output import Output

                Output(as_json=True).fail(Failure("usage", error.format_message()))
            raise


_RUNNING = (run, chat, resume, send, stop, serve, policy, worker)
_STORED_RUNS = (runs, show, approve, deny, settle, clear_taint, delete, erase, copy)
_WORKBENCH = (lint, lock, eval, score, compare, case, stats, ui)

for command in (*_RUNNING, *_STORED_RUNS, *_WORKBENCH):
    app.command(cls=_Command)(expand_agent_options(command))


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"callsheet {version('callsheet')}")
        raise typer.Exit


@app.callback()
def _callsheet(
    version: Annotated[
        bool,
        typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True),
    ] = False,
) -> None:
    """Let a language model call your Python functions."""
