"""Tools as one model is offered them, and what the developer is told of the changes."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from callsheet.providers.codec import Settings
from callsheet.providers.dialects import DIALECTS, Adapted, adapt
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

log = logging.getLogger("callsheet")


class Adapter:
    """Applies a model's dialect, and logs what it changes in a tool only once."""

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
        traits = self._traits.beside(provider_tools)
        if not traits.defers_tools:
            tools = [replace(tool, deferred=False) for tool in tools]
        return adapt(tools, self._dialect, strict=strict and self._strict and traits.takes_strict)

    def report(self, tools: Sequence[Definition], adapted: Adapted) -> None:
        """A tool that is set aside, or that is not strict only because of others, is a warning."""
        sent = {tool.name for tool in adapted.definitions}
        warnings = []
        for tool in tools:
            notes = adapted.notes.get(tool.name)
            if not notes or (tool.name, notes) in self._logged:
                continue
            self._logged.add((tool.name, notes))
            line = f"{tool.name}: {'; '.join(notes)}"
            if tool.name not in sent or self._crowded_out(tool, notes):
                warnings.append(line)
            else:
                log.debug("For %s, %r", self._model, line)
        if warnings:
            log.warning(
                "Some tools are not strict, or not offered, on %s: %r", self._model, warnings
            )

    def _crowded_out(self, tool: Definition, notes: tuple[str, ...]) -> bool:
        """No budget is expected to stretch to a catalog so large that it is deferred."""
        if tool.deferred or not any(note.startswith("not strict:") for note in notes):
            return False
        return any(alone.strict for alone in self.adapt([tool]).definitions)
