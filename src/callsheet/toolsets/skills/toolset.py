"""Skills as three tools: load one, read one of its files, run one of its scripts."""

import os
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from callsheet.errors import ToolError, UsageError
from callsheet.tools.tool import Tool, tool
from callsheet.tools.toolset import ToolList, Toolset
from callsheet.tools.wording import listing, quote
from callsheet.toolsets.skills.scripts import Command, ScriptRunner, read_interpreters
from callsheet.toolsets.skills.skill import Skill, find_skills, locate, read

_FILES_LISTED = 100
_WHEN_TO_LOAD = "Load a skill's instructions before you start a task that it covers. The skills:"


def _script_needs_approval(_: object) -> str:
    return "a skill's script can do anything. To be asked less, give Skills an approval= of its own"


class Skills(Toolset):
    """Folders in the Agent Skills format, as tools for an agent.

    The model is shown each skill's name and description, and gets three tools: `load_skill`,
    `read_skill_file` and `run_skill_script`. The SKILL.md files are read once, when this object is
    made.

    Args:
        folder: A skill's folder, or one with skills at any depth up to six.
        *more: Further such folders. Of two skills with one name, the earlier folder's wins.
        approval: Whether a script needs approval, or a function of the call, as for `@tool`.
        timeout: The seconds after which a script is killed.
        env: Variables for scripts, which inherit only a few, such as `PATH` and `HOME`.
        cwd: Where scripts run. By default, in the process's working directory.
        interpreters: Commands by a script's suffix, like `{".py": ".venv/bin/python"}`.

    Raises:
        UsageError: A folder has no SKILL.md, or none is valid. One among others is a warning.
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        *more: str | os.PathLike[str],
        approval: bool | Callable[..., Any] = True,
        timeout: float = 60,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        interpreters: Mapping[str, Command] | None = None,
    ) -> None:
        self._skills = find_skills(Path(given).expanduser() for given in (folder, *more))
        place = None if cwd is None else Path(cwd).expanduser().absolute()
        if place and not place.is_dir():
            raise UsageError(f"There is no folder {place} for scripts to run in.")
        self._scripts = ScriptRunner(read_interpreters(interpreters or {}), place, dict(env or {}))
        entries = [f"- {skill.name}: {skill.description}" for skill in self._skills.values()]
        overview = "\n".join([_WHEN_TO_LOAD, *entries])
        if approval is True:
            approval = _script_needs_approval
        tools = (
            tool(
                self._load,
                name="load_skill",
                description=overview,
                effect="read",
                defer=False,
                reveal=True,  # instructions are the application's own text, as a prompt is
            ),
            tool(self._read, name="read_skill_file", effect="read", defer=False),
            tool(
                self._run, name="run_skill_script", approval=approval, timeout=timeout, defer=False
            ),
        )
        self._tools = ToolList(tools, sent_whole=tools[:1]) if self._skills else ToolList()

    async def atools(self) -> Sequence[Tool]:
        """The async form of `tools`. The three tools never change."""
        return self._tools

    def _load(self, skill: str) -> str:
        found = self._find(skill)
        files = list(islice(found.files(), _FILES_LISTED + 1))
        if not files:
            return found.instructions or found.description
        if len(files) > _FILES_LISTED:
            files[-1] = "(and more)"
        heading = f"This skill's files in {found.folder}, for read_skill_file and run_skill_script:"
        return "\n".join([found.instructions, "", heading, *files])

    def _read(self, skill: str, path: str) -> str:
        """Read a text file of a skill that you have loaded.

        Args:
            path: Relative to the skill's folder.
        """
        data = read(locate(self._find(skill).folder, path))
        try:
            return data.decode("utf-8-sig").replace("\r\n", "\n")
        except UnicodeDecodeError:
            raise ToolError("The file is not UTF-8 text, so it cannot be shown.") from None

    async def _run(self, skill: str, path: str, args: tuple[str, ...] = ()) -> str:
        """Run a script of a skill that you have loaded, in the user's folder, and get its output.

        Args:
            path: Relative to the skill's folder.
            args: One item for each argument. No shell reads them, so add no quotes. Give a
                file of the skill by its absolute path.
        """
        folder = self._find(skill).folder
        return await self._scripts.run(locate(folder, path), args, folder)

    def _find(self, name: str) -> Skill:
        if name not in self._skills:
            known = listing(list(self._skills))
            raise ToolError(f"There is no skill {quote(name)}. There are: {known}.", fixable=True)
        return self._skills[name]
