"""Text that fits a line of the terminal."""


def one_line(text: str, width: int | None = None) -> str:
    """`text`, or its start, in a form that cannot pass for a further line of ours."""
    line = " ".join(text.split())
    return line if width is None or len(line) <= width else line[: width - 1] + "…"
