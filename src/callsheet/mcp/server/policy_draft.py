"""Writes a policy for a person to review, from what the servers say of their tools."""

import asyncio
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from callsheet.errors import CallsheetError
from callsheet.mcp.callbacks import Callbacks
from callsheet.mcp.client import MCP, declarations_of, remote_of
from callsheet.mcp.declarations import Hints
from callsheet.mcp.server.policy import ServerPolicy
from callsheet.text import JsonObject, digest, exact_json

_WIDTH = 100
_PLAIN_KEY = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
# Some servers list a tool only for a host that can answer its questions.
_CAPABLE_HOST: JsonObject = {"elicitation": {"form": {}, "url": {}}, "sampling": {}, "roots": {}}

_HEADING = """\
# A policy for `callsheet serve --mcp FILE --policy THIS_FILE`. Review it before you use it: the
# values come from what each server says of itself, and lines after "#|" are the server's own words.
#
# digest     Of the tool's definition. A tool that has changed, or is not listed here, is held back.
# effect     read: changes nothing. idempotent: safe to repeat. write: never repeated unasked.
# untrusted  Its results may hold a stranger's text. After one, each call that is not a read needs
#            approval. Set it on files too, if others write them. On a server, it is for resources
#            and prompts.
#
# You can add conditions on a tool's arguments, in CEL, or `true` for every call:
#
#   deny: args.path.endsWith(".env")            # refuse
#   ask: args.branch == "main"                  # ask for approval
#   allow: args.url == "https://example.com/"   # do not ask just because of untrusted text
#
# and other options of a tool, such as private, origin, once, resource, timeout and rate.
"""
_CHANGES_HEADING = """\
# What is new or has changed. To accept a new entry, copy it into the policy. Of a changed one copy
# only the digest, since the conditions and options that you gave it are not repeated here.
# To refuse a tool for good, give it `deny: true`. Lines after "#|" are the server's own words.
"""


@dataclass(frozen=True, slots=True)
class Draft:
    """`text` is empty if there is nothing to review. `failures` are of servers that it lacks."""

    text: str
    failures: list[str]


async def draft_policy(
    servers: Sequence[MCP], accepted: Mapping[str, ServerPolicy] | None = None
) -> Draft:
    """A policy for the servers, or for what they have beyond the `accepted` one."""
    failures: list[str] = []

    async def section(server: MCP) -> list[str]:
        remote = remote_of(server)
        remote.callbacks = Callbacks(capabilities=lambda: _CAPABLE_HOST)
        async with server:
            try:
                listing = await remote.require_listing()
            except CallsheetError as error:
                failures.append(str(error))
                return []
        return _server(server, listing, (accepted or {}).get(remote.endpoint.label))

    lines = [line for each in await asyncio.gather(*map(section, servers)) for line in each]
    heading = _HEADING if accepted is None else _CHANGES_HEADING
    return Draft("\n".join([heading, "servers:", *lines, ""]) if lines else "", failures)


def _server(server: MCP, listing: Sequence[object], accepted: ServerPolicy | None) -> list[str]:
    remote, declarations = remote_of(server), declarations_of(server).anew(trusted=False)
    definitions = [declarations.definition(tool) for tool in declarations.tools(listing, _unused)]
    proposed = [
        (each, _proposed(each, declarations.overrides_for(each["name"]))) for each in definitions
    ]
    lines = []
    if accepted is None:
        is_untrusted = not proposed or any(options["untrusted"] for _, options in proposed)
        lines.append(f"    untrusted: {json.dumps(is_untrusted)}")
    if (text := remote.instructions) and not (accepted and accepted.accepts_instructions(text)):
        lines += [*_quoted(text, 4), f"    instructions: {digest(text)}"]
    tools = []
    for definition, options in proposed:
        terms = accepted.tools.get(definition["name"]) if accepted else None
        if not (terms and (terms.is_hidden or terms.accepts(definition))):
            news = "" if accepted is None else "  # changed" if terms else "  # new"
            tools += ["", f"      {_key(definition['name'])}:{news}", *_tool(definition, options)]
    lines += ["    tools:", *tools[1:]] if tools else []
    return ["", f"  {_key(remote.endpoint.label)}:", *lines] if lines else []


def _proposed(definition: JsonObject, overrides: JsonObject) -> JsonObject:
    """By the annotations, with the spec's defaults, unless the configuration says otherwise."""
    hints = Hints.of(definition)
    effect = "read" if hints.read_only else "idempotent" if hints.idempotent else "write"
    options = {"effect": effect, "untrusted": hints.open_world}
    return {name: overrides.get(name, value) for name, value in options.items()}


def _tool(definition: JsonObject, options: JsonObject) -> Iterator[str]:
    for text in _words_of(definition):
        yield from _quoted(text, 8)
    yield f"        digest: {digest(definition)}"
    yield f"        effect: {options['effect']}"
    yield f"        untrusted: {json.dumps(options['untrusted'])}"
    if options["effect"] != "read" and Hints.of(definition).destructive:
        yield "        # ask: true  # it may destroy something"


def _words_of(definition: JsonObject) -> Iterator[str]:
    """The tool's parameters, and every description in it, since a model reads them at any depth."""
    shown = [definition.get("description") or definition.get("title") or ""]
    yield str(shown[0])
    parameters = (definition.get("inputSchema") or {}).get("properties")
    for name, schema in parameters.items() if isinstance(parameters, dict) else ():
        about = schema.get("description") if isinstance(schema, dict) else None
        shown.append(about)
        yield f"args.{name}: {about}" if about else f"args.{name}"
    yield from (text for text in dict.fromkeys(_descriptions(definition)) if text not in shown)


def _descriptions(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        if isinstance(text := value.get("description"), str):
            yield text
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _descriptions(item)


def _quoted(text: str, indent: int) -> Iterator[str]:
    """A server's text as comments. No character of it can end a comment, or go unseen."""
    margin = f"{' ' * indent}#| "
    for line in text.splitlines():
        shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in line)
        yield from textwrap.wrap(shown, _WIDTH, initial_indent=margin, subsequent_indent=margin)


def _key(name: str) -> str:
    return name if _PLAIN_KEY.fullmatch(name) else exact_json(name)


async def _unused(name: str, arguments: JsonObject) -> None:
    """The tools are declared only to leave out those that the guard would."""
