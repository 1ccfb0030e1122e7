"""Imports run one way, and public names say what they are for."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import fairseq_ensemble

PACKAGE = Path(fairseq_ensemble.__path__[0])
# A package may import those on earlier lines.
LAYERS = [
    {"support"},
    {"combiners", "features", "analysis", "models"},
    {"selection", "runtime"},
    {"data", "testing", "options"},
    {"members"},
    {"search"},
    {"engine"},
    {"fitting", "recordings"},
    {"comparison", "training"},
    {"transcripts"},
    {"ensemble"},
    {"tasks"},
    {"cli"},
    {"__main__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports_of(path):
    """The modules of ours that a file imports anywhere, also for its types only."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            source = resolve_name("." * node.level + (node.module or ""), package)
            yield from (name if (name := f"{source}.{alias.name}") in IMPORTABLE else source for alias in node.names)


def name_of(path):
    return ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__")


IMPORTABLE = {name_of(path): path for path in sorted(PACKAGE.rglob("*.py"))}
IMPORTS = {name: set(imports_of(path)) for name, path in IMPORTABLE.items() if name != "fairseq_ensemble"}


def test_a_package_imports_only_from_below():
    pairs = {(name.split(".")[1], other.split(".")[1]) for name, imported in IMPORTS.items() for other in imported}
    assert [(user, used) for user, used in pairs if user != used and DEPTH[used] >= DEPTH[user]] == []


def test_no_modules_import_each_other():
    assert len(list(TopologicalSorter(IMPORTS).static_order())) >= len(IMPORTS)


def test_every_public_class_and_function_has_a_docstring():
    nodes = ((name, node) for name, path in IMPORTABLE.items() for node in ast.parse(path.read_text()).body)
    public = ((name, node) for name, node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef))
    bare = [f"{name}.{node.name}" for name, node in public if node.name[0] != "_" and not ast.get_docstring(node)]
    # A subcommand's module says what these two do.
    assert [name for name in bare if not re.fullmatch(r".*cli\.\w+\.(add_arguments|run)", name)] == []
