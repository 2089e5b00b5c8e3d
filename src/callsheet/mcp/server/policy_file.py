"""Reads a policy from YAML. It is strict, since a line that is misread may be a restriction."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml

from callsheet.errors import UsageError
from callsheet.json_files import read_unicode
from callsheet.mcp.server.conditions import Condition
from callsheet.mcp.server.policy import ServerPolicy, ToolPolicy
from callsheet.text import JsonObject
from callsheet.tools.options import read_options
from callsheet.tools.wording import suggestion
from callsheet.yaml_files import Loader, value_of, yaml_errors

# The options of `tool` that mean something behind the guard, and need no Python.
OPTIONS = (
    *("effect", "resource", "untrusted", "private", "allow_tainted", "origin", "vouches", "reveal"),
    *("approval", "once", "timeout", "retries", "rate", "name", "description", "examples"),
)
# By the key for a condition, the option that it amounts to if it is simply `true`.
_CONDITIONS = {"allow": "allow_tainted", "ask": "approval", "deny": None}
_FLAGS = ("prefix", "untrusted", "private")
_NULL, _BOOL = "tag:yaml.org,2002:null", "tag:yaml.org,2002:bool"


def read_policy(path: Path) -> dict[str, ServerPolicy]:
    """Each server's policy, by its name. Raises `UsageError`, with the line, for any mistake."""
    path = path.expanduser()
    text = read_unicode(path)
    with yaml_errors(path, text):
        _refuse_tags(text)
        if root := yaml.compose(text, Loader):
            value_of(root)  # refuses a repeated key, and resolves each `<<`
        return _Reader(path).servers(root)


def _refuse_tags(text: str) -> None:
    """YAML reads a leading `!` as a tag and drops it, which would turn a condition around."""
    for token in yaml.scan(text, Loader):
        if isinstance(token, yaml.TagToken):
            problem = "put a condition that begins with ! in quotes"
            raise yaml.MarkedYAMLError(problem=problem, problem_mark=token.start_mark)


class _Reader:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._names: set[str] = set()

    def servers(self, root: yaml.Node | None) -> dict[str, ServerPolicy]:
        fields = self._mapping(root, "the policy", ["servers"]) if root else {}
        if "servers" not in fields:
            raise UsageError(
                f"{self._path} has no `servers`. `callsheet policy` prints a policy to start from."
            )
        listed = self._mapping(fields["servers"][1], "servers")
        return {name: self._server(name, node) for name, (_, node) in listed.items()}

    def _server(self, name: str, node: yaml.Node) -> ServerPolicy:
        fields = self._mapping(node, f"server {name!r}", [*_FLAGS, "instructions", "tools"])
        settings: dict[str, Any] = {
            flag: self._flag(*fields[flag]) for flag in _FLAGS if flag in fields
        }
        if "instructions" in fields:
            settings["instructions"] = self._text(*fields["instructions"])
        tools, prefix = {}, f"{name}." if settings.get("prefix", True) else ""
        listed = self._mapping(fields["tools"][1], "tools") if "tools" in fields else {}
        for own_name, (key, entry) in listed.items():
            tools[own_name] = tool = self._tool(key, entry)
            if not tool.is_hidden:
                self._claim(prefix + tool.options.get("name", own_name), key)
        return ServerPolicy(tools, **settings)

    def _tool(self, key: yaml.Node, node: yaml.Node) -> ToolPolicy:
        fields = self._mapping(node, f"tool {key.value!r}", ["digest", *_CONDITIONS, *OPTIONS])
        options: JsonObject = {}
        for option in (name for name in fields if name in OPTIONS):
            where, value = fields[option]
            if value.tag == _NULL and not value.value:
                raise self._fault(where, f"{option} has no value. Give one, or remove the line.")
            with self._at(where):
                options[option] = value_of(value)
                read_options({option: options[option]})
        terms: dict[str, Any] = {}
        for verdict in (name for name in fields if name in _CONDITIONS):
            where, value = fields[verdict]
            if value.tag != _BOOL:
                terms[verdict] = self._conditions(where, value)
            elif value_of(value) and (same := _CONDITIONS[verdict]):
                options[same] = True
            elif value_of(value):
                terms["is_hidden"] = True
        if "digest" not in fields and not terms.get("is_hidden"):
            cause = "has no digest. Copy it from `callsheet policy`, or write `digest: any`."
            raise self._fault(key, f"tool {key.value!r} {cause}")
        digest = self._text(*fields["digest"]) if "digest" in fields else ""
        return ToolPolicy(self._place(key), digest, options, **terms)

    def _conditions(self, key: yaml.Node, node: yaml.Node) -> list[Condition]:
        conditions = []
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node]:
            text = self._text(key, item)
            with self._at(item):
                conditions.append(Condition(text))
        return conditions

    def _claim(self, name: str, key: yaml.Node) -> None:
        if name in self._names:
            cause = "is the name of two tools. Give one of them another `name`."
            raise self._fault(key, f"{name!r} {cause}")
        self._names.add(name)

    def _mapping(
        self, node: yaml.Node, what: str, keys: Collection[str] | None = None
    ) -> dict[str, tuple[yaml.Node, yaml.Node]]:
        """By key, the nodes of each key and its value. With `keys`, any other is a mistake."""
        if node.tag == _NULL:
            return {}
        if not isinstance(node, yaml.MappingNode):
            raise self._fault(node, f"{what} must be a mapping, with `key: value` on each line.")
        for key, _ in node.value:
            if keys is not None and key.value not in keys:
                hint = suggestion(key.value, keys) or f" Its keys are {', '.join(keys)}."
                raise self._fault(key, f"{what} has no key {key.value!r}.{hint}")
        return {key.value: (key, value) for key, value in node.value}

    def _text(self, key: yaml.Node, node: yaml.Node) -> str:
        """A scalar as it was written, since a digest can look like a number."""
        if not isinstance(node, yaml.ScalarNode) or node.tag == _NULL:
            raise self._fault(key, f"{key.value} needs a text. Put it in quotes if it has a colon.")
        return str(node.value).strip()

    def _flag(self, key: yaml.Node, node: yaml.Node) -> bool:
        if node.tag != _BOOL:
            raise self._fault(key, f"{key.value} must be true or false.")
        return bool(value_of(node))

    @contextmanager
    def _at(self, node: yaml.Node) -> Iterator[None]:
        try:
            yield
        except UsageError as error:
            raise self._fault(node, str(error).replace("= must", " must", 1)) from None

    def _fault(self, node: yaml.Node, cause: str) -> UsageError:
        return UsageError(f"{self._place(node)}: {cause}")

    def _place(self, node: yaml.Node) -> str:
        return f"{self._path}, line {node.start_mark.line + 1}"
