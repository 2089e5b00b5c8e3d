"""`callsheet resume`."""

from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.options import AgentOptions, Json, RunId
from callsheet.errors import UsageError

if TYPE_CHECKING:
    from callsheet.journal.run import Run


def resume(
    options: AgentOptions,
    run_id: RunId,
    prompt: Annotated[
        str | None, typer.Argument(metavar="PROMPT", help="A follow-up; - reads stdin.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Continue a run after a decision, a stop or a crash.

    Give it the options that the run began with. The exit codes are those of `run`.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import conclude, follow
        from callsheet.cli.prompts import one_prompt

        prompt = None if prompt is None else one_prompt(prompt)
        with open_agent(options) as agent:
            run = agent.load(run_id)
            if not (options.tools or options.mcp or options.skills):
                _refuse_if_it_uses_tools(run)
            if options.model is None:
                _refuse_if_another_model_answered(run)
            ending = follow(agent, prompt, output, resume=run)
        conclude(ending, options, output)


def _refuse_if_it_uses_tools(run: "Run") -> None:
    # An error without a duration never ran, so its name may be the model's invention.
    real = [call for call in run.calls if call.outcome != "error" or call.duration is not None]
    if names := ", ".join(sorted({call.name for call in real})):
        raise UsageError(
            f"Run {run.id} uses {names}. "
            "Resume it with the --tools, --mcp or --skills it began with."
        )


def _refuse_if_another_model_answered(run: "Run") -> None:
    # A forgotten --model would download the embedded model and hand it the run's tools.
    replies = [message for message in run.messages if message.role == "assistant"]
    if replies and replies[-1].origin != "local":
        raise UsageError(
            f"Run {run.id} was answered by {replies[-1].model or 'another model'}. "
            "Resume it with the --model it began with, or --model local for the embedded one."
        )
