"""Commands that measure how a model uses tools: `eval`, `score`, `compare` and `case`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from callsheet.cli.exits import Exit
from callsheet.cli.options import BaseUrl, Json, ModelName, RunId, StoreName
from callsheet.text import exact_json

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
        from callsheet.cli.agents import open_model
        from callsheet.cli.catalogs import read_tools
        from callsheet.cli.eval_report import recording, report_text
        from callsheet.concurrency.blocking import block
        from callsheet.workbench.evals.cases import read_cases, require_runnable, sample
        from callsheet.workbench.evals.report import report
        from callsheet.workbench.evals.results import Header, ResultsFile
        from callsheet.workbench.evals.runner import CaseRunner, remaining, run_cases

        cases = read_cases(files, read_tools(tools) if tools else [])
        cases = sample(cases, size, seed) if size else cases
        if execute:
            require_runnable(cases)
        name = model or "local"
        one_at_a_time = execute or name.partition(":")[0] == "local"
        concurrency = concurrency or (1 if one_at_a_time else _HOSTED_CONCURRENCY)
        with open_model(model, base_url) as opened:
            header = Header.of(name, cases, settings=[base_url, instructions, execute])
            file = ResultsFile.open(results or header.default_path(), header)
            left = remaining(cases, file)
            output.note((f"Asking {len(left)} of {len(cases)} cases, into {file.path}", "dim"))
            with recording(file, len(left), output) as record:
                block(
                    run_cases(CaseRunner(opened, instructions, execute), left, record, concurrency)
                )
        figures = report(file)
        output.write(report_text(figures))
        output.write_json(asdict(figures))
        if figures.scored < figures.planned:
            output.note(("The provider failed. Run this again to ask the rest.", "yellow"))
            raise typer.Exit(Exit.FAILED)


def score(
    results: Annotated[Path, Argument(metavar="RESULTS", help="A file that eval wrote.")],
    as_json: Json = False,
) -> None:
    """Report on an eval, finished or not, without asking the model."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.eval_report import report_text
        from callsheet.workbench.evals.report import report
        from callsheet.workbench.evals.results import ResultsFile

        figures = report(ResultsFile.read(results))
        output.write(report_text(figures))
        output.write_json(asdict(figures))


def compare(
    before: Annotated[Path, Argument(metavar="BEFORE", help="A file that eval wrote.")],
    after: Annotated[Path, Argument(metavar="AFTER", help="Another, for the same prompts.")],
    as_json: Json = False,
) -> None:
    """Compare two evals, case by case."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.eval_report import comparison_text
        from callsheet.workbench.evals.report import compare as compare_results
        from callsheet.workbench.evals.results import ResultsFile

        found = compare_results(ResultsFile.read(before), ResultsFile.read(after))
        output.write(comparison_text(found))
        output.write_json(asdict(found))


def case(
    run_id: RunId,
    all_calls: Annotated[
        bool, Option("--all-calls", help="Expect the calls of every reply, for eval --execute.")
    ] = False,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Print a stored run as an eval case, on one line of JSON."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import open_store
        from callsheet.concurrency.blocking import block
        from callsheet.journal.opening import storage_behind
        from callsheet.workbench.evals.stored_runs import as_case

        with open_store(store) as opened:
            document = block(as_case(storage_behind(opened), run_id, all_calls=all_calls))
        output.write(f"{exact_json(document)}\n")
        output.write_json(document)
