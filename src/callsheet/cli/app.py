"""The table of commands."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from callsheet.cli.commands.case import case
from callsheet.cli.commands.chat import chat
from callsheet.cli.commands.compare import compare
from callsheet.cli.commands.copy import copy
from callsheet.cli.commands.decide import approve, deny
from callsheet.cli.commands.delete import delete
from callsheet.cli.commands.eval import eval
from callsheet.cli.commands.lint import lint
from callsheet.cli.commands.lock import lock
from callsheet.cli.commands.resume import resume
from callsheet.cli.commands.run import run
from callsheet.cli.commands.runs import runs
from callsheet.cli.commands.score import score
from callsheet.cli.commands.serve import serve
from callsheet.cli.commands.show import show
from callsheet.cli.commands.stats import stats
from callsheet.cli.commands.ui import ui
from callsheet.cli.commands.worker import worker
from callsheet.cli.exits import Failure
from callsheet.cli.options import spread_agent_options

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # plain help needs no slow imports
)


class _Command(TyperCommand):
    """Keeps the promise of `--json` when the other arguments cannot be parsed."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        wants_json = "--json" in args
        try:
            return super().parse_args(ctx, args)
        except typer.TyperException as error:
            if wants_json:
                from callsheet.cli.output import Output

                Output(as_json=True).fail(Failure("usage", error.format_message()))
            raise


_RUNNING = (run, chat, resume, serve, worker)
_STORED_RUNS = (runs, show, approve, deny, delete, copy)
_WORKBENCH = (lint, lock, eval, score, compare, case, stats, ui)

for command in (*_RUNNING, *_STORED_RUNS, *_WORKBENCH):
    app.command(cls=_Command)(spread_agent_options(command))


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
