"""`--equivalents`: a user's list of spellings that count as the same."""

import os
import re
from pathlib import Path

from ..errors import EnsembleError
from .tables import read_text

_SEPARATOR = re.compile(r'(?:[,;\t|]|=>?|->)(?=[^"]*(?:"[^"]*"[^"]*)*$)')  # outside quotes
_HEADINGS = {"from", "to", "word", "spelling", "variant", "alternative", "canonical", "standard", "equivalent"}


def read_equivalents(file: str | os.PathLike[str] | None) -> list[list[str]]:
    """Read a group from each line. In a file with no separators, a group is two words."""
    if file is None:
        return []
    lines = [(at, line.strip()) for at, line in enumerate(read_text(Path(file)).splitlines(), 1)]
    lines = [(at, line) for at, line in lines if line.strip(",;\x1a") and not line.startswith(("#", "sep="))]
    is_separated = any(_SEPARATOR.search(line) for _, line in lines)
    groups: list[list[str]] = []
    for at, line in lines:
        cells = _SEPARATOR.split(line) if is_separated else line.split()
        group = [spelling for cell in cells if (spelling := " ".join(cell.strip().strip('"').split()))]
        is_heading = {spelling.lower().rstrip("s 123") for spelling in group} <= _HEADINGS
        if not groups and (is_heading or (is_separated and len(group) == 1)):  # a header or a title
            continue
        if len(group) < 2 or (len(group) > 2 and not is_separated):
            raise EnsembleError(f"{file}, line {at}: give two or more spellings with commas between, as in okay,OK.")
        groups.append(group)
    if not groups:
        raise EnsembleError(f"{file} lists no spellings. Give a group on each line, as in okay,OK.")
    return groups
