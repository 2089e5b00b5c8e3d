"""Finds skills, parses their SKILL.md, and confines file access to each skill's folder."""

import json
import logging
import os
import re
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from callsheet.errors import ToolError, UsageError
from callsheet.tools.wording import quote

log = logging.getLogger("callsheet")

MANIFEST = "SKILL.md"
MAX_FILE_BYTES = 1_000_000
MAX_DEPTH = 6
MAX_FOLDERS = 2000

_FRONT_MATTER = re.compile(r"(\s*---[ \t]*\n.*?)^---[ \t]*$", re.DOTALL | re.MULTILINE)
_MAX_CHARS = {"name": 64, "description": 1024}
_SKIPPED_FOLDERS = (".git", ".venv", "node_modules")
_LENIENCY = 4  # a field may be this many times too long before the skill is left out
# A plain value, which may go on over indented lines.
_PLAIN_FIELD = re.compile(r"""^([\w-]+): +([^\s"'|>{].*(?:\n +\S.*)*)""", re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Skill:
    """A parsed SKILL.md. `folder` is a resolved path, so others can be checked against it."""

    name: str
    description: str
    instructions: str
    folder: Path
    is_for_models: bool  # some are only for a person to invoke

    def files(self) -> Iterator[str]:
        """The relative paths of the skill's other files, without hidden ones."""
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if _is_browsed(name))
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


def _is_browsed(folder: str) -> bool:
    return not _is_hidden(folder) and folder != "node_modules"


class _ManifestError(Exception):
    """A mistake at one line of a SKILL.md."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")


def find_skills(folders: Iterable[Path]) -> dict[str, Skill]:
    """The skills by name, from at or below each folder. Of two with one name, the first wins.

    A skill that cannot be read is left out with a warning. If that leaves none, it is an error.
    """
    skills: dict[str, Skill] = {}
    faults = []
    for path in [path for folder in folders for path in _manifests(folder)]:
        try:
            skill = _parse(path)
        except _ManifestError as error:
            faults.append(f"{path}, {error}")
        except ToolError as error:
            faults.append(f"{path}: {error}")
        else:
            if (first := skills.setdefault(skill.name, skill)).folder != skill.folder:
                faults.append(f"{path}: the name {skill.name!r} is taken by {first.folder}.")
    if not skills:
        raise UsageError("\n".join(faults))
    for fault in faults:
        log.warning("%s That skill is left out.", fault)
    return {name: skill for name, skill in skills.items() if skill.is_for_models}


def _manifests(root: Path) -> list[Path]:
    """Each SKILL.md under `root`, nearest first. A skill's own folders are not searched."""
    if not root.is_dir():
        raise UsageError(f"There is no folder {root}. Give a skill's folder, or one of skills.")
    found = []
    waiting, seen = deque([(root, 0)]), {root.resolve()}  # installers link to skills
    while waiting:
        folder, depth = waiting.popleft()
        if os.path.lexists(folder / MANIFEST):
            found.append(folder / MANIFEST)
        elif depth < MAX_DEPTH and len(seen) < MAX_FOLDERS:
            for inner in _subfolders(folder):
                if (real := inner.resolve()) not in seen:
                    seen.add(real)
                    waiting.append((inner, depth + 1))
    if len(seen) >= MAX_FOLDERS:
        log.warning("%s has over %d folders, so skills may have been missed.", root, MAX_FOLDERS)
    if not found:
        raise UsageError(f"There is no {MANIFEST} in {root}, or up to {MAX_DEPTH} folders below.")
    return found


def _subfolders(folder: Path) -> list[Path]:
    """Hidden folders are among them, since clients keep skills in `.agents` and the like."""
    try:
        return sorted(p for p in folder.iterdir() if p.name not in _SKIPPED_FOLDERS and p.is_dir())
    except OSError as error:
        log.warning("%s cannot be searched for skills: %s.", folder, error.strerror)
        return []


def _decode(data: bytes) -> str:
    """From UTF-8, or from the UTF-16 that PowerShell writes."""
    try:
        return re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise _ManifestError(line, "this is not UTF-8. Save the file as UTF-8.") from None


def _parse(path: Path) -> Skill:
    """What breaks the format but does no harm is only a warning, as other clients accept it."""
    folder = path.parent.resolve()
    text = _decode(read(locate(folder, MANIFEST)))
    front = _FRONT_MATTER.match(text)
    if front is None:
        raise _ManifestError(
            1, "the file must begin with a name and a description between two --- lines."
        )
    fields = {"name": (folder.name, 1), **_lenient_fields(front[1])}
    name, description = _field(fields, "name", path), _field(fields, "description", path)
    if not all(map(_is_lowercase_word, name.split("-"))):
        _warn(path, fields["name"][1], f"the name {name!r} should be like 'lowercase-words'.")
    switch, _ = fields.get("disable-model-invocation", (None, 0))
    is_manual = switch in ("true", "True", "yes")
    return Skill(name, description, text[front.end() :].strip(), folder, not is_manual)


def _warn(path: Path, line: int, cause: str) -> None:
    log.warning("%s, line %d: %s The skill is loaded all the same.", path, line, cause)


def _is_lowercase_word(word: str) -> bool:
    """Whether a word has only lowercase letters, accents and digits, in any alphabet."""
    kinds = {unicodedata.category(char)[0] for char in word}
    return bool(word) and word == word.lower() and kinds <= {"L", "M", "N"}


def _lenient_fields(front_matter: str) -> dict[str, tuple[object, int]]:
    """Many skills have an unquoted value with a colon in it, so a second try quotes the values."""
    try:
        return _fields(front_matter)
    except _ManifestError as error:
        try:
            return _fields(_PLAIN_FIELD.sub(_quoted, front_matter))
        except _ManifestError:
            raise error from None


def _quoted(field: re.Match[str]) -> str:
    value = field[2].replace("'", "''")
    return f"{field[1]}: '{value}'"


def _fields(front_matter: str) -> dict[str, tuple[object, int]]:
    """Each field's value and line number. YAML types are ignored, so `name: 2048` stays text."""
    import yaml

    try:
        root = yaml.compose(front_matter, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        advice = "Use plain spaces, not tabs or no-break ones, and close each quote."
        raise _ManifestError(line, f"this is not YAML: {error.problem}. {advice}") from None
    except yaml.reader.ReaderError as error:
        line = front_matter.count("\n", 0, error.position) + 1
        raise _ManifestError(line, "there is a control character. Remove it.") from None
    pairs = root.value if isinstance(root, yaml.MappingNode) else []
    return {str(key.value): (value.value, key.start_mark.line + 1) for key, value in pairs}


def _field(fields: dict[str, tuple[object, int]], key: str, path: Path) -> str:
    if key not in fields:
        raise _ManifestError(
            1, f"the {key} is missing. Add a line '{key}: ...' between the --- lines."
        )
    value, line = fields[key]
    text = " ".join(value.split()) if isinstance(value, str) else ""
    if not 0 < len(text) <= _MAX_CHARS[key] * _LENIENCY:
        raise _ManifestError(line, f"the {key} must be text of 1 to {_MAX_CHARS[key]} characters.")
    if len(text) > _MAX_CHARS[key]:
        _warn(path, line, f"the {key} should have at most {_MAX_CHARS[key]} characters.")
    return text
