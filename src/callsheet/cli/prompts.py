"""What the user types or pipes in."""

import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module

from callsheet.errors import UsageError


def one_prompt(argument: str) -> str:
    """The argument itself, or all of stdin for `-`."""
    prompt = _read_stdin() if argument == "-" else argument
    if not prompt.strip():
        raise UsageError("The prompt is empty. Give it as an argument, or as - to read stdin.")
    return prompt


def each_prompt() -> Iterator[str]:
    """The lines of stdin that are not blank, as they come."""
    lines = _typed_lines() if sys.stdin.isatty() else map(_decode, sys.stdin.buffer)
    return filter(None, map(str.strip, lines))


def _read_stdin() -> str:
    return _decode(sys.stdin.buffer.read()).replace("\r\n", "\n").strip("\n")


def _decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def _typed_lines() -> Iterator[str]:
    with suppress(ImportError):
        import_module("readline")  # gives `input` editing and history, where there is one
    with suppress(EOFError):
        while True:
            print(file=sys.stderr)
            yield input("> ")
    print(file=sys.stderr)
