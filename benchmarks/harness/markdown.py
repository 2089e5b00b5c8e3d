"""Figures and tables as the manual shows them."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = (f"| {' | '.join(row)} |" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def rounded(value: float) -> str:
    """Three significant digits, or all of the whole part."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
