"""`callsheet run`."""

from typing import Annotated

import typer

from callsheet.cli import options


def run(
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask; - reads stdin.")],
    tools: options.Tools = None,
    model: options.ModelName = options.DEFAULT_MODEL,
    base_url: options.BaseUrl = None,
    instructions: options.Instructions = None,
    max_turns: options.MaxTurns = None,
    as_json: options.Json = False,
) -> None:
    """Answer one prompt.

    Exit codes: 0 done, 1 failed, 2 usage, 3 waiting, 4 stopped, 130 interrupted.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.documents import run_document
        from callsheet.cli.follow import follow
        from callsheet.cli.prompts import one_prompt

        prompt = one_prompt(prompt)
        with open_agent(tools, model, base_url, instructions, max_turns) as agent:
            ending = follow(agent, prompt, output)
        document = run_document(ending.run) if ending.run else {}
        if ending.failure:
            output.fail(ending.failure, document)
        output.write_json(document)
    raise typer.Exit(ending.exit)
