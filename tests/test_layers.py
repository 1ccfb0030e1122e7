"""Imports run one way, fairseq stays optional, and public names say what they are for."""

import ast
import re
import sys
from graphlib import TopologicalSorter
from importlib import metadata
from importlib.util import resolve_name
from pathlib import Path

import fairseq_ensemble

from helpers import ROOT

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
    {"adaptation"},
    {"ensemble"},
    {"tasks"},
    {"cli"},
    {"__main__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}

# Only these may import what the `fairseq` extra installs. Other code imports them inside the function that needs them.
FAIRSEQ_USERS = ("tasks", "models", "training", "members.checkpoints", "search.beam.fairseq_loop")
FAIRSEQ_EXTRA = {"fairseq", "fairseq_cli", "omegaconf", "hydra", "editdistance"}


def run_on_import(node):
    """The nodes below this one, but for those in functions and under `if TYPE_CHECKING`."""
    for child in ast.iter_child_nodes(node):
        is_for_types = isinstance(child, ast.If) and "TYPE_CHECKING" in ast.unparse(child.test)
        if not (is_for_types or isinstance(child, ast.FunctionDef)):
            yield child
            yield from run_on_import(child)


def libraries_of(path):
    """The top-level packages of others that a file imports anywhere."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def may_use_fairseq(name):
    return f"{name}.".startswith(tuple(f"fairseq_ensemble.{user}." for user in FAIRSEQ_USERS))


def imports_of(path, walk=ast.walk):
    """The modules of ours that a file imports. By default anywhere, also for its types only."""
    package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
    for node in walk(ast.parse(path.read_text())):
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


def test_only_some_packages_import_fairseq():
    users = [name for name, path in IMPORTABLE.items() if FAIRSEQ_EXTRA & set(libraries_of(path))]
    assert [name for name in users if not may_use_fairseq(name)] == []


def test_other_modules_import_those_only_on_use():
    others = {name: path for name, path in IMPORTABLE.items() if not may_use_fairseq(name)}
    pairs = [(name, used) for name, path in others.items() for used in imports_of(path, run_on_import)]
    assert sorted({(name, used) for name, used in pairs if may_use_fairseq(used)}) == []


def test_every_other_library_is_a_dependency_without_the_extra():
    def normalized(distribution):
        return distribution.lower().replace("_", "-")

    listed = (ROOT / "pyproject.toml").read_text().partition("\ndependencies = [")[2].partition("\n]")[0]
    declared = set(map(normalized, re.findall(r'^ +"([\w-]+)', listed, re.MULTILINE)))
    imported = {library for path in IMPORTABLE.values() for library in libraries_of(path)}
    imported -= {*sys.stdlib_module_names, *FAIRSEQ_EXTRA, "fairseq_ensemble_startup"}
    distributions = metadata.packages_distributions()
    assert [name for name in imported if not declared & set(map(normalized, distributions[name]))] == []


def test_every_public_class_and_function_has_a_docstring():
    nodes = ((name, node) for name, path in IMPORTABLE.items() for node in ast.parse(path.read_text()).body)
    public = ((name, node) for name, node in nodes if isinstance(node, ast.ClassDef | ast.FunctionDef))
    bare = [f"{name}.{node.name}" for name, node in public if node.name[0] != "_" and not ast.get_docstring(node)]
    assert bare == []
