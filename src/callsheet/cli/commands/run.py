"""`callsheet run`."""

from typing import Annotated

import typer

from callsheet.cli.options import AgentOptions, Json


def run(
    options: AgentOptions,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask; - reads stdin.")],
    as_json: Json = False,
) -> None:
    """Answer one prompt.

    Exit codes: 0 done, 1 failed, 2 usage, 3 waiting, 4 stopped, 130 interrupted.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import conclude, follow
        from callsheet.cli.prompts import one_prompt

        prompt = one_prompt(prompt)
        with open_agent(options) as agent:
            ending = follow(agent, prompt, output)
        conclude(ending, options, output)
