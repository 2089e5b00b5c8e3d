"""`Model`: which model to ask, and how to reach it."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from callsheet.concurrency.blocking import block
from callsheet.concurrency.closing import Closing
from callsheet.errors import UsageError
from callsheet.messages import Reply, ToolCall
from callsheet.providers.backend import Backend, Choice
from callsheet.providers.codec import Settings
from callsheet.providers.fallback import FallbackBackend
from callsheet.providers.hosted import HostedBackend
from callsheet.providers.http.auth import Headers, Key
from callsheet.providers.presets import PRESETS, preset_for
from callsheet.providers.prompts import PromptInput, as_prompt
from callsheet.providers.quirks import Effort
from callsheet.tools.catalog import Catalog, listed
from callsheet.tools.provider_tool import ProviderTool

_Tools: TypeAlias = Iterable[Callable[..., Any] | ProviderTool]


class Model(Closing):
    """A model, safe to share between agents, threads and event loops.

    Args:
        name: `"PROVIDER:NAME"`, like `"openai:gpt-6-luna"`, or `"local"` for the embedded model.
        base_url: Another server that speaks the protocol, written as for the vendor's SDK.
        api_key: By default, from the vendor's environment variable. `""` sends none. It may be a
            function, plain or async, which is asked before each attempt.
        headers: More headers for every request, or a function like `api_key` that returns them.
        stream: Whether to stream replies.
        max_tokens: The most tokens that one reply may have.
        context_tokens: The size of the context window, if it is not known or should seem smaller.
        temperature: Sent only if given. For a model known to reject it, it raises `UsageError`.
        effort: How much the model reasons, from `"none"` to `"max"`. The nearest level that the
            model takes is sent.
        extra: More fields for the body of every request.
        strict: Whether to use the provider's strict mode, for each tool whose schema allows it.
        recover_calls: Whether a reply that is only a call written as text counts as that call.
        retries: How many times a request is retried after a transient failure.
        timeout: The seconds without data after which a connection counts as stalled.
        fallback: The model to ask, or its name, once this one's retries end in an outage or an
            overload.
    """

    name: str
    _backend: Backend

    def __init__(
        self,
        name: str,
        *,
        base_url: str | None = None,
        api_key: Key | None = None,
        headers: Headers | None = None,
        stream: bool = True,
        max_tokens: int | None = None,
        context_tokens: int | None = None,
        temperature: float | None = None,
        effort: Effort | None = None,
        extra: Mapping[str, Any] | None = None,
        strict: bool = True,
        recover_calls: bool = False,
        retries: int = 3,
        timeout: float = 600.0,
        fallback: "Model | str | None" = None,
    ) -> None:
        provider, model = _parse_name(name)
        _check_counts(max_tokens=max_tokens, context_tokens=context_tokens)
        _check_numbers(temperature, retries, timeout)
        _check_types(base_url, extra, fallback)
        self.name = name
        if provider == "local":
            if base_url or api_key or extra or headers or effort:
                raise UsageError(
                    "A local model runs in this process and takes no base_url, api_key or extra, "
                    "and no headers or effort. For a server on this machine, use a name like "
                    "'ollama:NAME' or 'vllm:NAME'."
                )
            from callsheet.providers.local import LocalBackend

            self._backend = LocalBackend(
                model or None, max_tokens=max_tokens, temperature=temperature
            )
        else:
            preset = preset_for(provider, model)
            extra = dict(extra or {})
            traits = preset.quirks.traits(model, _model_fields(extra), effort)
            if temperature is not None and not traits.takes_temperature:
                raise UsageError(
                    f"{model} rejects a temperature, as recent models do, above all while they "
                    "reason. Leave temperature= out."
                )
            settings = Settings(model, stream, max_tokens, temperature, extra, traits, effort)
            self._backend = HostedBackend(
                preset.codec(settings),
                preset.endpoint(base_url, api_key, model),
                headers={} if headers is None else headers,
                strict=strict,
                recover_calls=recover_calls,
                retries=retries,
                timeout=timeout,
            )
        if context_tokens is not None:
            self._backend.context_tokens = context_tokens
        if fallback is not None:
            second = fallback if isinstance(fallback, Model) else Model(fallback)
            self._backend = FallbackBackend((name, second.name), self._backend, second._backend)

    def reply(self, prompt: PromptInput, *, tools: _Tools = ()) -> Reply:
        """Make one request, without an agent. The reply's calls are neither validated nor run.

        Args:
            prompt: A string, or a list of strings, `Image`s and `Document`s.
            tools: The functions, `Tool`s and `ProviderTool`s to offer.

        Raises:
            ProviderError: The request failed.
        """
        return block(self.areply(prompt, tools=tools))

    async def areply(self, prompt: PromptInput, *, tools: _Tools = ()) -> Reply:
        """The async form of `reply`: make one request, and run none of its calls."""
        catalog, provider_tools = _split_tools(tools)
        definitions = [catalog.definition(tool) for tool in catalog.tools]
        prefix = self._backend.prefix(None, definitions, provider_tools)
        reply = await prefix.converse().reply([as_prompt(prompt)], Choice(), lambda _: None)
        return replace(reply, calls=_with_names_and_ids(reply.calls, catalog))

    def explain(self, tools: _Tools) -> dict[str, tuple[str, ...]]:
        """Say how each tool's schema is changed for this model, without making a request.

        Args:
            tools: The tools that would be offered together, since they share the limits of strict
                mode.

        Returns:
            Notes by tool name: each change, and any reason why the tool is not strict. A tool that
                is sent as it is has no notes.
        """
        catalog, provider_tools = _split_tools(tools)
        definitions = {tool.full_name: catalog.definition(tool) for tool in catalog.tools}
        notes: Mapping[str, tuple[str, ...]] = {}
        own = self._backend.first if isinstance(self._backend, FallbackBackend) else self._backend
        if isinstance(own, HostedBackend):
            notes = own.adapter.adapt(list(definitions.values()), provider_tools).notes
        return {name: notes.get(sent.name, ()) for name, sent in definitions.items()}

    async def aclose(self) -> None:
        """Release connections and memory. A later request takes them again."""
        await self._backend.aclose()

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"


def _parse_name(name: str) -> tuple[str, str]:
    provider, _, model = str(name).partition(":")
    if provider == "local" or (provider in PRESETS and model.strip()):
        return provider, model.strip()
    forms = ", ".join(f"'{known}:NAME'" for known in PRESETS)
    raise UsageError(
        f"{name!r} does not name a provider and a model. "
        f"Write {forms}, 'local' or 'local:REPO_OR_FOLDER'."
    )


def _model_fields(extra: Mapping[str, Any]) -> Mapping[str, Any]:
    """The fields of `extra` that the model reads. Converse has them in an object of their own."""
    nested = extra.get("additionalModelRequestFields")
    return nested if isinstance(nested, Mapping) else extra


def _check_types(base_url: object, extra: object, fallback: object) -> None:
    """The errors do not quote the values, which may hold a secret."""
    if not isinstance(base_url, str | None):
        raise UsageError(f"base_url must be a str, not a {type(base_url).__name__}.")
    if not isinstance(fallback, Model | str | None):
        raise UsageError(
            f"fallback must be a Model or a model's name, not a {type(fallback).__name__}. "
            "For more than one, give that model a fallback of its own."
        )
    if not isinstance(extra, Mapping | None):
        raise UsageError(f"extra must be a dict of fields, not a {type(extra).__name__}.")


def _check_counts(**counts: int | None) -> None:
    for option, count in counts.items():
        if count is not None and not (isinstance(count, int) and count > 0):
            raise UsageError(f"{option} must be a whole number above 0, not {count!r}.")


def _check_numbers(temperature: float | None, retries: int, timeout: float) -> None:
    if temperature is not None and not (
        isinstance(temperature, int | float) and 0 <= temperature < float("inf")
    ):
        raise UsageError(f"temperature must be a number, 0 or more, not {temperature!r}.")
    if not (isinstance(retries, int) and retries >= 0):
        raise UsageError(f"retries must be a whole number, 0 or more, not {retries!r}.")
    if not (isinstance(timeout, int | float) and 0 < timeout < float("inf")):
        raise UsageError(f"timeout must be a number of seconds above 0, not {timeout!r}.")


def _split_tools(tools: _Tools) -> tuple[Catalog, list[ProviderTool]]:
    given = listed(tools)
    ours = Catalog(tool for tool in given if not isinstance(tool, ProviderTool))
    return ours, [tool for tool in given if isinstance(tool, ProviderTool)]


def _with_names_and_ids(calls: Iterable[ToolCall], catalog: Catalog) -> tuple[ToolCall, ...]:
    """The calls with their tools' full names in place of wire names, and with unique ids."""
    by_id: dict[str, ToolCall] = {}
    for position, call in enumerate(calls, 1):
        call_id = call.id or f"call_{position}"
        while call_id in by_id:
            call_id += f"_{position}"
        tool = catalog.find(call.name)
        by_id[call_id] = replace(call, id=call_id, name=tool.full_name if tool else call.name)
    return tuple(by_id.values())


def backend_of(model: Model) -> Backend:
    """What sends a model's requests. It is not part of the public API."""
    return model._backend


def set_backend(model: Model, backend: Backend) -> None:
    """Give a backend to a subclass that does not call `Model.__init__`. Not public either."""
    model._backend = backend
