"""`callsheet chat`."""

import typer

from callsheet.cli.exits import Exit
from callsheet.cli.options import AgentOptions


def chat(options: AgentOptions) -> None:
    """Hold a conversation, one prompt a line.

    Ctrl-C cancels an answer and keeps the conversation. Ctrl-D leaves.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import follow, report
        from callsheet.cli.prompts import each_prompt

        run, code = None, Exit.DONE
        with open_agent(options) as agent:
            keys = "Ctrl-C cancels an answer; Ctrl-D leaves."
            output.note((f"Chatting with {options.model or 'local'}. {keys}", "dim"))
            for prompt in each_prompt():
                ending = follow(agent, prompt, output, resume=run)
                run, code = ending.run, ending.exit
                report(ending, options, output)
    raise typer.Exit(code)
