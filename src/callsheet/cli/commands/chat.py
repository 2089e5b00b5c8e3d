"""`callsheet chat`."""

import typer

from callsheet.cli import options
from callsheet.cli.exits import Exit


def chat(
    tools: options.Tools = None,
    model: options.ModelName = options.DEFAULT_MODEL,
    base_url: options.BaseUrl = None,
    instructions: options.Instructions = None,
    max_turns: options.MaxTurns = None,
) -> None:
    """Hold a conversation, one prompt a line.

    Ctrl-C cancels an answer and keeps the conversation. Ctrl-D leaves.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import follow
        from callsheet.cli.prompts import each_prompt

        run, code = None, Exit.DONE
        with open_agent(tools, model, base_url, instructions, max_turns) as agent:
            output.note((f"Chatting with {model}. Ctrl-C cancels an answer; Ctrl-D leaves.", "dim"))
            for prompt in each_prompt():
                ending = follow(agent, prompt, output, resume=run)
                run, code = ending.run, ending.exit
                if ending.failure:
                    output.report(ending.failure)
    raise typer.Exit(code)
