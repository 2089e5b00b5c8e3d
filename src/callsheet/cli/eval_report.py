"""Formats an eval's progress, its report and a comparison of two evals as text."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from rich.cells import cell_len, set_cell_size
from rich.progress import MofNCompleteColumn, Progress

from callsheet.cli.formatting import one_line
from callsheet.cli.output import Output
from callsheet.workbench.evals.estimates import Amount, Rate
from callsheet.workbench.evals.report import Comparison, Note, Report
from callsheet.workbench.evals.results import Result, ResultsFile
from callsheet.workbench.evals.scoring import score

_ROWS_SHOWN = 20
_NAME_CHARS = 48
_CAUSE_CHARS = 160
_NO_CALL = "(no call)"
_SIGNIFICANT = 0.05


@contextmanager
def recording(file: ResultsFile, left: int, output: Output) -> Iterator[Callable[[Result], None]]:
    """Yield a function that saves and prints each result. A terminal also gets a progress bar."""
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    console, total = output.console, file.header.planned
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total, completed=total - left)

        def record(result: Result) -> None:
            file.add(result)
            bar.advance(task)
            cause = result.failure or score(result).mistake
            mark = ("!", "yellow") if result.failure else ("✗", "red") if cause else ("✓", "green")
            output.note(
                (f"{bar.tasks[0].completed:.0f}/{total} ", "dim"),
                mark,
                (f" {one_line(result.id, _NAME_CHARS)}", ""),
                (f"  {one_line(cause, _CAUSE_CHARS)}" if cause else "", "dim"),
            )

        yield record


def report_text(report: Report) -> str:
    """Format an eval's figures as tables."""
    summary = f"{report.model}: {report.scored} of {report.planned} cases scored"
    rates = {_label(name): rate for name, rate in report.rates.items()}
    confusion = [
        [cell.expected or _NO_CALL, cell.called or _NO_CALL, str(cell.count)]
        for cell in report.confusion
    ]
    return _sections(
        one_line(f"{summary}, in {report.results}"),
        _rates("", rates),
        _rates("Passed, by category", report.categories),
        _amounts("Per case", report.costs, sign=""),
        _table(["Expected", "Called", "Times"], confusion, _ROWS_SHOWN),
        _notes("Mistakes", report.mistakes),
        _notes("Provider failures, not scored", report.failures),
    )


def comparison_text(comparison: Comparison) -> str:
    """Format a comparison, and say whether the difference is significant."""
    left_out = f"; {comparison.unpaired} not scored in both" if comparison.unpaired else ""
    fixed, broken, p = len(comparison.fixed), len(comparison.broken), comparison.p_value
    finding = "better" if fixed > broken else "worse"
    verdict = f"The second is {finding}." if p < _SIGNIFICANT else "Chance could explain this."
    return _sections(
        f"{comparison.paired} cases paired{left_out}",
        _rates("Passed", {"Before": comparison.before, "After": comparison.after}),
        f"{fixed} fixed, {broken} broken: p = {p:.2g} by McNemar's exact test. {verdict}",
        _amounts("Change per case", comparison.changes, sign="+"),
        _notes("Fixed", comparison.fixed),
        _notes("Broken", comparison.broken),
    )


def _sections(*sections: str) -> str:
    return "\n\n".join(filter(None, sections)) + "\n"


def _label(name: str) -> str:
    return name.replace("_", " ").capitalize()


def _rates(title: str, rates: Mapping[str, Rate | None]) -> str:
    rows = [
        [name, f"{r.count}/{r.of}", f"{r.rate:.1%}", f"{r.low:.1%} to {r.high:.1%}"]
        for name, r in rates.items()
        if r
    ]
    return _table([title, "Cases", "Rate", "95% interval"], rows)


def _amounts(title: str, amounts: Mapping[str, Amount | None], sign: str) -> str:
    rows = []
    for name, a in amounts.items():
        if a:
            form = f"{sign},.{2 if name == 'seconds' else 0}f"
            interval = "" if a.low is None else f"{a.low:{form}} to {a.high:{form}}"
            figures = [f"{a.mean:{form}}", interval, f"{a.median:{form}}", f"{a.total:{form}}"]
            rows.append([_label(name), *figures])
    return _table([title, "Mean", "95% interval", "Median", "Total"], rows)


def _notes(title: str, notes: Sequence[Note]) -> str:
    rows = [[one_line(note.id, _NAME_CHARS), note.cause] for note in notes]
    return _table([f"{title} ({len(notes)})", ""], rows, _ROWS_SHOWN)


def _table(heading: list[str], rows: list[list[str]], limit: int | None = None) -> str:
    if not rows:
        return ""
    shown = [[one_line(cell, _CAUSE_CHARS) for cell in row] for row in [heading, *rows[:limit]]]
    widths = [max(map(cell_len, column)) for column in zip(*shown, strict=True)]
    lines = ["  ".join(map(set_cell_size, row, widths)).rstrip() for row in shown]
    if hidden := len(rows) - len(rows[:limit]):
        lines.append(f"… and {hidden} more, which --json lists")
    return "\n".join(lines)
