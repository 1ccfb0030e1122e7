"""The one place that reads users' text files and tables."""

import csv
import gzip
import io
import json
import logging
import math
import os
import re
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Final

import chardet

from ..support.errors import EnsembleError

logger = logging.getLogger(__name__)

# Unicode, and Windows' commonest code pages. With every encoding allowed, a short text is often taken for a rare one.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "cp932", "cp949")
# LibriSpeech's 960 hours make a manifest of 70 MB.
_LARGEST_FILE = 4 * 2**30
# What people call each column.
COLUMNS = {
    "audio": ("audio", "path", "file", "filename", "file_name", "audio_path", "audio_filepath", "wav", "wav_filename"),
    "text": ("tgt_text", "text", "transcript", "transcription", "sentence"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "subset": ("subset", "split"),
}
_LINES_SEARCHED_FOR_A_HEADER = 50
_WRAPPED_CELL = re.compile(r'(?<![^\t\n])"[^"\t]*(?:""[^"\t]*)*"(?![^\t\r\n])')
_NEEDS_WRAPPING = re.compile(r'[,;\n]|.""')
_FILE_NAME = re.compile(r"\.[A-Za-z]\w{1,3}(:\d+:\d+)?$")
_SEPARATOR = re.compile(r'(?:[,;\t|]|=>?|->)(?=[^"]*(?:"[^"]*"[^"]*)*$)')  # outside quotes
_HEADINGS = {"from", "to", "word", "spelling", "variant", "alternative", "canonical", "standard", "equivalent"}


def read_text(path: Path) -> str:
    """Reads a user's text file, in the encodings of `as_text`. One that is named `.gz` is decompressed."""
    try:
        if path.stat().st_size > _LARGEST_FILE:
            raise EnsembleError(f"{path} is larger than 4 GB. Split it into several subsets.")
        return as_text(gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes(), str(path))
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise EnsembleError(f"{path} is cut short, or is not a gzip file. Copy it again.") from None
    except OSError as error:
        raise EnsembleError(f"Cannot open {path}: {error.strerror}.") from None


def as_text(raw: bytes, name: str) -> str:
    """Decodes Unicode, or what Word and Excel save in its place. Messages call the text `name`."""
    encoding = chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=len(raw) or 1)["encoding"]
    if encoding is None:
        raise EnsembleError(f"{name} is not a text file, or is UTF-16 without its mark. Save it as UTF-8.")
    if not encoding.lower().startswith(("ascii", "utf")):
        logger.warning("%s is not Unicode, and is read as %s.", name, encoding)
    try:
        return raw.decode(encoding)
    except UnicodeDecodeError as error:
        line = raw.count(b"\n", 0, error.start) + 1
        raise EnsembleError(f"{name}, line {line}: the text is not {encoding}. Save the file as UTF-8.") from None


def read_table(
    path: Path, key_columns: Collection[str], delimiters: str = "\t"
) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each row with its line number. The header is the first line that names a key column, in any case.

    Between tabs a quote is ordinary text, as in fairseq, unless a spreadsheet put them all there. With commas,
    semicolons or a quoted header, quotes work as in any CSV file.
    """
    text = read_text(path)
    is_from_spreadsheet = _has_spreadsheet_quotes(text)
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")  # a StringIO is 4 times larger
    del text
    header_line, delimiter, is_quoted, header = _find_header(lines, path, key_columns, delimiters)
    is_csv = is_quoted or is_from_spreadsheet or delimiter != "\t"
    quoting: Final = csv.QUOTE_MINIMAL if is_csv else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True, strict=True)
    last_line = header_line
    try:
        for fields in reader:
            line, last_line = last_line + 1, header_line + reader.line_num
            cells, origin = [field.strip() for field in fields], f"{path}, line {line}"
            if not any(cells):
                continue
            if last_line > line:
                _refuse_merged_rows(cells, delimiter, header, key_columns, origin)
            if len(cells) < len(header) or any(cells[len(header) :]):
                remedy = "Look for a missing or stray tab"
                if is_csv:
                    remedy = f"Put quotes around text that holds a '{delimiter}'"
                raise EnsembleError(f"{origin}: {len(cells)} fields, but the header has {len(header)}. {remedy}.")
            yield line, dict(zip(header, cells, strict=False))
    except csv.Error as error:
        remedy = " Check its quotes: one inside quoted text is written twice." if is_csv else ""
        raise EnsembleError(f"{path}, line {last_line + 1}: {error}.{remedy}") from None


def _has_spreadsheet_quotes(text: str) -> bool:
    """Whether all quotes are Excel's: around each cell with a quote, a comma or a line break, and doubled inside."""
    if '"' not in text:
        return False
    wrapped = _WRAPPED_CELL.findall(text)
    if sum(cell.count('"') for cell in wrapped) != text.count('"') or not all(map(_NEEDS_WRAPPING.search, wrapped)):
        return False
    is_every_comma_wrapped = sum(cell.count(",") for cell in wrapped) == text.count(",")
    return any('""' in cell for cell in wrapped) or (is_every_comma_wrapped and "\r\n" in text)


