"""Reads YAML without its implicit dates and booleans, and reports its mistakes by line number."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar

import yaml

from callsheet.errors import UsageError


class Loader(yaml.SafeLoader):
    """Reads scalars as JSON does: `NO`, `12:30`, `007` and `2027-01-05` stay text."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}  # type: ignore[misc]

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:  # usually a lost "-", which would silently drop an entry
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
    Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


def value_of(node: yaml.Node) -> Any:
    """The data of a node that `Loader` has composed."""
    return Loader("").construct_document(node)


@contextmanager
def yaml_errors(path: Path, text: str) -> Iterator[None]:
    """Turn an error in parsing `text` into a `UsageError` that gives the file and the line."""
    try:
        yield
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = error.context_mark.line + 1 if error.context_mark else None
        within = f", {error.context} from line {begun}" if begun else ""
        cause = f"{error.problem}{within}"
        raise UsageError(f"{path}, line {line}: not valid YAML: {cause}.") from error
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UsageError(f"{path}, line {line}: not valid YAML: {error.reason}.") from error
    except (RecursionError, ValueError) as error:
        raise UsageError(f"{path} is not valid YAML: {error}.") from error
