"""`callsheet eval`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from callsheet.cli.options import BaseUrl, Json, ModelName

_HOSTED_CONCURRENCY = 4


def eval(
    files: Annotated[
        list[Path], Argument(metavar="CASES", help="YAML or JSON Lines files of cases.")
    ],
    tools: Annotated[
        list[str] | None,
        Option(
            "--tools",
            metavar="SOURCE",
            help="Python tools, an MCP server or a JSON file of definitions. Repeatable.",
        ),
    ] = None,
    model: ModelName = None,
    base_url: BaseUrl = None,
    instructions: Annotated[
        str | None,
        Option("--instructions", metavar="TEXT", help="The system prompt, unless a case has one."),
    ] = None,
    results: Annotated[
        Path | None,
        Option("--results", metavar="FILE", help="Where replies are kept, and resumed from."),
    ] = None,
    size: Annotated[
        int | None, Option("--sample", metavar="N", min=1, help="Ask only N cases, at random.")
    ] = None,
    seed: Annotated[int, Option("--seed", metavar="S", help="Which sample.")] = 0,
    concurrency: Annotated[
        int | None,
        Option(
            "--concurrency",
            metavar="N",
            min=1,
            help=f"Cases at once: {_HOSTED_CONCURRENCY}, or 1 for a local model or with --execute.",
        ),
    ] = None,
    execute: Annotated[
        bool, Option("--execute", help="Really run the tools, and score all of a run's calls.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Measure how well a model uses tools. No tool runs without --execute.

    Exit codes: 0 all scored, 1 the provider failed on some, 2 usage, 130 interrupted.
    """
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.catalogs import read_tools
        from callsheet.cli.models import open_model
        from callsheet.cli.scores import recording, report_text
        from callsheet.concurrency.blocking import block
        from callsheet.workbench.evals.asking import Asker
        from callsheet.workbench.evals.cases import read_cases, require_code, sample
        from callsheet.workbench.evals.report import report
        from callsheet.workbench.evals.results import Header, ResultsFile
        from callsheet.workbench.evals.runner import ask_all, remaining

        cases = read_cases(files, read_tools(tools) if tools else [])
        cases = sample(cases, size, seed) if size else cases
        if execute:
            require_code(cases)
        name = model or "local"
        one_at_a_time = execute or name.partition(":")[0] == "local"
        concurrency = concurrency or (1 if one_at_a_time else _HOSTED_CONCURRENCY)
        with open_model(model, base_url) as opened:
            header = Header.of(name, cases, settings=[base_url, instructions, execute])
            file = ResultsFile.open(results or header.default_path(), header)
            left = remaining(cases, file)
            output.note((f"Asking {len(left)} of {len(cases)} cases, into {file.path}", "dim"))
            with recording(file, len(left), output) as record:
                block(ask_all(Asker(opened, instructions, execute), left, record, concurrency))
        figures = report(file)
        output.write(report_text(figures))
        output.write_json(asdict(figures))
        if figures.scored < figures.planned:
            output.note(("The provider failed. Run this again to ask the rest.", "yellow"))
            raise Exit(1)
