"""Imports run one way."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import fairseq_ensemble

PACKAGE = Path(fairseq_ensemble.__path__[0])
# A package may import those on earlier lines.
LAYERS = [
    {"errors", "files", "flags", "hub", "caches", "progress", "registry", "text"},
    {"combiners", "features", "analysis", "models"},
    {"selection", "runtime"},
    {"data", "testing"},
    {"compat"},
    {"members"},
    {"search"},
    {"options"},
    {"corpora"},
    {"engine"},
    {"fitting", "transcription"},
    {"comparison"},
    {"ensemble", "transcripts"},
    {"training"},
    {"tasks"},
    {"cli"},
    {"__main__"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


@pytest.mark.parametrize(
    "path", sorted(set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}), ids=lambda path: path.name
)
def test_a_module_imports_only_from_below(path):
    own, package = (
        path.relative_to(PACKAGE).parts[0].removesuffix(".py"),
        ".".join(path.relative_to(PACKAGE.parent).parts[:-1]),
    )
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            imported = f"{resolve_name('.' * node.level + (node.module or ''), package)}.{node.names[0].name}".split(
                "."
            )[1]
            assert imported == own or DEPTH[imported] < DEPTH[own] or DEPTH[own] == 0, f"{own} imports {imported}"
