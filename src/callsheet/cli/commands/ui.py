"""`callsheet ui`."""

from contextlib import suppress
from typing import Annotated

from typer import Option

from callsheet.cli.options import By, Json, StoreName


def ui(
    port: Annotated[
        int, Option("--port", metavar="N", min=0, max=65535, help="By default, a free one.")
    ] = 0,
    by: By = None,
    store: StoreName = None,
    as_json: Json = False,
) -> None:
    """Browse runs and decide on calls in a local web page."""
    from callsheet.cli.output import command_output

    with command_output(as_json=as_json) as output:
        import asyncio

        from callsheet.cli.approvals import user_name
        from callsheet.cli.stores import locate_store
        from callsheet.store import Store, storage_behind
        from callsheet.viewer.server import serve

        def announce(url: str) -> None:
            output.write(f"{url}\n")
            output.write_json({"url": url})
            output.note(("Whoever has this address can approve calls. Ctrl-C stops.", "dim"))

        with Store(locate_store(store)) as opened, suppress(KeyboardInterrupt):
            asyncio.run(serve(storage_behind(opened), port, by or user_name(), announce))
