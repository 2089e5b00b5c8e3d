"""A `Backend` that moves to a second model while the first is down or overloaded.

No call is repeated by the move. Only a request that failed is sent again, with the results of all
earlier calls in its history, and the failed reply's writes had not started. Each model keeps a
prefix and a conversation of its own, and so its own dialect and its own replies verbatim.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass

from callsheet.events import Retrying
from callsheet.messages import Message, Reply
from callsheet.providers.backend import Backend, Choice, Conversation, Listener, Prefix
from callsheet.providers.errors import ProviderError
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

log = logging.getLogger("callsheet")


class FallbackBackend:
    """Offers only what both models can do, since either may get any request."""

    def __init__(self, names: tuple[str, str], first: Backend, second: Backend) -> None:
        self.first = first
        self._names = names
        self._backends = first, second
        self.defers_tools = first.defers_tools and second.defers_tools
        windows = filter(None, (first.context_tokens, second.context_tokens))
        self.context_tokens = min(windows, default=None)

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> "_Prefix":
        # Both are encoded now, so that an unsupported tool is reported before an outage.
        prefixes = [each.prefix(instructions, tools, provider_tools) for each in self._backends]
        return _Prefix(self._names, prefixes)

    async def aclose(self) -> None:
        for backend in self._backends:
            await backend.aclose()


@dataclass(frozen=True, slots=True)
class _Prefix:
    names: Sequence[str]
    prefixes: Sequence[Prefix]

    def converse(self) -> "_Conversation":
        conversations = [prefix.converse() for prefix in self.prefixes]
        return _Conversation(list(zip(self.names, conversations, strict=True)))

    def enforces(self, choice: Choice) -> bool:
        return all(prefix.enforces(choice) for prefix in self.prefixes)


@dataclass(slots=True)
class _Conversation:
    """Stays with the model that answered last, so that an outage's retries are paid for once."""

    models: list[tuple[str, Conversation]]

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        (name, current), (other_name, other) = self.models
        try:
            return await current.reply(messages, choice, listener)
        except ProviderError as error:
            # Only the model that paused a reply can continue it.
            if not _is_outage(error) or isinstance(messages[-1], Reply):
                raise
            outage = error
        log.warning("Moving from %s to %s. %s", name, other_name, outage)
        listener(Retrying(f"{name} is unavailable, so {other_name} is asked", 1, 0.0))
        self.models.reverse()
        try:
            return await other.reply(messages, choice, listener)
        except ProviderError as error:
            raise ProviderError(
                f"{error} {other_name} was asked because {name} had failed: {outage}",
                kind=error.kind,
                status=error.status,
                retryable=error.retryable or outage.retryable,
                retry_after=error.retry_after,
            ) from None


def _is_outage(error: ProviderError) -> bool:
    """A bad key, request or certificate is a mistake, which another model would only hide."""
    return error.kind in ("server", "rate_limit") or (
        error.kind == "connection" and error.retryable
    )
