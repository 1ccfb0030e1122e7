"""MkDocs hooks. The pages link to each other and to the examples as files, so that they read as plain Markdown."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).parents[1]
PAGES = {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md", "CONTRIBUTING.md": "CONTRIBUTING.md"}
LINKED = ("examples/*.py", "examples/*.yaml", "configs/*.yaml", "fairseq_ensemble/ensembles/*", "CITATION.cff")
PAGES["fairseq_ensemble/demo_data/README.md"] = "fairseq_ensemble/demo_data/README.md"


def on_files(files, config):
    """Adds what lies outside docs/."""
    linked = (path.relative_to(ROOT).as_posix() for pattern in LINKED for path in ROOT.glob(pattern))
    for source, address in (PAGES | {name: name for name in linked}).items():
        files.append(File.generated(config, address, abs_src_path=str(ROOT / source)))
    return files


def on_page_markdown(markdown, **_):
    return markdown.replace("](docs/", "](").replace("](../README.md", "](index.md").replace("](../", "](")
