"""A skill, and the files that may be reached through it."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from callsheet.errors import ToolError
from callsheet.tools.wording import quote

MANIFEST = "SKILL.md"
MOST_FILE_BYTES = 1_000_000


@dataclass(frozen=True, slots=True)
class Skill:
    """`folder` is resolved."""

    name: str
    description: str
    instructions: str
    folder: Path

    def files(self) -> Iterator[str]:
        """The relative paths of what it bundles."""
        for parent, folders, names in os.walk(self.folder):
            folders[:] = sorted(name for name in folders if not _is_hidden(name))
            for name in sorted(names):
                path = Path(parent, name).relative_to(self.folder).as_posix()
                if path != MANIFEST and _find(self.folder, path):
                    yield path


def locate(folder: Path, path: str) -> Path:
    """The file at a relative path. The refusal does not tell what exists outside the folder."""
    if found := _find(folder, path):
        return found
    raise ToolError(
        f"The skill has no file {quote(path)}. Give a relative path that stays inside its folder.",
        fixable=True,
    )


def read(file: Path) -> bytes:
    try:
        with file.open("rb") as opened:
            data = opened.read(MOST_FILE_BYTES + 1)
    except OSError as error:
        raise ToolError(f"The file cannot be read: {error.strerror}.") from error
    if len(data) > MOST_FILE_BYTES:
        raise ToolError(f"The file is over {MOST_FILE_BYTES:,} bytes, the most that is read.")
    return data


def _find(folder: Path, path: str) -> Path | None:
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
