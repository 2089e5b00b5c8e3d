"""Commands that talk to an agent: `run`, `chat` and `resume` here, `send` and `stop` anywhere."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING, Annotated

import typer

from callsheet.cli.exits import Exit
from callsheet.cli.formatting import one_line, run_document
from callsheet.cli.options import AgentOptions, Json, Labels, RunId, StoreName, read_labels
from callsheet.errors import UsageError

if TYPE_CHECKING:
    from callsheet.journal.run import Run


def run(
    options: AgentOptions,
    prompt: Annotated[str, typer.Argument(metavar="PROMPT", help="What to ask; - reads stdin.")],
    label: Labels = None,
    as_json: Json = False,
) -> None:
    """Answer one prompt.

    Exit codes: 0 done, 1 failed, 2 usage, 3 waiting, 4 stopped, 130 interrupted.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import follow, report_and_exit

        prompt, labels = _read_prompt(prompt), read_labels(label)
        with open_agent(options) as agent:
            result = follow(agent, prompt, output, labels=labels)
        report_and_exit(result, options, output)


def chat(options: AgentOptions, label: Labels = None) -> None:
    """Hold a conversation, one prompt a line.

    Ctrl-C cancels an answer and keeps the conversation. Ctrl-D leaves.
    """
    from callsheet.cli.output import command_output

    with command_output() as output:
        from callsheet.cli.agents import open_agent
        from callsheet.cli.follow import follow, report

        run, code, labels = None, Exit.DONE, read_labels(label)
        with open_agent(options) as agent:
            keys = "Ctrl-C cancels an answer; Ctrl-D leaves."
            output.note((f"Chatting with {options.model or 'local'}. {keys}", "dim"))
            for prompt in _read_prompts():
                result = follow(agent, prompt, output, resume=run, labels=labels)
                run, code = result.run, result.exit
                report(result, options, output)
    raise typer.Exit(code)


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
        from callsheet.cli.follow import follow, report_and_exit

        prompt = None if prompt is None else _read_prompt(prompt)
        with open_agent(options) as agent:
            run = agent.load(run_id)
            if not (options.tools or options.mcp or options.skills):
                _refuse_if_it_uses_tools(run)
            if options.model is None:
                _refuse_if_another_model_answered(run)
            result = follow(agent, prompt, output, resume=run)
        report_and_exit(result, options, output)


def send(
    run_id: RunId,
    message: Annotated[str, typer.Argument(metavar="MESSAGE", help="What to say; - reads stdin.")],
    message_id: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="Store it once, however often sent.")
    ] = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Store a user's message for a run's next turn. Calls that wait go on waiting."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.approvals import next_step
        from callsheet.cli.stores import open_store
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind
        from callsheet.messages import Prompt
        from callsheet.runtime import runner

        prompt = Prompt(_read_prompt(message))
        with open_store(store) as opened:
            opened.load(run_id)  # so that a mistyped store is not created
            block(runner.send(storage_behind(opened), run_id, prompt, message_id))
            run = opened.load(run_id)
        output.write(f"Sent. {next_step(run)}\n")
        output.write_json(run_document(run))


def stop(run_id: RunId, store: StoreName = None, as_json: Json = False) -> None:
    """Stop a run, in whichever process has it. Writes under way finish first."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind
        from callsheet.runtime import runner

        with open_store(store) as opened:
            opened.load(run_id)  # so that a mistyped store is not created
            block(runner.stop(storage_behind(opened), run_id))
            run = opened.load(run_id)
        state = "has been asked to stop" if run.status == "running" else f"is {run.status}"
        output.write(one_line(f"Run {run.id} {state}.") + "\n")
        output.write_json(run_document(run))


def _refuse_if_it_uses_tools(run: "Run") -> None:
    # Without its tools, every call would fail. An error with no duration never ran, and may name
    # a tool that the model made up, so it does not count.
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


def _read_prompt(argument: str) -> str:
    """Return the argument, or all of stdin if the argument is `-`."""
    prompt = _read_stdin() if argument == "-" else argument
    if not prompt.strip():
        raise UsageError("The prompt is empty. Give it as an argument, or as - to read stdin.")
    return prompt


def _read_prompts() -> Iterator[str]:
    """Yield each non-blank line of stdin as it arrives."""
    lines = _typed_lines() if sys.stdin.isatty() else map(_decode, sys.stdin.buffer)
    return filter(None, map(str.strip, lines))


def _read_stdin() -> str:
    return _decode(sys.stdin.buffer.read()).replace("\r\n", "\n").strip("\n")


def _decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")  # Windows tools may write a byte order mark


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # gives `input` editing and history, where there is one
    with suppress(EOFError):
        while True:
            print(file=sys.stderr)
            yield input("> ")
    print(file=sys.stderr)
