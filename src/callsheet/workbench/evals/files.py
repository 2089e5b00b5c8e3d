"""Reads the entries of a YAML or JSON Lines file, keeping each one's line for error messages."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, TypeAlias

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from callsheet.errors import UsageError
from callsheet.json_files import JsonFile
from callsheet.tools.wording import place

_FAULTS_SHOWN = 3
_PLAIN_MESSAGES = {"missing": "it is missing", "extra_forbidden": "there is no such field"}


class _Loader(yaml.SafeLoader):
    """Reads scalars as JSON does: `NO`, `12:30`, `007` and `2027-01-05` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:  # usually a lost "-", which would silently drop a case
                problem = f"{key.value!r} is given twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "-?(0|[1-9][0-9]*)",
    "float": r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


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
    try:
        for document in yaml.compose_all(text, _Loader):
            for node in document.value if isinstance(document, yaml.SequenceNode) else [document]:
                if (entry := _Loader("").construct_document(node)) is not None:
                    yield entry, at_line(path, node.start_mark.line + 1)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        begun = error.context_mark.line + 1 if error.context_mark else None
        within = f", {error.context} from line {begun}" if begun else ""
        locate = at_line(path, mark.line + 1 if mark else 1)
        raise locate(f"not valid YAML: {error.problem}{within}.") from error
    except yaml.reader.ReaderError as error:
        locate = at_line(path, text.count("\n", 0, error.position) + 1)
        raise locate(f"not valid YAML: {error.reason}.") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path} is not valid YAML: {error}.") from error
