"""Imports the Python tools and objects that a `FILE_OR_MODULE[:NAME]` argument names."""

import inspect
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_loader
from pathlib import Path
from types import ModuleType
from typing import Any

from callsheet.agent import Agent
from callsheet.cli.user_frame import user_frame
from callsheet.errors import UsageError
from callsheet.text import digest
from callsheet.tools.tool import Tool
from callsheet.tools.toolset import Toolset


def load_tools(sources: Iterable[str]) -> list[Any]:
    """Load the tools, toolsets and functions of all the sources, without duplicates."""
    tools = (tool for source in sources for tool in _tools_of(source))
    return list({id(tool): tool for tool in tools}.values())


def load(source: str) -> object:
    """Import the module that `source` names. With `:NAME`, return that object from it."""
    target, _, name = source.rpartition(":")
    if not (target and name.isidentifier()):  # no colon, or only the one in C:\tools.py
        return _import(source)
    module = _import(target)
    if not hasattr(module, name):
        names = ", ".join(_public(module)) or "nothing"
        raise UsageError(f"{target} has no {name!r}. It has: {names}.")
    return getattr(module, name)


def _tools_of(source: str) -> list[Any]:
    found = load(source)
    if isinstance(found, Agent):
        raise UsageError(
            f"{source} is an Agent, and this command takes only tools. Name their file or a list "
            "of them. The agent's own settings, such as authorize= and hooks=, will not apply."
        )
    if not isinstance(found, ModuleType):
        return list(found) if isinstance(found, list | tuple) else [found]
    values = _public(found).values()
    tools = [value for value in values if isinstance(value, Tool | Toolset)]
    tools = tools or [value for value in values if _is_function_of(found, value)]
    if not tools:
        raise UsageError(
            f"{source} has no tools. Define a public function there, mark one with @tool, "
            f"or name a list of them, as in {source}:TOOLS."
        )
    return tools


def _public(module: ModuleType) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _is_function_of(module: ModuleType, value: object) -> bool:
    return inspect.isroutine(value) and getattr(value, "__module__", None) == module.__name__


def _import(target: str) -> ModuleType:
    is_file = target.endswith(".py") or not all(map(str.isidentifier, target.split(".")))
    path = Path(target).expanduser().resolve()
    if is_file and not path.is_file():
        fault = f"{path} is a folder" if path.is_dir() else f"There is no file {path}"
        raise UsageError(f"{fault}. Give a Python file or a module's name.")
    try:
        return _import_file(path) if is_file else _import_module(target)
    except (Exception, SystemExit) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        where = f"{line}: " if (line := user_frame(error)) else ""
        raise UsageError(f"Cannot load {target}: {where}{type(error).__name__}: {cause}") from error


def _import_module(name: str) -> ModuleType:
    _append_to_sys_path(Path.cwd())
    return import_module(name)


def _import_file(path: Path) -> ModuleType:
    _append_to_sys_path(path.parent)
    name = _module_name(path)
    if name not in sys.modules:
        loader = SourceFileLoader(name, str(path))
        spec = spec_from_loader(name, loader)
        assert spec is not None
        sys.modules[name] = module = module_from_spec(spec)
        loader.exec_module(module)
    return sys.modules[name]


def _module_name(path: Path) -> str:
    """Choose the name to import a file under.

    Use its own name if that resolves to this file, so that a sibling which imports it gets the
    same module. Otherwise make a unique name.
    """
    spec = find_spec(path.stem) if path.stem.isidentifier() else None
    if spec and spec.origin == str(path):
        return path.stem
    return f"tools_{digest(str(path))[:8]}"


def _append_to_sys_path(folder: Path) -> None:
    # Appended, so that a user's calendar.py cannot shadow the module that libraries import.
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
