"""Turns one server's entry in a configuration file into the arguments of `MCP`."""

import json
import os
import re
import shlex
import shutil
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from callsheet.errors import UsageError
from callsheet.text import JsonObject

_TYPES = ("stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp")
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]+?)(?::-([^}]*))?\}")

# Each client's name for the same thing.
_INCLUDE = ("include", "enabled_tools", "includeTools")
_EXCLUDE = ("exclude", "disabled_tools", "disabledTools", "excludeTools")
_OAUTH_NAMES = {
    "clientId": "client_id",
    "CLIENT_ID": "client_id",
    "clientSecret": "client_secret",
    "CLIENT_SECRET": "client_secret",
}
# To ignore a misspelling of one of these would offer what the user meant to hold back.
_RESTRICTIONS = (*_INCLUDE, *_EXCLUDE, "overrides", "disabled", "enabled")
_READ = (
    *_RESTRICTIONS,
    *("type", "command", "args", "cwd", "env", "envFile", "env_vars", "tool_timeout_sec"),
    *("url", "headers", "http_headers", "env_http_headers", "bearer_token_env_var"),
    *("oauth", "auth", "scopes", "trusted"),
)
# Other clients' keys that can be ignored without a word, as doing so allows nothing more.
_HARMLESS = (
    *("alwaysAllow", "autoApprove", "trust", "description", "name", "version", "gallery", "dev"),
    *("timeout", "startup_timeout_sec", "startup_timeout_ms", "required", "alwaysLoad"),
)


