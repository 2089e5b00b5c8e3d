"""The commands that continue a run, ready to paste."""

import os
import shlex
import subprocess
from dataclasses import replace

from callsheet.cli.approvals import request_text
from callsheet.cli.options import AgentOptions
from callsheet.cli.output import Output
from callsheet.cli.stores import store_to_print
from callsheet.journal.run import Run

_join = subprocess.list2cmdline if os.name == "nt" else shlex.join


def tell_how_to_continue(run: Run, options: AgentOptions, output: Output) -> None:
    options = replace(options, store=store_to_print(options.store))
    store = AgentOptions(store=options.store).as_arguments()
    for call in run.pending:
        output.note((f"\n{request_text(call)}", "bold"))
        output.note(("Decide with one of:", ""))
        for verb in ("approve", "deny"):
            output.note((_command(verb, [run.id, call.id], store), "cyan"))
    output.note(("\nContinue with:", ""))
    output.note((_command("resume", [run.id], options.as_arguments()), "cyan"))


def _command(verb: str, ids: list[str], options: list[str]) -> str:
    looks_like_option = any(name.startswith("-") for name in ids)
    words = [*options, "--", *ids] if looks_like_option else [*ids, *options]
    return "  " + _join(["callsheet", verb, *words])