def _refuse_merged_rows(
    cells: list[str], delimiter: str, header: list[str], key_columns: Collection[str], origin: str
) -> None:
    """Refuses a row whose quote was never closed, and so took in the rows up to the next stray one."""
    key = next(column for column, name in enumerate(header) if name in key_columns)
    for line in delimiter.join(cells).splitlines()[1:]:
        if len(row := line.split(delimiter)) >= len(header) and _FILE_NAME.search(row[key].strip()):
            raise EnsembleError(
                f"{origin}: a quote opens here and takes in the row of {row[key].strip()}. Check its quotes: text that "
                "holds one is wrapped in quotes, with the inner one written twice."
            )


def _find_header(
    lines: Iterator[str], path: Path, key_columns: Collection[str], delimiters: str
) -> tuple[int, str, bool, list[str]]:
    """The header's line number, its delimiter, whether it is quoted, and its column names."""
    for number, line in zip(range(1, _LINES_SEARCHED_FOR_A_HEADER), lines, strict=False):
        delimiter = max(delimiters, key=line.count)
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            continue
        names = [cell.strip().lower().replace(" ", "_") for cell in cells]
        if any(name in key_columns for name in names):
            while not names[-1]:
                names.pop()
            if repeated := [name for name in names if name and names.count(name) > 1]:
                raise EnsembleError(f"{path}, line {number}: the column '{repeated[0]}' appears twice. Keep one.")
            return number, delimiter, line.startswith('"'), names
    separators = "tabs" if delimiters == "\t" else "tabs, commas or semicolons"
    raise EnsembleError(
        f"{path} has no header with a column named {' or '.join(key_columns)}. Separate columns by {separators}."
    )


def json_objects(text: str, path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yields the objects of JSON lines or of a list, each with the line on which it or its list starts."""
    decoder, offset, line = json.JSONDecoder(), 0, 1
    while start := re.compile(r"\S").search(text, offset):
        line += text.count("\n", offset, start.start())
        try:
            value, offset = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            value = None
        records = value if isinstance(value, list) else [value]
        if not all(isinstance(record, dict) for record in records):
            raise EnsembleError(
                f"{path}, line {line}: the JSON that starts here is cut short, or is no object or list of objects."
            )
        yield from ((line, record) for record in records)
        line += text.count("\n", start.start(), offset)


def as_cells(record: dict[str, Any]) -> dict[str, str]:
    """A JSON object's plain values as a row of a table. A null or a NaN is an empty cell."""
    return {
        "_".join(name.lower().split()): "" if value is None or _is_nan(value) else str(value)
        for name, value in record.items()
        if not isinstance(value, list | dict)
    }


def _is_nan(value: object) -> bool:
    return isinstance(value, float) and math.isnan(value)


def split_lines(text: str, keeps_tabs: bool = False) -> list[str]:
    """Splits text into lines, and evens out spaces. As for `wc -l`, only a newline ends one, to keep files in step."""
    lines = text.split("\n" if "\n" in text else "\r")
    if not lines[-1].strip():
        lines.pop()
    by_line = (line.split("\t") if keeps_tabs else [line] for line in lines)
    return ["\t".join(" ".join(part.split()) for part in parts) for parts in by_line]


def read_equivalents(file: str | os.PathLike[str] | None) -> list[list[str]]:
    """Reads `--equivalents`: a group of spellings on each line. In a file with no separators, a group is two words."""
    if file is None:
        return []
    lines = [(number, line.strip()) for number, line in enumerate(read_text(Path(file)).splitlines(), 1)]
    lines = [(number, line) for number, line in lines if line.strip(",;\x1a") and not line.startswith(("#", "sep="))]
    is_separated = any(_SEPARATOR.search(line) for _, line in lines)
    groups: list[list[str]] = []
    for number, line in lines:
        cells = _SEPARATOR.split(line) if is_separated else line.split()
        group = [spelling for cell in cells if (spelling := " ".join(cell.strip().strip('"').split()))]
        is_heading = {spelling.lower().rstrip("s 123") for spelling in group} <= _HEADINGS
        if not groups and (is_heading or (is_separated and len(group) == 1)):  # a header or a title
            continue
        if len(group) < 2 or (len(group) > 2 and not is_separated):
            raise EnsembleError(
                f"{file}, line {number}: give two or more spellings with commas between, as in okay,OK."
            )
        groups.append(group)
    if not groups:
        raise EnsembleError(f"{file} lists no spellings. Give a group on each line, as in okay,OK.")
    return groups
