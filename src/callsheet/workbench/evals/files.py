"""Reads the entries of a YAML or JSON Lines file, keeping each one's line for error messages."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.tools.wording import place
from callsheet.yaml_files import Loader, value_of, yaml_errors

_FAULTS_SHOWN = 3
_PLAIN_MESSAGES = {"missing": "it is missing", "extra_forbidden": "there is no such field"}


Locate: TypeAlias = Callable[[str], UsageError]
"""Turns a message into an error that gives one entry's file and line."""


@contextmanager
def located_errors(locate: Locate) -> Iterator[None]:
    """Re-raise a parsing or validation error as a `UsageError` with the entry's file and line."""
    try:
        yield
    except ValidationError as error:
        faults = [f"{place(fault['loc'] or ['case'])}: {_cause(fault)}" for fault in error.errors()]
        raise locate(f"{'; '.join(faults[:_FAULTS_SHOWN])}.") from error
    except (UsageError, json.JSONDecodeError) as error:
        raise locate(str(error)) from error


def at_line(path: Path, line: int) -> Locate:
    """Return a `Locate` for one line of a file."""
    return lambda cause: UsageError(f"{path}, line {line}: {cause}")


def read_entries(path: Path) -> list[tuple[Any, Locate]]:
    """Read a file's entries. Each JSON value or YAML document is one entry or a list of them."""
    if path.suffix.lower() in (".yaml", ".yml"):
        return list(_yaml_entries(path))
    file = JsonFile(path)
    groups = (value if isinstance(value, list) else [value] for value in file.values)
    return [(entry, partial(file.fault, entry)) for group in groups for entry in group]


def read_text(path: Path) -> str:
    """Read a UTF-8 file. Raise `UsageError` if it is unreadable or in another encoding."""
    try:
        return path.read_text("utf-8-sig")
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from error
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from error


def _cause(fault: ErrorDetails) -> str:
    return _PLAIN_MESSAGES.get(fault["type"]) or fault["msg"].removeprefix("Value error, ")


def _yaml_entries(path: Path) -> Iterator[tuple[Any, Locate]]:
    text = read_text(path)
    with yaml_errors(path, text):
        for document in yaml.compose_all(text, Loader):
            for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
                if (entry := value_of(node)) is not None:
                    yield entry, at_line(path, node.start_mark.line + 1)
