"""One file for each runtime. `build` returns two ways to run a prompt: plain, and streamed."""

from collections.abc import Callable, Coroutine
from typing import Any

Function = Callable[..., Coroutine[Any, Any, str]]
Run = Callable[[str], Coroutine[Any, Any, str]]
