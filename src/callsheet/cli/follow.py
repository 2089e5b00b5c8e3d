"""Follow a run to its end, however it ends."""

from contextlib import closing
from dataclasses import dataclass
from typing import NoReturn

import typer

from callsheet.agent import Agent
from callsheet.cli.approvals import ask, can_ask
from callsheet.cli.display import Display
from callsheet.cli.documents import run_document
from callsheet.cli.exits import EXPECTED, Exit, Failure
from callsheet.cli.hints import tell_how_to_continue
from callsheet.cli.options import AgentOptions
from callsheet.cli.output import Output
from callsheet.events import RunStarted
from callsheet.journal.run import Run


@dataclass(frozen=True, slots=True)
class Ending:
    """`run` can be resumed even after a failure. It is `None` only if none began."""

    run: Run | None
    failure: Failure | None = None

    @property
    def exit(self) -> Exit:
        if self.failure:
            return self.failure.exit
        assert self.run is not None
        return Exit[self.run.status.upper()]


def follow(agent: Agent, prompt: str | None, output: Output, resume: Run | None = None) -> Ending:
    """At a terminal, a run that waits is put before the user and then resumed."""
    run = resume
    try:
        while True:
            with (
                closing(Display(output)) as display,
                closing(agent.stream(prompt, resume=run)) as stream,
            ):
                for event in stream:
                    if isinstance(event, RunStarted):
                        run = event.run
                    elif isinstance(event, Run):
                        run = event
                    display.show(event)
            assert run is not None
            if run.status != "waiting":
                return Ending(run)
            # An approval binds to the stored arguments, so those are the ones to show.
            run, prompt = agent.load(run), None
            if not (can_ask(output) and ask(agent, run, output)):
                return Ending(agent.load(run))
    except EXPECTED as error:
        return Ending(agent.load(run) if run else None, Failure.of(error))


def report(ending: Ending, options: AgentOptions, output: Output) -> None:
    """Tell what went wrong, if anything did, and how to go on."""
    if ending.failure:
        output.report(ending.failure)
    if ending.run and ending.exit not in (Exit.DONE, Exit.USAGE):
        tell_how_to_continue(ending.run, options, output)


def conclude(ending: Ending, options: AgentOptions, output: Output) -> NoReturn:
    """End a command that advanced one run."""
    report(ending, options, output)
    document = run_document(ending.run) if ending.run else {}
    output.write_json(document | ending.failure.document if ending.failure else document)
    raise typer.Exit(ending.exit)
