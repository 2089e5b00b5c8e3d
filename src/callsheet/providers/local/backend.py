"""The embedded model as a `Backend`. It generates on a thread, and emits events on the loop."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from typing import TYPE_CHECKING, Self

from callsheet.concurrency.threads import in_thread
from callsheet.errors import UsageError
from callsheet.messages import Message, Reply
from callsheet.providers.backend import Choice, Listener, Prefix
from callsheet.providers.local.prompt import Request, as_text_only
from callsheet.tools.definition import Definition
from callsheet.tools.provider_tool import ProviderTool

if TYPE_CHECKING:
    from callsheet.events import TextDelta
    from callsheet.messages import ToolCall
    from callsheet.providers.local.engine import Engine

DEFAULT_SOURCE = "HuggingFaceTB/SmolLM2-1.7B-Instruct"

_DEFAULT_MAX_TOKENS = 512
_EXTRA = (
    "filelock",
    "huggingface_hub",
    "jinja2",
    "llguidance",
    "ml_dtypes",
    "numpy",
    "onnx",
    "onnxruntime",
    "platformdirs",
    "safetensors",
    "tqdm",
)


class LocalBackend:
    """`source` is a Hugging Face repository or a folder. It is not read until the first request."""

    defers_tools = False
    context_tokens: int | None = None  # known only once loaded, and reported when it is exceeded

    def __init__(
        self, source: str | None, max_tokens: int | None = None, temperature: float | None = None
    ) -> None:
        if missing := [name for name in _EXTRA if find_spec(name) is None]:
            raise UsageError(
                f"The embedded model needs {', '.join(missing)}. "
                'In a clone of callsheet, run: pip install ".[local]"'
            )
        self._source = source or DEFAULT_SOURCE
        self._max_tokens = max_tokens or _DEFAULT_MAX_TOKENS
        self._temperature = temperature or 0.0
        self._engine: Engine | None = None

    def prefix(
        self,
        instructions: str | None,
        tools: Sequence[Definition],
        provider_tools: Sequence[ProviderTool] = (),
    ) -> Prefix:
        if provider_tools:
            raise UsageError(
                "The embedded model has no provider-run tools. Remove them, or use a hosted model."
            )
        return _Prefix(self, instructions, tuple(tools))

    async def aclose(self) -> None:
        self._engine = None

    async def reply(self, request: Request, listener: Listener) -> Reply:
        engine = self._engine = self._engine or await in_thread(_load, self._source)
        from callsheet.providers.local.engine import Generation
        from callsheet.providers.local.reply import ReplyGenerator

        generation = Generation(self._max_tokens, self._temperature)
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[TextDelta | ToolCall | None] = asyncio.Queue()

        def emit(event: "TextDelta | ToolCall") -> None:
            loop.call_soon_threadsafe(events.put_nowait, event)

        work = loop.create_task(in_thread(ReplyGenerator(engine, request, generation, emit).reply))
        work.add_done_callback(lambda _: events.put_nowait(None))
        try:
            while event := await events.get():
                listener(event)
            return replace(work.result(), model=self._source)
        finally:
            generation.cancelled.set()
            work.cancel()


def _load(source: str) -> "Engine":
    from callsheet.providers.local.engine import load  # a slow import, so also on the thread

    return load(source)


@dataclass(frozen=True, slots=True)
class _Prefix:
    """Also the `Conversation`, since the engine finds a shared prefix by comparing tokens."""

    backend: LocalBackend
    instructions: str | None
    tools: tuple[Definition, ...]

    def enforces(self, choice: Choice) -> bool:
        return True

    def converse(self) -> Self:
        return self

    async def reply(self, messages: Sequence[Message], choice: Choice, listener: Listener) -> Reply:
        request = Request(self.instructions, self.tools, as_text_only(messages), choice)
        return await self.backend.reply(request, listener)
