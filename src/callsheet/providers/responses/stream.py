"""The items of a streamed response, each of which is added and later done."""

from dataclasses import dataclass

from callsheet.messages import ToolCall
from callsheet.providers.errors import ProviderError
from callsheet.providers.responses.items import call_of, is_call
from callsheet.text import JsonObject


@dataclass(slots=True, eq=False)
class _Slot:
    item: JsonObject
    index: int | None


class ItemAssembler:
    """Keeps items in the order they began, whether or not the server numbers them."""

    def __init__(self) -> None:
        self._slots: list[_Slot] = []
        self._calls: list[_Slot] = []
        self._open: list[_Slot] = []
        self._announced: list[ToolCall] = []
        self._announcing = True

    def begin(self, item: JsonObject, index: int | None) -> list[ToolCall]:
        """Returns the calls that are now certain to be whole, as `end` does."""
        self._open.append(self._add(item, index))
        return self._announce()

    def end(self, item: JsonObject, index: int | None) -> list[ToolCall]:
        alike = [slot for slot in self._open if slot.item["type"] == item["type"]]
        if alike:
            slot = next((slot for slot in alike if slot.index == index), alike[0])
            slot.item = item
            self._open.remove(slot)
        else:
            self._add(item, index)
        return self._announce()

    def finish(self, output: list[JsonObject]) -> list[JsonObject]:
        """`output`, the closing event's list, counts only if the stream left something out.

        Some servers send it empty, and others give its calls new ids.
        """
        if not self._open and len(self._slots) >= len(output):
            return [slot.item for slot in self._slots]
        calls = [call_of(item) for item in output if is_call(item)]
        if not output or calls[: len(self._announced)] != self._announced:
            raise ProviderError(
                "The stream's end does not match its items", kind="bad_reply", retryable=True
            )
        return output

    def _add(self, item: JsonObject, index: int | None) -> _Slot:
        self._slots.append(slot := _Slot(item, index))
        if is_call(item):
            self._calls.append(slot)
        return slot

    def _announce(self) -> list[ToolCall]:
        start = len(self._announced)
        while self._announcing and len(self._announced) < len(self._calls) - 1:
            slot = self._calls[len(self._announced)]
            if slot in self._open:
                break
            if (call := call_of(slot.item)).fault:
                self._announcing = False
            else:
                self._announced.append(call)
        return self._announced[start:]
