"""One model's quirks on one server."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from callsheet.providers.backend import Choice
from callsheet.tools.provider_tool import ProviderTool

Row: TypeAlias = tuple[str, dict[str, Any]]
"""A pattern sought in a model's name, and the traits of the models that it finds."""


@dataclass(frozen=True, slots=True)
class Traits:
    """The defaults are those of a server that follows its protocol and has no strict mode."""

    dialect: str = "plain"  # a key of `DIALECTS`
    takes_strict: bool = True
    takes_tools: bool = True
    takes_temperature: bool = True
    defers_tools: bool = False  # loads definitions through a search of its own
    context_tokens: int | None = None

    forces_calls: bool = True  # obeys "call some tool"
    forces_named: bool = True  # obeys "call this tool", provided that it forces calls at all
    forbids_calls: bool = True  # obeys "call no tool"
    allows_subset: bool = True
    limits_parallel: bool = True
    constrains_programs: bool = True  # keeps strict, forcing and limits while its code calls tools

    sees_images: bool = True
    result_images: bool = True  # inside a tool's result, and not only in a prompt

    reasons: bool = False  # unless the request says otherwise
    caches_on_request: bool = False  # a server of Chat Completions that reads `cache_control`
    binds_thinking: bool = False  # a signature holds only under the prefix it was made under
    max_tokens_field: str = "max_completion_tokens"
    stream_options: bool = True
    short_ids: bool = False  # a call's id must be nine letters and digits
    user_after_tool: bool = True  # a user message may directly follow a tool message
    reasoning_field: str | None = None  # must be present on every assistant message with calls

    def beside(self, provider_tools: Sequence[ProviderTool]) -> "Traits":
        """What is left of these traits in a request that has these tools."""
        if self.constrains_programs or not any(tool.calls_tools for tool in provider_tools):
            return self
        return replace(self, takes_strict=False, forces_calls=False, limits_parallel=False)

    def accepted(self, choice: Choice) -> Choice:
        """As much of `choice` as this model can be held to."""
        if choice.mode == "none":
            return Choice("none" if self.forbids_calls else "auto")
        forced = choice.mode == "required" and self.forces_calls
        named = self.forces_named if forced and len(choice.names) == 1 else self.allows_subset
        return Choice(
            "required" if forced else "auto",
            choice.names if named else (),
            choice.parallel or not self.limits_parallel,
        )

    def enforces(self, choice: Choice) -> bool:
        return self.forbids_calls if choice.mode == "none" else self.accepted(choice) == choice


@dataclass(frozen=True, slots=True)
class Quirks:
    """Every row that finds a model applies to it, a later one over an earlier."""

    rows: tuple[Row, ...]
    while_reasoning: tuple[Row, ...] = ()

    def traits(self, model: str, extra: Mapping[str, Any]) -> Traits:
        traits = _resolve(self.rows, model)
        if _is_reasoning(extra, by_default=traits.reasons):
            return _resolve((*self.rows, *self.while_reasoning), model)
        return traits


def _resolve(rows: Iterable[Row], model: str) -> Traits:
    found = [traits for pattern, traits in rows if re.search(pattern, model, re.IGNORECASE)]
    return Traits(**{name: value for traits in found for name, value in traits.items()})


def _is_reasoning(extra: Mapping[str, Any], *, by_default: bool) -> bool:
    match extra:
        case {"thinking": {"type": "enabled" | "disabled" as switch}}:
            return bool(switch == "enabled")
        case {"reasoning": {"effort": str(effort)}} | {"reasoning_effort": str(effort)}:
            return effort != "none"
    return by_default
