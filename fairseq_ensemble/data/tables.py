"""The one place that reads users' tables."""

import codecs
import csv
import io
from collections.abc import Iterator
from pathlib import Path

from ..errors import EnsembleError


def read_text(path: Path) -> str:
    """UTF-8, or UTF-16 with its byte-order mark."""
    try:
        raw = path.read_bytes()
        return raw.decode("utf-16" if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig")
    except OSError as error:
        raise EnsembleError(f"Cannot open {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise EnsembleError(f"{path}, line {line}: the text is not UTF-8. Save the file as UTF-8.") from None


def read_table(path: Path, key_column: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row of a tab-separated table with its line number.

    The header is the first line that names `key_column`, in any case. As in fairseq, quotes are ordinary text.
    """
    reader = csv.reader(io.StringIO(read_text(path), newline=""), delimiter="\t", quoting=csv.QUOTE_NONE)
    header: list[str] = []
    try:
        for fields in reader:
            cells = [field.strip() for field in fields]
            if not any(cells):
                continue
            if not header:
                header = _header(cells, key_column, f"{path}, line {reader.line_num}")
            elif len(cells) < len(header) or any(cells[len(header) :]):
                raise EnsembleError(
                    f"{path}, line {reader.line_num}: {len(cells)} fields, but the header has {len(header)}. "
                    "Look for a missing or stray tab."
                )
            else:
                yield reader.line_num, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        raise EnsembleError(f"{path}, line {reader.line_num}: {error}.") from None
    if not header:
        raise EnsembleError(f"{path} has no header with a column '{key_column}'. Columns are separated by tabs.")


def _header(cells: list[str], key_column: str, where: str) -> list[str]:
    names = [cell.lower() for cell in cells]
    if key_column not in names:
        return []
    while not names[-1]:
        names.pop()
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise EnsembleError(f"{where}: the column '{repeated[0]}' appears twice. Keep one.")
    return names
