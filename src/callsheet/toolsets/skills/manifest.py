"""Finding skills, and reading their SKILL.md."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path

from callsheet.errors import ToolError, UsageError
from callsheet.toolsets.skills.skill import MANIFEST, Skill, locate, read

_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MOST_CHARS = {"name": 64, "description": 1024}


class _Fault(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """By name. Each folder is a skill, or holds skills."""
    skills: dict[str, Skill] = {}
    for skill in (_skill(path) for folder in folders for path in _manifests(folder)):
        first = skills.setdefault(skill.name, skill)
        if first.folder != skill.folder:
            raise UsageError(
                f"The skills in {first.folder} and {skill.folder} are both named {skill.name!r}. "
                "Rename one."
            )
    return skills


def _manifests(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise UsageError(f"There is no folder {folder}. Give a skill's folder, or one of skills.")
    found = list(folder.glob(MANIFEST)) or sorted(folder.glob(f"*/{MANIFEST}"))
    if not found:
        raise UsageError(f"There is no {MANIFEST} in {folder}, or in a folder directly inside it.")
    return found


def _skill(path: Path) -> Skill:
    folder = path.parent.resolve()
    try:
        return _parse(folder, _decode(read(locate(folder, MANIFEST))))
    except _Fault as fault:
        raise UsageError(f"{path}, {fault}") from None
    except ToolError as error:
        raise UsageError(f"{path}: {error}") from None


def _decode(data: bytes) -> str:
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _Fault(line, "this is not UTF-8. Save the file as UTF-8.") from None


def _parse(folder: Path, text: str) -> Skill:
    front = _FRONT_MATTER.match(text)
    if front is None:
        raise _Fault(1, "the file must begin with a name and a description between two --- lines.")
    fields = _fields(front[1])
    (name, line), (description, _) = _field(fields, "name"), _field(fields, "description")
    if not all(map(_is_lowercase_word, name.split("-"))):
        raise _Fault(line, f"the name {name!r} must be lowercase words joined by single hyphens.")
    return Skill(name, description, text[front.end() :].strip(), folder)


def _is_lowercase_word(word: str) -> bool:
    """Letters, their marks and digits, in any script."""
    kinds = {unicodedata.category(char)[0] for char in word}
    return bool(word) and word == word.lower() and kinds <= {"L", "M", "N"}


def _fields(front_matter: str) -> dict[str, tuple[object, int]]:
    """Each field's value and line. Nothing is constructed, so `name: 2048` stays text."""
    import yaml

    try:
        root = yaml.compose(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Use plain spaces, not tabs or no-break ones, and quote a value with ': ' in it."
        raise _Fault(line, f"this is not YAML: {error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = front_matter.count("\n", 0, error.position) + 1
        raise _Fault(line, "there is a control character. Remove it.") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return {str(key.value): (value.value, key.start_mark.line + 1) for key, value in pairs}


def _field(fields: dict[str, tuple[object, int]], key: str) -> tuple[str, int]:
    if key not in fields:
        raise _Fault(1, f"the {key} is missing. Add a line '{key}: ...' between the --- lines.")
    value, line = fields[key]
    text = " ".join(value.split()) if isinstance(value, str) else ""
    if not 0 < len(text) <= _MOST_CHARS[key]:
        raise _Fault(line, f"the {key} must be text of 1 to {_MOST_CHARS[key]} characters.")
    return text, line
