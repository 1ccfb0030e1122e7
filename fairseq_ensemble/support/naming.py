"""What members are called in reports and explanations."""

import re
from collections.abc import Sequence
from pathlib import Path

from .errors import EnsembleError


def name_members(paths: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Give members short distinct names: their files' if they differ, or else their folders', or else numbered."""
    files = [Path(re.sub("@[0-9a-f]{40}$", "", path)).absolute() for path in paths]
    # A hub name such as whisper-tiny.en keeps its .en.
    stems = [file.stem if file.suffix == ".pt" or file.is_file() else file.name for file in files]
    for names in (
        stems,
        [file.name for file in files],
        [file.parent.name for file in files],
        [f"{file.parent.name}/{file.stem}" for file in files],
    ):
        if len(set(names) - set(taken)) == len(files):
            return names
    return [f"{stem}#{number}" for number, stem in enumerate(stems, 1)]


def read_names(
    given: str | Sequence[str], members: list[str], others: Sequence[str]
) -> tuple[list[str], dict[str, str]]:
    """Read `--names`: a name for each member, and SYSTEM=NAME for a member or one of the `others`.

    Returns the members' names, and the new names of the others.
    """
    in_order, renamed = [], {}
    for entry in [given] if isinstance(given, str) else given:
        if system := max((name for name in (*members, *others) if entry.startswith(f"{name}=")), key=len, default=None):
            renamed[system] = entry.removeprefix(f"{system}=")
        else:
            in_order.append(entry)
    names = [renamed.pop(member, name) for member, name in zip(members, in_order or members, strict=False)]
    every = [*names, *others, *(name for system, name in renamed.items() if name != system)]
    if len(in_order) not in (0, len(members)) or len(set(every) - {""}) < len(every):
        raise EnsembleError(
            f"--names needs {len(members)} different names, one for each system, or SYSTEM=NAME for any of "
            f"{', '.join((*members, *others))}. No two rows may get one name."
        )
    return names, renamed
