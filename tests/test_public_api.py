"""The public API and the command line are as `public_api.txt` says, and the manual names them all.

After a change that is meant, run `python tests/test_public_api.py` and commit the difference.
Signatures are read from the source, since the reprs of types differ between versions of Python.
"""

import ast
import inspect
import re
import sys
from importlib import import_module
from pathlib import Path
from pkgutil import resolve_name
from typing import get_args

import typer.main

import callsheet
from callsheet.cli.app import app
from callsheet.tools.options import Options, ToolOptions

SNAPSHOT = Path(__file__).with_name("public_api.txt")
DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = DOCS / "reference.md"
WIDTH = 100

MODULES = [
    "callsheet",
    "callsheet.events",
    "callsheet.testing",
    "callsheet.mcp",
    "callsheet.fleet",
    "callsheet.web",
]

# Read from their source alone, since each takes seconds to import its framework.
ADAPTERS = ["pydantic_ai", "langchain", "openai_agents"]

# Users read these objects' fields, and never import their classes.
RETURNED = [
    "callsheet.messages:Prompt",
    "callsheet.messages:Results",
    "callsheet.messages:ToolResult",
    "callsheet.messages:ToolCall",
    "callsheet.messages:ProviderCall",
    "callsheet.journal.summary:RunSummary",
    "callsheet.journal.sql.copying:CopyReport",
    "callsheet.tools.definition:Definition",
    "callsheet.providers.backend:Choice",
]

# Not promised: constructors that only we call, and fields of records that only we read.
INTERNAL = {
    "Crash": {"__init__"},
    "Definition": {"deferred", "standby", "strict", "writes"},
    "Prompt": {"taint"},
    "Reply": {"native", "origin", "taint"},
    "Results": {"taint"},
    "Tool": {"__init__", "invoker", "options", "restore"},
}


def statements(module):
    return ast.parse(inspect.getsource(module)).body


def body_of(cls):
    return next(
        node.body
        for node in statements(sys.modules[cls.__module__])
        if isinstance(node, ast.ClassDef) and node.name == cls.__name__
    )


def is_public(name):
    return not name.startswith("_") or name in ("__init__", "__call__", "__enter__", "__aenter__")


def parameters(arguments):
    """Each parameter of a function as it is written, with the markers `/` and `*`."""

    def written(argument, default=None, stars=""):
        return stars + ast.unparse(argument) + (f" = {ast.unparse(default)}" if default else "")

    positional = arguments.posonlyargs + arguments.args
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    found = list(map(written, positional, defaults))
    if arguments.posonlyargs:
        found.insert(len(arguments.posonlyargs), "/")
    if arguments.vararg:
        found.append(written(arguments.vararg, stars="*"))
    elif arguments.kwonlyargs:
        found.append("*")
    found += map(written, arguments.kwonlyargs, arguments.kw_defaults)
    if arguments.kwarg:
        found.append(written(arguments.kwarg, stars="**"))
    return [parameter for parameter in found if is_public(parameter)]


def function_lines(node):
    marks = [f"@{ast.unparse(decorator)}" for decorator in node.decorator_list]
    returns = ast.unparse(node.returns)
    if {"@property", "@cached_property"} & set(marks):
        return [f"{node.name}: {returns}"]
    start = f"{'async ' * isinstance(node, ast.AsyncFunctionDef)}def {node.name}("
    marks = [mark for mark in marks if mark in ("@staticmethod", "@classmethod")]
    listed = parameters(node.args)
    line = f"{start}{', '.join(listed)}) -> {returns}"
    if len(line) <= WIDTH:
        return [*marks, line]
    return [*marks, start, *(f"    {parameter}," for parameter in listed), f") -> {returns}"]


def field_line(node):
    default = node.value
    if isinstance(default, ast.Call) and ast.unparse(default.func) == "field":
        default = next((k.value for k in default.keywords if k.arg == "default"), None)
    declared = f"{node.target.id}: {ast.unparse(node.annotation)}"
    return f"{declared} = {ast.unparse(default)}" if default else declared


