"""`callsheet case`."""

from typing import Annotated

from typer import Option

from callsheet.cli.options import Json, RunId, StoreName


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
        from callsheet.cli.documents import exact_text
        from callsheet.cli.stores import locate_store
        from callsheet.concurrency.blocking import block
        from callsheet.store import Store, storage_behind
        from callsheet.workbench.evals.stored import as_case

        with Store(locate_store(store)) as opened:
            document = block(as_case(storage_behind(opened), run_id, all_calls=all_calls))
        output.write(f"{exact_text(document)}\n")
        output.write_json(document)
