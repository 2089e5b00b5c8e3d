"""The client that the conformance suite tests: an agent whose model calls what a scenario needs.

The suite gives its server's URL as the last argument, and the scenario in the environment.
"""

import json
import os
import sys
import tempfile
from typing import Any
from urllib.request import urlopen

from callsheet import Agent, Tool
from callsheet.mcp import MCP
from callsheet.testing import ScriptedModel, call

EXAMPLES = {"string": "x", "number": 2, "integer": 2, "boolean": True, "object": {}, "array": []}
# The suite's authorization server compares this with the client's id. Nothing fetches it.
METADATA_DOCUMENT = "https://conformance-test.local/client-metadata.json"


def browse(url: str) -> None:
    """Stand in for the user's browser. The suite's sign-in page only redirects."""
    urlopen(url, timeout=30).close()


def oauth_options(scenario: str, given: dict[str, Any], folder: str) -> Any:
    """What a user would have been told by whoever runs the scenario's server."""
    options = {key: given[key] for key in ("client_id", "client_secret") if key in given}
    if scenario == "auth/basic-cimd":
        options["client_metadata_url"] = METADATA_DOCUMENT
        options["redirect_uri"] = "http://127.0.0.1:0/callback"
    return {**options, "folder": folder, "open_url": browse}


def example_arguments(tool: Tool) -> dict[str, Any]:
    fields = tool.parameters.get("properties", {})
    required = tool.parameters.get("required", [])
    return {name: EXAMPLES.get(fields[name].get("type"), "x") for name in required}


def main(url: str, scenario: str, given: dict[str, Any]) -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        MCP(
            url=url,
            oauth=oauth_options(scenario, given, folder),
            elicit=lambda _: True,
            overrides={"*": {"timeout": 20, "allow_tainted": True}},
        ) as server,
    ):
        wanted = given.get("toolCalls") or [
            {"name": tool.name, "arguments": example_arguments(tool)} for tool in server.tools()
        ]
        model = ScriptedModel(*(call(c["name"], **c["arguments"]) for c in wanted), "Done.")
        for made in Agent(model, [server]).run("Call each tool.").calls:
            print(made.name, made.outcome, made.reason or "")


if __name__ == "__main__":
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT") or "{}")
    main(sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"], context)
