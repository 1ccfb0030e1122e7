"""What members are called in reports and explanations."""

import operator
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from .errors import EnsembleError

VIEW_SETTINGS = "speed|shift|audio|adapter"
_VIEW = re.compile(r"(.*)(\[[^\[\]]*=.*\])", re.DOTALL)
_FUNCTION_IN_VIEW = re.compile(r"[\[,]\s*audio\s*=")
_FILE_IN_VIEW = re.compile(rf"(?<=audio=).+?\.py(?=:)|(?<=adapter=).+?(?=,\s*(?:{VIEW_SETTINGS})\s*=|\]$)")


def split_view(name: str) -> tuple[str, str]:
    """A member's model, and the brackets of its view if it has one. A file may have such brackets in its own name."""
    brackets = _VIEW.fullmatch(name)
    return (name, "") if brackets is None or os.path.lexists(name) else (brackets[1], brackets[2])


def names_function(name: str) -> bool:
    """Whether a member is a view that runs a user's code."""
    return bool(_FUNCTION_IN_VIEW.search(split_view(name)[1]))


def files_of_member(name: str) -> list[str]:
    """A member's model, and any Python file or adapter that its view names."""
    model, view = split_view(name)
    return [model, *_FILE_IN_VIEW.findall(view)]


def map_member_paths(name: str, change_model: Callable[[str], str], change_file: Callable[[str], str]) -> str:
    """A member's name, with a change to its model, and one to any Python file or adapter that its view names."""
    model, view = split_view(name)
    return change_model(model) + _FILE_IN_VIEW.sub(lambda file: change_file(file[0]), view)


def name_members(paths: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """Give members short distinct names: their files' if they differ, or else their folders', or else numbered."""
    models, views = zip(*(split_view(map_member_paths(path, str, os.path.basename)) for path in paths), strict=True)
    files = [Path(re.sub("@[0-9a-f]{40}$", "", model)).absolute() for model in models]
    # A hub name such as whisper-tiny.en keeps its .en.
    stems = [file.stem if file.suffix == ".pt" or file.is_file() else file.name for file in files]
    for model_names in (
        stems,
        [file.name for file in files],
        [file.parent.name for file in files],
        [f"{file.parent.name}/{file.stem}" for file in files],
    ):
        names = list(map(operator.add, model_names, views))
        if len(set(names) - set(taken)) == len(files):
            return names
    return [f"{stem}{view}#{number}" for number, (stem, view) in enumerate(zip(stems, views, strict=True), 1)]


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
