"""`close()` and `with`, for whatever holds connections."""

from abc import ABC, abstractmethod
from typing import Self

from callsheet.concurrency.blocking import block


class Closing(ABC):
    @abstractmethod
    async def aclose(self) -> None: ...

    def close(self) -> None:
        """Release connections. They are opened again if they are needed again."""
        block(self.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
