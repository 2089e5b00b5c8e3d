"""A protocol with no transport, for an application that makes its own requests."""

import json
from base64 import b64encode
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from callsheet.errors import UsageError
from callsheet.messages import Reply, Results
from callsheet.providers.adapter import Adapter
from callsheet.providers.codec import Settings
from callsheet.providers.errors import ProviderError
from callsheet.providers.media import fitted
from callsheet.providers.presets import PRESETS, preset_for
from callsheet.providers.reader import ReplyReader
from callsheet.providers.writer import filler_before, with_accepted_ids
from callsheet.text import JsonObject, camel_case
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool
from callsheet.tools.wording import shorten

_ARGUMENTS = ("input", "args", "arguments")  # the model's own JSON, which no SDK changes
_ADDED_BY_SDKS = ("parsed", "parsed_arguments", "parsed_output")  # and refused in a request


class Translator:
    """Writes tools and messages for a vendor's SDK, and reads that SDK's responses."""

    def __init__(
        self, protocol: str, tools: Sequence[Definition], provider_tools: Sequence[ProviderTool]
    ) -> None:
        provider, _, model = str(protocol).partition(":")
        if provider not in PRESETS:
            raise UsageError(f"{protocol!r} is no protocol. Give one of: {', '.join(PRESETS)}.")
        preset = preset_for(provider, model)
        settings = Settings(model, stream=False, traits=preset.quirks.traits(model, {}))
        adapter = Adapter(settings, strict=True)
        self._provider = provider
        self._codec = preset.codec(settings)
        self._adapted = adapter.adapt(tools, provider_tools)
        self._tools = to_json(self._codec.tools(self._adapted.definitions, provider_tools))
        adapter.report(tools, self._adapted)

    def tools(self) -> list[JsonObject]:
        """A new copy each time, since SDKs change what they are given."""
        return list(json.loads(self._tools))

    def read(self, response: Any) -> Reply:
        """The reply in an SDK's response object, or in its dict."""
        reader = ReplyReader(self._codec, self._provider, "application/json")
        if self._codec.history_field == "contents":
            # Gemini's SDK renames keys, and its own tools put any JSON in `response`.
            body = _as_sent(_as_dict(response), camel_case, (*_ARGUMENTS, "response"))
        else:
            body = _as_sent(_as_dict(response), str, _ARGUMENTS)
        try:
            reader.feed(json.dumps(body, default=str).encode())
            _, reply = reader.finish()
        except ProviderError as error:
            if error.kind not in ("bad_reply", "connection"):
                raise
            raise UsageError(
                f"This cannot be read as a whole {self._provider} response. Check the protocol, "
                f"and for a stream pass the SDK's final response. {shorten(str(error), 100)}"
            ) from error
        restore = self._adapted.restore
        calls = (
            call if call.fault else replace(call, arguments=restore(call.name, call.arguments))
            for call in reply.calls
        )
        return replace(reply, calls=tuple(calls))

    def write(self, reply: Reply, results: Results | None) -> list[JsonObject]:
        """The messages that the application appends to its history for this turn."""
        codec = self._codec
        reply = with_accepted_ids(codec, reply, own=True)
        items = codec.own_reply(reply)
        if results:
            results = with_accepted_ids(codec, fitted(results, codec.settings.traits), own=True)
            for item in codec.results(results, codec.callers(reply)):
                items += [*filler_before(codec, items[-1].get("role"), item), item]
        return list(json.loads(to_json(items)))


def response_id(response: Any) -> str | None:
    """The id that the provider gave a response, in an SDK's object or its dict."""
    for name in ("id", "responseId", "response_id"):
        found = (
            response.get(name) if isinstance(response, Mapping) else getattr(response, name, None)
        )
        if found and isinstance(found, str):
            return found
    return None


def _as_dict(response: Any) -> Mapping[str, Any]:
    if hasattr(response, "model_dump"):
        response = response.model_dump(by_alias=True, warnings=False)
    if not isinstance(response, Mapping):
        raise UsageError(
            f"Pass the SDK's response object or its dict, not a {type(response).__name__}."
        )
    return response


def _as_sent(value: Any, spell: Callable[[str], str], verbatim: tuple[str, ...]) -> Any:
    """Undo an SDK's parsing, which adds fields, decodes signatures and renames keys."""
    if isinstance(value, Mapping):
        return {
            spell(key): item if key in verbatim else _as_sent(item, spell, verbatim)
            for key, item in value.items()
            if item is not None and key not in _ADDED_BY_SDKS
        }
    if isinstance(value, list):
        return [_as_sent(item, spell, verbatim) for item in value]
    return b64encode(value).decode() if isinstance(value, bytes) else value
