"""One step of a run: python -m harness.faults.worker CONTESTANT FAULT STEP URL [remedy]

The last line that it prints is "done", "waiting", or the exception that ended the step.
"""

import asyncio
import importlib
import sys
from dataclasses import replace

from contestants.faulted import Case

from harness.faults.tools import tools_for

PAUSED_FOR_APPROVAL = ("control", "kill", "race", "schema")


def main(contestant: str, fault: str, step: str, url: str, remedy: str = "") -> None:
    name, _, adapter = contestant.partition("+")
    runtime = importlib.import_module(f"contestants.faulted.{name.replace('-', '_')}")
    case = Case(
        url, tools_for(fault, step), fault in PAUSED_FOR_APPROVAL, fault if remedy else None
    )
    if adapter:
        from contestants.faulted.callsheet import toolbox

        case = replace(case, toolbox=toolbox(case, is_resumed=step == "resume"))
    try:
        print("waiting" if asyncio.run(getattr(runtime, step)(case)) else "done")
    except Exception as error:
        print(repr(error).replace("\n", " "))


if __name__ == "__main__":
    main(*sys.argv[1:])