def assigned(node):
    """The names that a statement of a class gives to it, or to `self`."""
    for part in ast.walk(node):
        match part:
            case ast.Attribute(ast.Name("self"), name, ast.Store()):
                yield name
            case ast.Name(name, ast.Store()) if isinstance(node, ast.Assign):
                yield name


def members(cls):
    """The lines for each public member, inherited ones included."""
    found = {}
    for base in (base for base in cls.__mro__ if base.__module__.startswith("callsheet.")):
        own = {}
        for node in body_of(base):
            if isinstance(node, ast.AnnAssign):
                own[node.target.id] = [field_line(node)]
            elif isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                own[node.name] = function_lines(node)
            for name in assigned(node):
                own.setdefault(name, [name])
        hidden = found.keys() | INTERNAL.get(base.__name__, set())
        found |= {name: own[name] for name in own if is_public(name) and name not in hidden}
    return found


def class_lines(cls):
    exported = [getattr(callsheet, name) for name in callsheet.__all__]
    bases = [base.__name__ for base in cls.__bases__ if base in (*exported, Exception)]
    lines = [f"class {cls.__name__}({', '.join(bases)})".removesuffix("()")]
    if hasattr(cls, "__dataclass_fields__") and not cls.__match_args__:
        lines[0] += "  # fields by keyword only"
    return lines + [f"    {line}" for member in members(cls).values() for line in member]


def exports(module):
    """`__all__`, or without it the public names that a module defines."""
    if hasattr(module, "__all__"):
        return sorted(module.__all__)
    names = (getattr(node, "name", None) or target_of(node) for node in statements(module))
    return sorted(name for name in names if name and is_public(name))


def target_of(node):
    return node.target.id if isinstance(node, ast.AnnAssign) else None


def described(name, value):
    if inspect.ismodule(value):
        return [f"module {name}"]
    if inspect.isclass(value):
        return class_lines(value)
    if inspect.isfunction(value):
        named = [n for n in statements(inspect.getmodule(value)) if getattr(n, "name", 0) == name]
        return function_lines(named[-1])  # those before it are overloads
    return [f"{name} = {' | '.join(kind.__name__ for kind in value.__args__)}"]


def adapter_blocks(name):
    """What it exports. Of a class's methods, all but the constructor are for its framework."""
    path = Path(callsheet.__file__).with_name("adapters") / f"{name}.py"
    body = ast.parse(path.read_text("utf-8")).body
    names = next(ast.literal_eval(n.value) for n in body if "__all__" in assigned(n))
    for node in (node for node in body if getattr(node, "name", None) in names):
        if isinstance(node, ast.FunctionDef):
            yield function_lines(node)
        else:
            init = next(each for each in node.body if getattr(each, "name", None) == "__init__")
            lines = [*function_lines(init), *filter(is_public, assigned(init))]
            yield [f"class {node.name}", *(f"    {line}" for line in lines)]


def tool_option_lines():
    """The keywords of `tool`, with their defaults."""
    fields = inspect.signature(Options).parameters
    return [
        name if fields[name].default is fields[name].empty else f"{name} = {fields[name].default!r}"
        for name in sorted(ToolOptions.__optional_keys__)
    ]


def api():
    """Blocks of lines, by section."""
    sections = {}
    for module in map(import_module, MODULES):
        sections[module.__name__] = [described(n, getattr(module, n)) for n in exports(module)]
    for name in ADAPTERS:
        sections[f"callsheet.adapters.{name}"] = list(adapter_blocks(name))
    sections["Tool options"] = [tool_option_lines()]
    sections["Returned, not imported"] = [class_lines(resolve_name(name)) for name in RETURNED]
    return sections


def literals(annotation):
    for part in get_args(annotation):
        yield from [part] if isinstance(part, str) else literals(part)


