"""The guard's policy: which tools a person has accepted, and on what terms.

A policy decides nothing itself. It becomes options of each tool, which the gate enforces.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from callsheet.calls import Call
from callsheet.errors import ToolError, UsageError
from callsheet.mcp.server.conditions import Condition, Undecided
from callsheet.text import JsonObject, digest
from callsheet.tools.tool import Tool
from callsheet.tools.wording import suggestion

ANY_DIGEST = "any"


@dataclass(frozen=True, slots=True)
class ToolPolicy:
    """The terms for one tool. A condition with no answer counts against the call.

    Attributes:
        place: The file and line, for messages.
        digest: That of the definition that the person accepted.
        options: Options of `tool`.
        is_hidden: Every call would be denied, so it is not offered.
        deny: If one of these is true, the call is refused.
        ask: If one of these is true, the call needs approval.
        allow: If one of these is true, untrusted content is no reason to ask.
    """

    place: str
    digest: str
    options: JsonObject = field(default_factory=dict)
    is_hidden: bool = False
    deny: Sequence[Condition] = ()
    ask: Sequence[Condition] = ()
    allow: Sequence[Condition] = ()

    def accepts(self, definition: JsonObject) -> bool:
        return self.digest in (ANY_DIGEST, digest(definition))

    def applied(self, tool: Tool, namespace: str | None) -> Tool:
        """The tool on these terms. Raises `UsageError` if they do not fit its parameters."""
        self._check_names(tool)
        options: dict[str, Any] = {"namespace": namespace, **self.options}
        if (self.deny and tool.options.authorize) or (self.ask and tool.options.approval):
            raise UsageError("its condition would replace a check in `overrides`. Keep only one.")
        if self.deny:
            options["authorize"] = self._authorize
        if self.ask and not options.get("approval"):
            options["approval"] = self._reason_to_ask
        governed = tool.with_options(**options)
        governed.invoker.allows = self._allows if self.allow else None
        return governed

    def _check_names(self, tool: Tool) -> None:
        """A misspelt name in `has(args.NAME)` would switch its condition off without a word."""
        known = tool.invoker.signature.names
        for condition in (*self.deny, *self.ask, *self.allow) if known else ():
            for name in condition.arguments.difference(known):
                hint = suggestion(name, known)
                raise UsageError(f"`{condition}` reads {name!r}, which is not a parameter.{hint}")

    def _authorize(self, call: Call) -> bool:
        if finding := _finding(self.deny, call.arguments):
            raise ToolError(f"the policy denies it when {finding}.")
        return True

    def _reason_to_ask(self, call: Call) -> str | bool:
        finding = _finding(self.ask, call.arguments)
        return f"the policy asks when {finding}" if finding else False

    def _allows(self, arguments: Mapping[str, Any]) -> bool:
        for condition in self.allow:
            with suppress(Undecided):
                if condition.holds(arguments):
                    return True
        return False


@dataclass(frozen=True, slots=True)
class ServerPolicy:
    """The terms for one server.

    Attributes:
        tools: By the name that the server gives each.
        prefix: Whether the names of its tools and prompts begin with its own.
        untrusted: The tool option of that name, for its resources and prompts.
        private: The same.
        instructions: The digest of the instructions that the person accepted.
    """

    tools: Mapping[str, ToolPolicy] = field(default_factory=dict)
    prefix: bool = True
    untrusted: bool = True
    private: bool = False
    instructions: str | None = None

    def accepts_instructions(self, text: str) -> bool:
        return self.instructions in (ANY_DIGEST, digest(text))


def _finding(conditions: Sequence[Condition], arguments: Mapping[str, Any]) -> str | None:
    """The first condition that is not false, in words."""
    for condition in conditions:
        try:
            if condition.holds(arguments):
                return f"`{condition}`"
        except Undecided as error:
            return f"`{condition}`, which cannot be checked for this call ({error})"
    return None
