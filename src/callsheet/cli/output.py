"""Writes a command's result to stdout, and everything else to stderr."""

import io
import json
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn, TextIO

import typer
from rich.console import Console
from rich.text import Text

from callsheet.cli.exits import EXPECTED_ERRORS, Failure
from callsheet.text import JsonObject, printable

_CALL_FAILED = re.compile(r"Call .+ of .+ failed")


class Output:
    """Prints all of a command's text, so that none of it is read as escape codes or markup.

    It takes over stdout for the rest of the process, so a command creates only one.
    """

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        # Set by `Display`, which shows why a call failed, so the log need not say it again.
        self.shows_calls = False
        self._stdout = _take_stdout()
        self.is_terminal = self._stdout.isatty()
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False)

    def write(self, text: str) -> None:
        """Write part of the result as text. Does nothing under `--json`."""
        if not self.as_json:
            print(printable(text), end="", file=self._stdout, flush=True)

    def write_json(self, document: JsonObject | list[JsonObject]) -> None:
        """Write the whole result as JSON. Does nothing without `--json`."""
        if self.as_json:
            print(json.dumps(document), file=self._stdout, flush=True)

    def for_protocol(self) -> TextIO:
        """Return the real stdout as UTF-8, for a command that speaks a protocol on it."""
        assert isinstance(self._stdout, io.TextIOWrapper)
        self._stdout.reconfigure(encoding="utf-8", newline="\n")
        return self._stdout

    def note(self, *parts: tuple[str, str]) -> None:
        """Print a line of `(text, style)` parts on stderr."""
        line = Text.assemble(*((printable(text), style) for text, style in parts))
        self.console.print(line, soft_wrap=True)

    def report(self, failure: Failure) -> None:
        """Print a failure on stderr, without exiting."""
        if failure.kind == "interrupted":
            self.note((f"\n{failure.message}", "yellow"))  # below the terminal's own ^C
        else:
            self.note(("Error: ", "bold red"), (failure.message, ""))

    def fail(self, failure: Failure) -> NoReturn:
        """Report a failure and exit with its code."""
        self.report(failure)
        self.write_json(failure.document)
        raise typer.Exit(failure.exit)


@contextmanager
def command_output(*, as_json: bool = False) -> Iterator[Output]:
    """Wrap a command's body, turning an expected error into a message and an exit code."""
    output = Output(as_json)
    log, handler = logging.getLogger("callsheet"), _LogHandler(output)
    log.addHandler(handler)
    try:
        yield output
    except EXPECTED_ERRORS as error:
        output.fail(Failure.of(error))
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        # This is a bug, so keep the traceback. A caller that asked for JSON still gets some.
        output.write_json(Failure("other", repr(error)).document)
        raise
    finally:
        log.removeHandler(handler)


class _LogHandler(logging.Handler):
    """Prints callsheet's logged warnings and errors through `Output`, as they can quote a tool."""

    def __init__(self, output: Output) -> None:
        super().__init__(logging.WARNING)
        self._output = output

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if not (self._output.shows_calls and _CALL_FAILED.match(message)):
            self._output.note((message, "yellow"))


def _take_stdout() -> TextIO:
    """Send what tools and their child processes print to stderr, and return the real stdout."""
    real = os.fdopen(os.dup(1), "w", encoding=sys.stdout.encoding, errors="backslashreplace")
    os.dup2(2, 1)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    return real
