"""`callsheet delete`."""

from callsheet.cli.options import Json, RunId, StoreName


def delete(run_id: RunId, store: StoreName = None, as_json: Json = False) -> None:
    """Delete a run for good."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store

        with Store(locate_store(store)) as opened:
            opened.delete(run_id)
        output.write(f"Deleted {run_id}.\n")
        output.write_json({"id": run_id, "status": "deleted"})
