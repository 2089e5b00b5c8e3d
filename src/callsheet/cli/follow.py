"""Runs an agent while showing its events, then reports the result and how to continue."""

import os
import shlex
import subprocess
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NoReturn

import typer

from callsheet.agent import Agent
from callsheet.cli.approvals import ask, can_ask, needing_attention, request_text
from callsheet.cli.display import Display
from callsheet.cli.exits import EXPECTED_ERRORS, Exit, Failure
from callsheet.cli.formatting import run_document
from callsheet.cli.options import AgentOptions
from callsheet.cli.output import Output
from callsheet.cli.stores import store_to_print
from callsheet.events import RunStarted
from callsheet.journal.run import Run

_DECISIONS = (["approve"], ["deny"])
_SETTLEMENTS = (["settle", "--value", "JSON"], ["settle", "--error", "TEXT"])

_shell_join = subprocess.list2cmdline if os.name == "nt" else shlex.join


@dataclass(frozen=True, slots=True)
class FollowResult:
    """How a followed run ended.

    `run` is set even after a failure, so that it can be resumed. It is `None` only if no run began.
    """

    run: Run | None
    failure: Failure | None = None

    @property
    def exit(self) -> Exit:
        """The failure's exit code, or else the one for the run's status."""
        if self.failure:
            return self.failure.exit
        assert self.run is not None
        return Exit[self.run.status.upper()]


def follow(
    agent: Agent,
    prompt: str | None,
    output: Output,
    resume: Run | None = None,
    labels: dict[str, str] | None = None,
) -> FollowResult:
    """Start or resume a run and display it until it ends.

    If it waits for approval and a person is at the terminal, ask them and carry on.
    """
    run = resume
    try:
        while True:
            with (
                closing(Display(output)) as display,
                closing(agent.stream(prompt, resume=run, labels=None if run else labels)) as stream,
            ):
                for event in stream:
                    if isinstance(event, RunStarted):
                        run = event.run
                    elif isinstance(event, Run):
                        run = event
                    display.show(event)
            assert run is not None
            if run.status != "waiting":
                return FollowResult(run)
            # An approval binds to the stored arguments, so those are the ones to show.
            run, prompt = agent.load(run), None
            if not (can_ask(output) and ask(agent, run, output)):
                return FollowResult(agent.load(run))
    except EXPECTED_ERRORS as error:
        return FollowResult(agent.load(run) if run else None, Failure.of(error))


def report(result: FollowResult, options: AgentOptions, output: Output) -> None:
    """Print the failure, if any, and the commands that would continue the run."""
    if result.failure:
        output.report(result.failure)
    if result.run and result.exit != Exit.USAGE:
        options = replace(options, store=store_to_print(options.store))
        _print_requests(result.run, options, output)
        if result.exit != Exit.DONE:
            output.note(("\nContinue with:", ""))
            output.note((_command("resume", [result.run.id], options.as_arguments()), "cyan"))


def report_and_exit(result: FollowResult, options: AgentOptions, output: Output) -> NoReturn:
    """Report the result, print the run for `--json`, and exit with the matching code."""
    report(result, options, output)
    document = run_document(result.run) if result.run else {}
    output.write_json(document | result.failure.document if result.failure else document)
    raise typer.Exit(result.exit)


def _print_requests(run: Run, options: AgentOptions, output: Output) -> None:
    """Print each call that needs a decision or an outcome, with the commands that give one."""
    store = AgentOptions(store=options.store).as_arguments()
    for call in needing_attention(run):
        is_held = call.waits_for == "approval"
        output.note((f"\n{request_text(call)}", "bold"))
        output.note(("Decide with one of:" if is_held else "Give its outcome with one of:", ""))
        for verb, *flags in _DECISIONS if is_held else _SETTLEMENTS:
            output.note((_command(verb, [run.id, call.id], [*flags, *store]), "cyan"))


def _command(verb: str, ids: list[str], options: list[str]) -> str:
    # An id that starts with a dash would be parsed as an option, unless it comes after `--`.
    looks_like_option = any(name.startswith("-") for name in ids)
    words = [*options, "--", *ids] if looks_like_option else [*ids, *options]
    return "  " + _shell_join(["callsheet", verb, *words])
