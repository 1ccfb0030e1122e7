"""What members are called in reports and explanations."""

import re
from collections.abc import Sequence
from pathlib import Path


def name_members(paths: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Give members short distinct names: their files' if they differ, or else their folders', or else numbered."""
    files = [Path(re.sub("@[0-9a-f]{40}$", "", path)).absolute() for path in paths]
    stems = [file.stem if file.is_file() else file.name for file in files]  # whisper-tiny.en keeps its .en
    for names in (
        stems,
        [file.name for file in files],
        [file.parent.name for file in files],
        [f"{file.parent.name}/{file.stem}" for file in files],
    ):
        if len(set(names) - set(taken)) == len(files):
            return names
    return [f"{stem}#{number}" for number, stem in enumerate(stems, 1)]
