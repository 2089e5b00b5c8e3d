"""The modules form no cycle, and keep out of each other's private members.

`lint-imports` checks the order of the packages. These tests look inside them too, and count imports
that are lazy or under `TYPE_CHECKING`.
"""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

import callsheet

ROOT = Path(callsheet.__file__).parent

# Other libraries' documented members, which only look private: namedtuple's, asyncio's, Django's.
DOCUMENTED = {"_replace", "_asdict", "_fields", "_get_running_loop", "_set_running_loop", "_meta"}


@pytest.fixture(scope="module")
def modules():
    """Every node of each module, by the module's name. A package's ends in `.__init__`."""
    return {
        ".".join(path.relative_to(ROOT.parent).with_suffix("").parts): nodes_of(path.read_bytes())
        for path in ROOT.rglob("*.py")
    }


def nodes_of(source):
    return list(ast.walk(ast.parse(source)))


def imports(name, modules):
    """The modules of ours that one imports."""

    def find(*candidates):
        paths = (f"{each}{suffix}" for each in candidates for suffix in ("", ".__init__"))
        return next((path for path in paths if path in modules), None)

    found = set()
    for node in modules[name]:
        if isinstance(node, ast.Import):
            found |= {find(alias.name) for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
            found |= {find(f"{base}.{alias.name}", base) for alias in node.names}
    return found - {None, name}


def is_private(name):
    return name.startswith("_") and not name.endswith("__") and name not in DOCUMENTED


def foreign_members(nodes):
    """The private names that a module imports, or uses without defining. It may inherit them."""
    own, used, imported = set(), set(), set()
    for node in nodes:
        match node:
            case ast.Attribute(ast.Name("self" | "cls"), name, ast.Store()):
                own.add(name)
            case ast.Attribute(ast.Name("self" | "cls")):
                pass
            case ast.Attribute(attr=name):
                used.add(name)
            case ast.ImportFrom(names=aliases):
                imported |= {alias.name for alias in aliases}
            case ast.Name(name, ast.Store()) | ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                own.add(name)
    return set(filter(is_private, imported | (used - own)))


def test_there_is_no_import_cycle(modules):
    graph = {name: imports(name, modules) for name in modules}
    assert "callsheet.runtime.loop" in graph["callsheet.runtime.runner"]
    TopologicalSorter(graph).prepare()  # its error lists the cycle


def test_no_module_uses_the_private_members_of_another(modules):
    assert foreign_members(nodes_of("from a import _b\nc._d = self._e")) == {"_b", "_d"}
    found = {name: foreign_members(nodes) for name, nodes in modules.items()}
    assert {name: members for name, members in found.items() if members} == {}
