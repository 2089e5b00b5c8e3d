"""Shows a run's events in the terminal as they happen."""

import json
import time

from rich.text import Text

from callsheet import events
from callsheet.calls import Call
from callsheet.cli.formatting import answer, one_line, scrubbed, scrubbed_arguments, scrubbed_json
from callsheet.cli.output import Output
from callsheet.cli.user_frame import user_frame
from callsheet.errors import ToolError, describe
from callsheet.journal.run import Run
from callsheet.messages import Reply, Results
from callsheet.text import printable

_MAX_CHARS = 200
_MARGIN = " " * 10  # the width of a line's time and mark


class Display:
    """Prints the model's text, a timed line as each call starts and ends, and a spinner.

    Text is streamed only to a terminal. A pipe gets each answer once it is complete, because
    unfinished text may turn out to be a preamble to calls, or be discarded by a retry, and what
    was written to a pipe cannot be taken back.
    """

    def __init__(self, output: Output) -> None:
        self._output = output
        output.shows_calls = True
        self._streams = output.is_terminal and not output.as_json
        self._start = time.monotonic()
        self._mid_line = False
        self._has_replied = False
        self._running: dict[str, Call] = {}
        self._indents: dict[str | None, str] = {}  # call id -> indent of its nested calls
        self._spinner = output.console.status("")

    def show(self, event: events.Event | Run) -> None:
        """Print one event, or the outcome of the finished run."""
        match event:
            case events.TextDelta(text) if self._streams:
                self._write(text)
            case events.Replied(reply):
                self._replied(reply)
            case events.Retrying(reason, _, delay):
                self._line("↻", "yellow", f"trying again in {delay:.1f}s", f": {reason}")
            case events.ProviderCalled(provided):
                self._line("◆", "blue", provided.name, f" {scrubbed_json(provided.arguments)}")
            case events.PrefixChanged(cause):
                self._line("≡", "blue", "", cause)
            case events.CallStarted(call):
                self._call_started(call)
            case events.CallProgress(call_id, fraction, message) if call_id in self._running:
                percent = "" if fraction is None else f"{fraction:.0%}"
                self._spin(f"{self._running[call_id].name} {percent} {scrubbed(message or '')}")
            case events.CallWaiting(call) if call.waits_for == "result":
                self._running.pop(call.id, None)
                mark = f"{self._indents.get(call.parent, '')}…"
                self._line(mark, "yellow", call.name, f"{_arguments(call)} waits for its result")
            case events.CallFinished(call):
                self._call_finished(call)
            case Run():
                self._ended(event)

    def close(self) -> None:
        """Stop the spinner and end any unfinished line."""
        self._spinner.stop()
        self._end_line()

    def _replied(self, reply: Reply) -> None:
        self._has_replied = True
        if reply.text and not self._streams:
            if reply.calls:
                self._line("·", "dim", "", reply.text)
            else:
                self._write(reply.text)
        self._end_line()

    def _call_started(self, call: Call) -> None:
        self._running[call.id] = call
        indent = self._indents.get(call.parent, "")
        self._indents[call.id] = indent + "  "
        self._line(f"{indent}→", "cyan", call.name, _arguments(call))
        self._spin_for_calls()

    def _call_finished(self, call: Call) -> None:
        self._running.pop(call.id, None)
        indent = self._indents.get(call.parent, "")
        took = f" in {call.duration:.2f}s" if call.duration else ""
        summary = f"{_arguments(call)} {call.outcome}{took}"
        if call.outcome == "ok":
            self._line(f"{indent}✓", "green", call.name, summary)
            room = self._output.console.width - len(_MARGIN + indent)
            self._detail(indent, scrubbed_json(call.value), room)
        else:
            self._line(f"{indent}✗", "red", call.name, summary)
            self._explain_failure(call, indent)
        self._spin_for_calls()

    def _explain_failure(self, call: Call, indent: str) -> None:
        self._detail(indent, call.reason or "", 2 * _MAX_CHARS)
        unexpected = None if isinstance(call.exception, ToolError) else call.exception
        if unexpected and call.outcome == "denied":
            # A check raised. The reason is written for the model and leaves the exception out.
            self._detail(indent, scrubbed(describe(unexpected)), 2 * _MAX_CHARS)
        if unexpected and (where := user_frame(unexpected)):
            self._detail(indent, f"raised at {where}", 2 * _MAX_CHARS)

    def _ended(self, run: Run) -> None:
        self.close()
        if run.status != "done":
            self._output.note(
                (f"{run.status.capitalize()}: ", "bold yellow"), (str(run.reason), "")
            )
        elif isinstance(run.messages[-1], Results) or not self._has_replied:
            # A tool ended the run with its result, or it was done before it was resumed.
            result = answer(run)
            self._write(result if isinstance(result, str) else scrubbed_json(result))

    def _write(self, text: str) -> None:
        if text:
            self._spinner.stop()
            self._mid_line = not text.endswith("\n")
            self._output.write(text)

    def _end_line(self) -> None:
        if self._mid_line:
            self._write("\n")

    def _line(self, mark: str, colour: str, subject: str, rest: str) -> None:
        self._end_line()
        self._output.note(
            (f"{time.monotonic() - self._start:6.2f}s ", "dim"),
            (f"{mark} ", colour),
            (one_line(subject, _MAX_CHARS), "bold"),
            (one_line(rest, 2 * _MAX_CHARS), ""),
        )

    def _detail(self, indent: str, text: str, width: int) -> None:
        self._output.note((_MARGIN + indent + one_line(text, width), "dim"))

    def _spin_for_calls(self) -> None:
        self._spin(", ".join(call.name for call in self._running.values()) or "thinking")

    def _spin(self, label: str) -> None:
        # The spinner first appears with a call. Before that, the embedded model may be
        # downloading, which draws its own progress bar.
        if self._output.console.is_interactive:
            self._end_line()
            self._spinner.update(Text(printable(one_line(label, _MAX_CHARS)), "dim"))
            self._spinner.start()


def _arguments(call: Call) -> str:
    listed = ", ".join(
        f"{name}={json.dumps(value, ensure_ascii=False)}"
        for name, value in scrubbed_arguments(call).items()
    )
    return f"({one_line(listed, _MAX_CHARS)})"
