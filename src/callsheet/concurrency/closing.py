"""`close()`, `with` and `async with` for objects that hold connections."""

from abc import ABC, abstractmethod
from typing import Self

from callsheet.concurrency.blocking import block


class Closing(ABC):
    """A base class that derives `close` and both kinds of context manager from `aclose`."""

    @abstractmethod
    async def aclose(self) -> None:
        """The async form of `close`."""

    def close(self) -> None:
        """Release the connections and processes that this object holds.

        Leaving a `with` block does the same. They are opened again if the object is used again.
        """
        block(self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
