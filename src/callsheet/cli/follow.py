"""Follow a run to its end, however it ends."""

from contextlib import closing
from dataclasses import dataclass

from callsheet.agent import Agent
from callsheet.cli.display import Display
from callsheet.cli.exits import EXPECTED, Exit, Failure
from callsheet.cli.output import Output
from callsheet.events import RunStarted
from callsheet.runtime.run import Run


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


def follow(agent: Agent, prompt: str, output: Output, resume: Run | None = None) -> Ending:
    run = resume
    try:
        with (
            closing(Display(output)) as display,
            closing(agent.stream(prompt, resume=resume)) as stream,
        ):
            for event in stream:
                if isinstance(event, RunStarted):
                    run = event.run
                elif isinstance(event, Run):
                    run = event
                display.show(event)
    except EXPECTED as error:
        return Ending(agent.load(run) if run else None, Failure.of(error))
    return Ending(run)