def flag_line(parameter):
    is_option = parameter.param_type_name == "option"
    words = parameter.opts + parameter.secondary_opts if is_option else []
    if not (is_option and parameter.is_flag):
        choices = "|".join(literals(parameter.type_descriptor.annotation))
        words.append(choices or parameter.metavar or parameter.name.upper())
    if parameter.multiple or parameter.nargs == -1:
        words.append("(repeatable)")
    if parameter.required:
        words.append("(required)")
    elif parameter.default is not None and parameter.default is not False:
        words.append(f"= {parameter.default}")
    if parameter.envvar:
        words.append(f"(${parameter.envvar})")
    return " ".join(words)


def commands():
    """A block of lines for the program, and one for each command."""
    root = typer.main.get_command(app)
    named = {f"callsheet {name}": command for name, command in sorted(root.commands.items())}
    return [
        [name, *(f"    {flag_line(parameter)}" for parameter in command.params)]
        for name, command in ({"callsheet": root} | named).items()
    ]


def snapshot():
    blocks = [["# Generated by: python tests/test_public_api.py"]]
    for title, section in (api() | {"Command line": commands()}).items():
        blocks += [[f"## {title}"], *section]
    return "\n\n".join("\n".join(block) for block in blocks) + "\n"


def words_in_code(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`\n]+)`", text))))


def event_table():
    """The reference leaves the events' fields to this section."""
    return (DOCS / "runs.md").read_text("utf-8").partition("## Events")[2].partition("\n## ")[0]


def test_the_api_and_the_flags_match_the_snapshot():
    remedy = "If the change is meant, run: python tests/test_public_api.py"
    assert snapshot().splitlines() == SNAPSHOT.read_text("utf-8").splitlines(), remedy


def test_the_reference_names_every_public_name_and_member():
    text = "\n".join(line for part in api().values() for block in part for line in block)
    declared = r"(?m)^ *(?:class |(?:async )?def |module )?([a-zA-Z]\w*)"
    names = set(re.findall(declared, text)) - {"def", "async", "self"}
    assert {"Agent", "resume", "crashes", "pending", "once"} <= names
    reference = REFERENCE.read_text("utf-8")
    twins = {f"a{name}" for name in re.findall(r"`(\w+)[^`]*`†", reference)}
    assert not twins - names
    options = (DOCS / "options.md").read_text("utf-8")
    assert names - twins - words_in_code(reference + options + event_table()) == set()


def has_docstring(value):
    """Read from the source, since a dataclass makes one up."""
    nodes = statements(inspect.getmodule(value))
    return any(getattr(n, "name", None) == value.__name__ and ast.get_docstring(n) for n in nodes)


def undocumented(cls):
    """The public methods and properties of a class for which an editor has nothing to show."""
    for name in members(cls):
        member = inspect.getattr_static(cls, name, None)
        is_code = inspect.isroutine(member) or isinstance(member, property)
        if is_code and not name.startswith("_") and not inspect.getdoc(getattr(cls, name)):
            yield f"{cls.__name__}.{name}"


def test_every_public_name_has_a_docstring():
    modules = map(import_module, MODULES)
    values = [getattr(module, name) for module in modules for name in exports(module)]
    classes = [*filter(inspect.isclass, values), *map(resolve_name, RETURNED)]
    functions = filter(inspect.isfunction, values)
    missing = [value.__name__ for value in (*classes, *functions) if not has_docstring(value)]
    missing += [name for cls in classes for name in undocumented(cls)]
    assert missing == []


def test_the_manual_names_every_command_and_flag():
    blocks = commands()
    names = {block[0].split()[-1] for block in blocks}
    flags = set(re.findall(r"--[\w-]+", str(blocks)))
    assert not names - words_in_code((DOCS / "cli.md").read_text("utf-8"))
    assert not flags - words_in_code(" ".join(p.read_text("utf-8") for p in DOCS.glob("*.md")))


if __name__ == "__main__":
    SNAPSHOT.write_text(snapshot(), "utf-8", newline="\n")
