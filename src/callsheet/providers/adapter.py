"""Rewrites tool definitions for one model, and logs what had to change."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from callsheet.providers.codec import Settings
from callsheet.providers.dialects import DIALECTS, Adapted, adapt
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

log = logging.getLogger("callsheet")


class Adapter:
    """Applies a model's schema dialect. Each change to a tool is logged only once."""

    def __init__(self, settings: Settings, *, strict: bool) -> None:
        self._model = settings.model
        self._dialect = DIALECTS[settings.traits.dialect]
        self._traits = settings.traits
        self._strict = strict
        self._logged: set[tuple[str, tuple[str, ...]]] = set()

    def adapt(
        self,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
        *,
        strict: bool = True,
    ) -> Adapted:
        """The definitions as this model takes them. `strict=False` turns strict mode off."""
        traits = self._traits.with_provider_tools(provider_tools)
        if not traits.defers_tools:
            tools = [replace(tool, deferred=False) for tool in tools]
        strict = strict and self._strict and traits.takes_strict
        adapted = adapt(tools, self._dialect, strict=strict)
        if strict and traits.strict_by_mode and self._can_all_be_strict(tools):
            marked = tuple(replace(tool, strict=True) for tool in adapted.definitions)
            return replace(adapted, definitions=marked)
        return adapted

    def _can_all_be_strict(self, tools: Sequence[Definition]) -> bool:
        """Whether holding calls to the schemas as sent would rule out no valid arguments."""
        dialect = replace(self._dialect, strict=replace(self._dialect.loose, strict=True))
        return all(tool.strict for tool in adapt(tools, dialect).definitions)

    def report(self, tools: Sequence[Definition], adapted: Adapted) -> None:
        """Log the changes: at debug level, or as a warning if a tool lost something.

        That is a tool that could not be sent, or that is not strict only because other tools used
        up the provider's budget for strict schemas.
        """
        sent = {tool.name for tool in adapted.definitions}
        warnings = []
        for tool in tools:
            notes = adapted.notes.get(tool.name)
            if not notes or (tool.name, notes) in self._logged:
                continue
            self._logged.add((tool.name, notes))
            line = f"{tool.name}: {'; '.join(notes)}"
            if tool.name not in sent or self._over_strict_budget(tool, notes):
                warnings.append(line)
            else:
                log.debug("For %s, %r", self._model, line)
        if warnings:
            log.warning(
                "Some tools are not strict, or not offered, on %s: %r", self._model, warnings
            )

    def _over_strict_budget(self, tool: Definition, notes: tuple[str, ...]) -> bool:
        """Whether the tool would be strict if it were sent alone.

        Deferred tools do not count, since a catalog that large is never expected to fit.
        """
        if tool.deferred or not any(note.startswith("not strict:") for note in notes):
            return False
        return any(alone.strict for alone in self.adapt([tool]).definitions)
