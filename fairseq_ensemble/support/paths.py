"""Paths: whether two name one file, and how to write one into something that is passed on to other people."""

import os
import unicodedata
from pathlib import Path

PathLike = str | os.PathLike[str]


def folded(name: str) -> str:
    """A file name as macOS and Windows compare it: regardless of case, and of how accents are stored."""
    return unicodedata.normalize("NFC", name).casefold()


def file_identity(path: PathLike) -> object:
    """A value that is equal for all the paths to one file, including one that does not exist yet."""
    try:
        status = Path(path).stat()
    except (OSError, ValueError):
        return folded(os.path.realpath(path))
    return status.st_dev, status.st_ino or os.path.realpath(path)  # some network drives number no files


def path_from(folder: PathLike, path: PathLike) -> str:
    """The relative path from a folder to a file. It starts with `~` where it would spell out the home folder."""
    start, target = Path(folder).resolve(), Path(os.path.abspath(path))  # noqa: PTH100 (which keeps links)
    home = _home()
    if target.is_relative_to(home) and not start.is_relative_to(home.resolve()):
        return Path("~", target.relative_to(home)).as_posix()
    try:
        return Path(os.path.relpath(target, start)).as_posix()
    except ValueError:  # on another Windows drive
        return target.as_posix()


def path_that_moves_with(folder: PathLike, path: PathLike) -> str:
    """A path that holds when the folder is moved: relative if it is in the folder, and otherwise from `~` or `/`."""
    target = Path(os.path.abspath(path))  # noqa: PTH100
    for base, name in ((Path(folder).resolve(), "."), (_home(), "~")):
        if target.is_relative_to(base):
            return Path(name, target.relative_to(base)).as_posix()
    return target.as_posix()


def shareable_path(path: PathLike, folder: PathLike = ".") -> str:
    """A path for a report or a page: relative to `folder`, or only the file's name if that would name a user."""
    relative, home = Path(path_from(folder, path)), _home()
    first = relative.parts[0] if relative.parts else ""
    target = Path(os.path.abspath(path))  # noqa: PTH100
    is_in_another_home = len(home.parts) > 2 and target.is_relative_to(home.parent) and not target.is_relative_to(home)
    names_a_user = first == "~" or (first == ".." and (home.name in str(relative.parent) or is_in_another_home))
    return relative.name if names_a_user or relative.is_absolute() else relative.as_posix()


def _home() -> Path:
    return Path(os.path.expanduser("~"))  # noqa: PTH111 (pathlib's raises for a user who has none)