class Entry:
    """One server's settings, in the keys of any client. Each method may raise `UsageError`."""

    def __init__(self, given: object, path: Path) -> None:
        if not isinstance(given, dict):
            raise UsageError('it must be an object with a "command" or a "url".')
        self._given: JsonObject = {key: value for key, value in given.items() if value is not None}
        folder = path.resolve().parent
        self._workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
        self._has_variables = path.suffix.lower() != ".toml"  # Codex leaves `${...}` to a shell

    def is_enabled(self) -> bool:
        for switch in ("disabled", "enabled"):
            if not isinstance(self._given.get(switch), bool | None):
                raise UsageError(f'"{switch}" must be true or false.')
        return not self._given.get("disabled") and self._given.get("enabled") is not False

    def unknown_keys(self) -> list[str]:
        return [key for key in self._given if key not in _READ and key not in _HARMLESS]

    def arguments(self) -> JsonObject:
        """The keyword arguments of `MCP`, except `name`."""
        for key in self.unknown_keys():
            if meant := get_close_matches(key, _RESTRICTIONS, n=1, cutoff=0.75):
                raise UsageError(f"there is no key {key!r}. Did you mean {meant[0]!r}?")
        if (kind := self._given.get("type", "stdio")) not in _TYPES:
            raise UsageError(f'type {kind!r} is not supported. Use "stdio" or "http".')
        arguments = self._policy()
        if "command" in self._given:
            arguments |= {"command": self._command(), "env": self._env(), "cwd": self._value("cwd")}
        if "url" in self._given:
            headers = self._headers()
            arguments |= {"url": self._value("url"), "headers": headers}
            arguments["oauth"] = self._oauth(has_credentials=bool(headers))
        return arguments

    def _policy(self) -> JsonObject:
        policy = {key: self._given[key] for key in self._given if key in ("trusted", "overrides")}
        match [key for key in _INCLUDE if key in self._given]:
            case [key]:
                policy["include"] = self._list(key)
            case [first, second, *_]:
                raise UsageError(f'"{first}" and "{second}" mean the same. Keep one.')
        if excluded := [name for key in _EXCLUDE for name in self._list(key)]:
            policy["exclude"] = excluded
        if "tool_timeout_sec" in self._given:
            for_all = {"timeout": self._given["tool_timeout_sec"]}
            # A pattern that matches all, and comes first, so that the user's own win over it.
            policy["overrides"] = {"?*": for_all, **self._object("overrides")}
        return policy

    def _command(self) -> list[Any]:
        program, arguments = self._value("command"), self._expanded(self._list("args"))
        if arguments or not isinstance(program, str) or _is_program(program):
            return [program, *arguments]
        try:
            return shlex.split(program.replace("\\", "\\\\"))  # keep a Windows path whole
        except ValueError:
            raise UsageError('"command" has a quote that is not closed.') from None

    def _env(self) -> JsonObject:
        passed_on = [name for name in self._list("env_vars") if isinstance(name, str)]
        env = {name: os.environ[name] for name in passed_on if name in os.environ}
        return env | self._env_file() | self._object("env")

    def _env_file(self) -> JsonObject:
        if "envFile" not in self._given:
            return {}
        from dotenv import dotenv_values

        path = self._workspace / Path(str(self._value("envFile"))).expanduser()
        try:
            with path.open(encoding="utf-8-sig") as file:
                values = dotenv_values(stream=file, interpolate=False)
        except OSError as error:
            raise UsageError(f"its envFile {path} cannot be read: {error.strerror}.") from None
        except UnicodeDecodeError:
            raise UsageError(f"its envFile {path} is not UTF-8. Save it as UTF-8.") from None
        return {name: value for name, value in values.items() if value is not None}

    def _headers(self) -> JsonObject:
        headers = self._object("http_headers") | self._object("headers")
        for header, variable in self._object("env_http_headers").items():
            if value := os.environ.get(str(variable)):
                headers[header] = value
        if variable := self._given.get("bearer_token_env_var"):
            headers["Authorization"] = f"Bearer {_from_environment(str(variable))}"
        return headers

    def _oauth(self, *, has_credentials: bool) -> Any:
        """As in the other clients, a server with no credentials may ask the user to sign in."""
        given = self._given.get("oauth", self._given.get("auth", not has_credentials))
        if given is False or (given is True and "scopes" not in self._given):
            return given
        if given in (True, "oauth"):
            given = {}
        if not isinstance(given, dict):
            raise UsageError('"oauth" must be true, false or an object.')
        options = {_OAUTH_NAMES.get(key, key): self._expanded(given[key]) for key in given}
        if port := options.pop("callbackPort", None):
            options["redirect_uri"] = f"http://localhost:{port}/callback"  # as Claude Code has it
        if scopes := options.pop("scopes", self._given.get("scopes")):
            options["scopes"] = scopes.split() if isinstance(scopes, str) else scopes
        return options

    def _value(self, key: str) -> Any:
        return self._expanded(self._given.get(key))

    def _list(self, key: str) -> list[Any]:
        if not isinstance(value := self._given.get(key, []), list):
            raise UsageError(f'"{key}" must be a list of strings.')
        return value

    def _object(self, key: str) -> JsonObject:
        if not isinstance(value := self._given.get(key, {}), dict):
            raise UsageError(f'"{key}" must be an object.')
        return {name: self._expanded(item) for name, item in value.items() if item is not None}

    def _expanded(self, value: Any) -> Any:
        """Fill in `${...}` variables, and turn numbers and booleans into text for a process."""
        match value:
            case str() if self._has_variables:
                return _VARIABLE.sub(lambda match: self._variable(match[1], match[2]), value)
            case list():
                return [self._expanded(item) for item in value]
            case int() | float():
                return json.dumps(value)
        return value

    def _variable(self, name: str, default: str | None) -> str:
        if name == "workspaceFolder":
            return str(self._workspace)
        if name == "workspaceFolderBasename":
            return self._workspace.name
        if name == "userHome":
            return str(Path.home())
        if name in ("pathSeparator", "/"):
            return os.sep
        if default is not None:
            return os.environ.get(name) or default
        if name.startswith("input:"):
            raise UsageError(f"${{{name}}} needs an editor to ask for it. Use ${{VARIABLE}}.")
        return _from_environment(name)


def _is_program(command: str) -> bool:
    """Whether a command names a program, and is not a whole command line as Cursor allows."""
    return " " not in command or shutil.which(command) is not None


def _from_environment(name: str) -> str:
    if name not in os.environ:
        raise UsageError(f"the environment variable {name} is not set. Set it, or give a default.")
    return os.environ[name]
