"""Finds skills, parses their SKILL.md, and confines file access to each skill's folder."""

import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from callsheet.errors import ToolError, UsageError
from callsheet.tools.wording import quote

MANIFEST = "SKILL.md"
MAX_FILE_BYTES = 1_000_000

_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MAX_CHARS = {"name": 64, "description": 1024}


@dataclass(frozen=True, slots=True)
class Skill:
    """A parsed SKILL.md. `folder` is a resolved path, so others can be checked against it."""

    name: str
    description: str
    instructions: str
    folder: Path

    def files(self) -> Iterator[str]:
        """The relative paths of the skill's other files, without hidden ones."""
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if not _is_hidden(name))
            for name in sorted(names):
                path = Path(parent, name).relative_to(self.folder).as_posix()
                if path != MANIFEST and _file_inside(self.folder, path):
                    yield path


def locate(folder: Path, path: str) -> Path:
    """The file at a path relative to a skill's folder, or a `ToolError`.

    The error is the same for every bad path, so it does not reveal what exists outside the folder.
    """
    if found := _file_inside(folder, path):
        return found
    raise ToolError(
        f"The skill has no file {quote(path)}. Give a relative path that stays inside its folder.",
        fixable=True,
    )


def read(file: Path) -> bytes:
    """A file's bytes, or a `ToolError` if it is unreadable or too large."""
    try:
        with file.open("rb") as opened:
            data = opened.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ToolError(f"The file cannot be read: {error.strerror}.") from error
    if len(data) > MAX_FILE_BYTES:
        raise ToolError(f"The file is over {MAX_FILE_BYTES:,} bytes, the most that is read.")
    return data


def _file_inside(folder: Path, path: str) -> Path | None:
    if Path(path).anchor:
        return None
    try:
        file = (folder / path).resolve(strict=True)
        parts = file.relative_to(folder).parts
    except (OSError, ValueError, RuntimeError):  # missing, outside, or a loop of links
        return None
    return file if file.is_file() and not any(map(_is_hidden, parts)) else None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__pycache__"


class _ManifestError(Exception):
    """A mistake at one line of a SKILL.md."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """The skills by name. Each folder is either a skill or a folder of skills."""
    skills: dict[str, Skill] = {}
    for skill in (_load_skill(path) for folder in folders for path in _manifests(folder)):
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


def _load_skill(path: Path) -> Skill:
    folder = path.parent.resolve()
    try:
        return _parse(folder, _decode(read(locate(folder, MANIFEST))))
    except _ManifestError as error:
        raise UsageError(f"{path}, {error}") from None
    except ToolError as error:
        raise UsageError(f"{path}: {error}") from None


def _decode(data: bytes) -> str:
    try:
        return re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _ManifestError(line, "this is not UTF-8. Save the file as UTF-8.") from None


def _parse(folder: Path, text: str) -> Skill:
    front = _FRONT_MATTER.match(text)
    if front is None:
        raise _ManifestError(
            1, "the file must begin with a name and a description between two --- lines."
        )
    fields = _fields(front[1])
    (name, line), (description, _) = _field(fields, "name"), _field(fields, "description")
    if not all(map(_is_lowercase_word, name.split("-"))):
        raise _ManifestError(
            line, f"the name {name!r} must be lowercase words joined by single hyphens."
        )
    return Skill(name, description, text[front.end() :].strip(), folder)


def _is_lowercase_word(word: str) -> bool:
    """Whether a word has only lowercase letters, accents and digits, in any alphabet."""
    kinds = {unicodedata.category(char)[0] for char in word}
    return bool(word) and word == word.lower() and kinds <= {"L", "M", "N"}


def _fields(front_matter: str) -> dict[str, tuple[object, int]]:
    """Each field's value and line number. YAML types are ignored, so `name: 2048` stays text."""
    import yaml

    try:
        root = yaml.compose(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Use plain spaces, not tabs or no-break ones, and quote a value with ': ' in it."
        raise _ManifestError(line, f"this is not YAML: {error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = front_matter.count("\n", 0, error.position) + 1
        raise _ManifestError(line, "there is a control character. Remove it.") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return {str(key.value): (value.value, key.start_mark.line + 1) for key, value in pairs}


def _field(fields: dict[str, tuple[object, int]], key: str) -> tuple[str, int]:
    if key not in fields:
        raise _ManifestError(
            1, f"the {key} is missing. Add a line '{key}: ...' between the --- lines."
        )
    value, line = fields[key]
    text = " ".join(value.split()) if isinstance(value, str) else ""
    if not 0 < len(text) <= _MAX_CHARS[key]:
        raise _ManifestError(line, f"the {key} must be text of 1 to {_MAX_CHARS[key]} characters.")
    return text, line
