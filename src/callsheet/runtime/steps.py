"""What a run does next, as a pure function of its state."""

from callsheet.journal.records import Ended
from callsheet.journal.state import RunState
from callsheet.messages import Message, Prompt, Reply

_MOST_CORRECTIONS = 2

_CALL_AGAIN = Prompt("Your tool call did not come through. Make it again, or answer in text.")
_GO_ON = Prompt("Go on from where you stopped.")
_CUT_SHORT = {
    "length": "the reply was cut off by the model's token limit",
    "refusal": "the model or its provider refused to answer",
    "invalid": "the model kept failing to make a valid call",
}


def next_step(state: RunState, *, just_resumed: bool) -> Ended | Prompt | None:
    """With no call open: the run's end, or a prompt that it needs, or `None` to ask the model."""
    last = state.messages[-1]
    if state.final:
        return Ended("done")
    if not isinstance(last, Reply) or last.stop == "pause":
        return None
    if last.stop == "end":
        return Ended("done")
    if last.stop == "invalid" and (just_resumed or _may_correct(state.messages, _CALL_AGAIN)):
        return _CALL_AGAIN
    return _GO_ON if just_resumed else Ended("stopped", _CUT_SHORT[last.stop])


def _may_correct(messages: list[Message], correction: Prompt) -> bool:
    return messages[-2 * _MOST_CORRECTIONS :].count(correction) < _MOST_CORRECTIONS
