"""What a run does next, as a pure function of its state."""

from callsheet.journal.records import Ended
from callsheet.journal.state import RunState
from callsheet.messages import Reply
from callsheet.providers.backend import Choice
from callsheet.runtime.choices import in_words
from callsheet.runtime.output import Output

LAST_ANSWER = "You can make no more calls. Answer as well as you can with what you have."

_MOST_CORRECTIONS = 2
_GO_ON = "Go on from where you stopped."
_CALL_AGAIN = "Your tool call did not come through. Make it again, or answer in text."
_CUT_SHORT = {
    "length": "the reply was cut off by the model's token limit",
    "refusal": "the model or its provider refused to answer",
}


def next_step(state: RunState, choice: Choice, output: Output | None) -> Ended | str | None:
    """With no call open: the run's end, or what to tell the model first, or `None` to just ask."""
    last = state.messages[-1]
    if state.final:
        return Ended("done")
    if not isinstance(last, Reply) or state.is_paused:
        return None
    if state.was_stopped:
        return _GO_ON
    if last.stop in _CUT_SHORT:
        return Ended("stopped", _CUT_SHORT[last.stop])
    if last.stop == "invalid":
        return _correct(state, _CALL_AGAIN, "the model kept failing to make a valid call")
    if choice.mode == "required":
        return _correct(state, in_words(choice), "the model did not make the call required of it")
    if correction := output and output.correction(last.text):
        return _correct(state, correction, "the model gave no answer of the output type")
    return Ended("done")


def _correct(state: RunState, correction: str, reason: str) -> Ended | str:
    return correction if state.fruitless <= _MOST_CORRECTIONS else Ended("stopped", reason)
