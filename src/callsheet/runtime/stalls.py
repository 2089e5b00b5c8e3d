"""Noticing a model that goes round in circles."""

from collections import deque
from collections.abc import Sequence

from callsheet.journal.calls import CallState

_REMEMBERED_TURNS = 4
_WARN_AT = 2
_STOP_AT = 4

WARNING = (
    "[You have made this call before and got this same result. "
    "Do something different, or answer with what you have.]"
)


class Stalls:
    """Counts the turns in a row whose calls and results had all been seen just before."""

    def __init__(self) -> None:
        self._recent: deque[list[object]] = deque(maxlen=_REMEMBERED_TURNS)
        self._streak = 0

    def observe(self, batch: Sequence[CallState]) -> None:
        turn: list[object] = [
            (call.proposal.arguments, call.proposal.name, call.finished.text, call.finished.images)
            for call in batch
            if call.finished
        ]
        is_stale = all(any(call in earlier for earlier in self._recent) for call in turn)
        self._streak = self._streak + 1 if is_stale else 0
        self._recent.append(turn)

    @property
    def deserves_warning(self) -> bool:
        return self._streak >= _WARN_AT

    @property
    def reason_to_stop(self) -> str | None:
        if self._streak < _STOP_AT:
            return None
        return "no progress: the model kept repeating the same calls with the same results"
