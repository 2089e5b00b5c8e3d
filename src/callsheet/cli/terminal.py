"""Text that a terminal shows and never obeys."""

import unicodedata

_CONTROLS = [code for code in range(0xA0) if unicodedata.category(chr(code)) == "Cc"]
_DIRECTION_OVERRIDES = [*range(0x202A, 0x202F), *range(0x2066, 0x206A)]
_SURROGATES = range(0xD800, 0xE000)
_SPELLED_OUT = {
    code: ascii(chr(code))[1:-1] for code in (*_CONTROLS, *_DIRECTION_OVERRIDES, *_SURROGATES)
} | str.maketrans({"\n": "\n", "\t": "\t", "\r": ""})


def printable(text: str) -> str:
    r"""Spell out control characters, as `\x1b`. Each stands alone, so text can come in pieces."""
    return text.translate(_SPELLED_OUT)


def one_line(text: str, width: int | None = None) -> str:
    """`text`, or its start, in a form that cannot pass for a further line of ours."""
    line = " ".join(text.split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"
