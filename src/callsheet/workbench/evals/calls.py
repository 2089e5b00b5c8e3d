"""A call that a model made, and one that a case expects."""

from dataclasses import dataclass
from typing import Protocol

from callsheet.text import JsonObject


@dataclass(frozen=True, slots=True)
class MadeCall:
    """`unreadable` arguments were not JSON. `refusal` is why the tool would not take them."""

    name: str
    arguments: JsonObject
    unreadable: bool = False
    refusal: str | None = None


class ExpectedCall(Protocol):
    @property
    def name(self) -> str: ...

    def mistake(self, call: MadeCall) -> str | None:
        """What is wrong with the arguments of a call to this tool, if anything."""
        ...
