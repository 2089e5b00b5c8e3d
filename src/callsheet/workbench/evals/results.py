"""The results file of an eval: a header line, then one line for each case as it finishes.

It stores cases and replies but no scores, so it can be scored again without a model.
"""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from callsheet.errors import StoreError, UsageError
from callsheet.messages import Usage
from callsheet.text import clean_json, digest
from callsheet.workbench.evals.cases import Case, Spec
from callsheet.workbench.evals.files import at_line, located_errors, read_text
from callsheet.workbench.evals.formats import MadeCall


class Header(BaseModel):
    """Identifies the eval, so that only the same one resumes the file.

    `cases`, `tools` and `settings` are digests.
    """

    callsheet_eval: Literal[1]
    model: str
    planned: int
    cases: str
    tools: str
    settings: str

    @classmethod
    def of(cls, model: str, cases: Sequence[Case], settings: object) -> Self:
        """Build the header. It does not depend on the order of the cases."""
        ordered = sorted(cases, key=lambda case: case.id)
        offered = [
            digest([(t.full_name, t.description, t.parameters) for t in case.catalog.tools])
            for case in ordered
        ]
        return cls(
            callsheet_eval=1,
            model=model,
            planned=len(cases),
            cases=digest([case.spec.model_dump(exclude_defaults=True) for case in ordered]),
            tools=digest(offered),
            settings=digest(settings),
        )

    def default_path(self) -> Path:
        """Name the file after the header, so that running the same eval again resumes it."""
        return Path(f"eval-{digest(self.model_dump())[:8]}.jsonl")


class Result(BaseModel):
    """The model's reply to one case. If the provider gave none, `failure` says why."""

    id: str
    calls: list[MadeCall] = []
    text: str = ""
    usage: Usage = Usage()
    seconds: float = 0
    failure: str | None = None
    case: Spec


@dataclass(slots=True)
class ResultsFile:
    """An append-only results file. `results` has the latest result of each case, by id."""

    path: Path
    header: Header
    results: dict[str, Result]

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a file without changing it. An incomplete last line is ignored."""
        lines = read_text(path).split("\n")
        if not _is_json(lines[-1]):  # being written now, or cut short by a crash
            lines.pop()
        entries = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        try:
            header = Header.model_validate_json(next(entries, (1, ""))[1])
        except ValidationError as error:
            raise UsageError(f"{path} is not a results file of callsheet eval.") from error
        results = {}
        for number, line in entries:
            with located_errors(at_line(path, number)):
                result = Result.model_validate(json.loads(line))
            results[result.id] = result
        return cls(path, header, results)

    @classmethod
    def open(cls, path: Path, header: Header) -> Self:
        """Create the file, or resume an existing one if it has the same header."""
        if not path.exists() or not path.stat().st_size:
            file = cls(path, header, {})
            file._append(header)
            return file
        file = cls.read(path)
        for field, other in {
            "model": f"another model ({file.header.model})",
            "cases": "other cases",
            "tools": "other tools",
            "settings": "another --base-url, --instructions or --execute",
        }.items():
            if getattr(file.header, field) != getattr(header, field):
                raise UsageError(f"{path} was made with {other}. Name a new file with --results.")
        file._end_last_line()
        return file

    def add(self, result: Result) -> None:
        """Append a result. It supersedes any earlier one for the same case."""
        self._append(result)
        self.results[result.id] = result

    def _end_last_line(self) -> None:
        """Prepare to append: drop a last line that a crash cut short, or add a missing newline."""
        whole, newline, last = self.path.read_bytes().rpartition(b"\n")
        if _is_json(last):
            self._write("\n")
        elif last:
            os.truncate(self.path, len(whole + newline))

    def _append(self, entry: BaseModel) -> None:
        self._write(json.dumps(clean_json(entry.model_dump(exclude_defaults=True))) + "\n")

    def _write(self, text: str) -> None:
        try:
            with self.path.open("a", encoding="utf-8") as file:
                file.write(text)
        except OSError as error:
            raise StoreError(
                f"Cannot write {self.path}: {error.strerror}. Name another place with --results."
            ) from error


def _is_json(line: str | bytes) -> bool:
    try:
        json.loads(line)
    except ValueError:
        return False
    return True
