"""Tables and JSON: utterances as records with named fields, one of which is the text."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ..data.tables import COLUMNS, as_cells, json_objects, read_table
from ..support.errors import EnsembleError
from .entries import Entry, Source, TimedText, first_of

SOURCE_COLUMNS = ("src_text", "source_text", "source", "src")
_ID_COLUMNS = ("id", "utt_id", "utterance_id", "utt", "key", "name")
_REFERENCE_COLUMNS = ("reference", "ref")
_HYPOTHESIS_COLUMNS = ("hypothesis", "hyp", "pred_text", "prediction", "output")
TEXT_COLUMNS = (*_REFERENCE_COLUMNS, *_HYPOTHESIS_COLUMNS, *COLUMNS["text"])
_NOT_TEXTS = (*_ID_COLUMNS, *SOURCE_COLUMNS, *COLUMNS["audio"], *COLUMNS["speaker"], "")
_LIKE_A_REFERENCE = re.compile(r"truth|gold|^target|^ref(erence)?s?(_|\d|$)")
_LIKE_A_HYPOTHESIS = re.compile(r"pred|hyp|output|asr|decoded|recogni|transcri|translation")
_TIMED_FIELDS = ("words", "segments", "chunks", "transcription")  # of Whisper, and of transformers and whisper.cpp
_WORD_LETTER = re.compile(r"[^\W\d_e]")  # e also occurs in numbers, as in 1e-05
_SAMPLED_ROWS = 50
_PAGE_DATA = re.compile(r'<script id="data" type="application/json">(.*)</script>')

Rows = Sequence[tuple[int, dict[str, str]]]  # each with its line


class NoTextError(EnsembleError):
    """A table or a JSON file has no field that could be a transcript."""


def read_rows(source: Source) -> Iterator[Entry]:
    """A table with a header."""
    return _entries(source, list(read_table(source.path, [source.column] if source.column else TEXT_COLUMNS, "\t,;")))


def read_json(source: Source) -> Iterator[Entry]:
    """JSON lines, a list of objects, or one object such as Whisper writes."""
    rows, timed = [], []
    for line, record in json_objects("\n".join(source.lines), source.path):
        cells = {name.lower().replace(" ", "_"): value for name, value in record.items()}
        flat = as_cells(cells)
        fields = [cells[name] for name in _TIMED_FIELDS if _are_parts(cells.get(name))]
        parts: list[Any] = next(filter(None, fields), [])
        if "text" not in flat and fields:
            flat["text"] = " ".join(map(_text_of, parts))
        rows.append((line, flat))
        timed.append(_timed(parts))
    for entry, words in zip(_entries(source, rows), timed, strict=True):
        entry.timed = words
        yield entry


def read_review_page(source: Source) -> Iterator[Entry]:
    """The words that our review page was written with. A person's edits are in the browser, and not in the file."""
    with suppress(StopIteration, ValueError, LookupError):
        data = json.loads(next(filter(None, map(_PAGE_DATA.match, source.lines)))[1])
        return read_json(replace(source, lines=[json.dumps(data["record"])]))
    raise EnsembleError(f"{source.path} is not one of our review pages. Save its transcript as text.")


def is_one_recording(source: Source) -> bool:
    """Whether JSON is as Whisper writes it: one object, which has a recording's segments and no id."""
    with suppress(ValueError, RecursionError):
        record = json.loads("\n".join(source.lines))
        has_parts = isinstance(record, dict) and any(isinstance(record.get(name), list) for name in _TIMED_FIELDS)
        return has_parts and not record.keys() & {*_ID_COLUMNS, *COLUMNS["audio"]}
    return False


def _are_parts(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(part, dict) and part.keys() & {"text", "word"} for part in value)


def _text_of(part: dict[str, Any]) -> str:
    return str(part.get("word", part.get("text")) or "")


def _timed(parts: list[dict[str, Any]]) -> list[TimedText]:
    """The words that have times, or else the segments that do."""
    timed = []
    for part in parts:
        if part.get("words") and _are_parts(part["words"]):
            timed += _timed(part["words"])
            continue
        with suppress(LookupError, TypeError, ValueError):
            start, end = part.get("timestamp") or (part["start"], part["end"])
            confidence = part.get("confidence", part.get("probability"))
            confidence = None if confidence in (None, "") else float(confidence)
            timed.append(TimedText((_text_of(part),), float(start), float(end), confidence))
    return [part for part in timed if math.isfinite(part.start + part.end + (part.confidence or 0))]


def _entries(source: Source, rows: Rows) -> Iterator[Entry]:
    column = source.column or (_text_column(source, rows[:_SAMPLED_ROWS]) if rows else "")
    for line, row in rows:
        if column not in row:
            raise source.error(line, f"there is no '{column}', only {', '.join(filter(None, row))}.")
        others = {name: cell for name, cell in row.items() if name not in ("", column, *TEXT_COLUMNS, *_ID_COLUMNS)}
        yield Entry(line, first_of(row, (*_ID_COLUMNS, *COLUMNS["audio"])), row[column], others)


def _text_column(source: Source, rows: Rows) -> str:
    """A generic name such as `text` is taken only where no other column could be the one that is meant."""
    line, first = rows[0]
    wanted = _REFERENCE_COLUMNS if source.holds_references else _HYPOTHESIS_COLUMNS
    generic = [name for name in COLUMNS["text"] if name in first]
    if not (candidates := [name for name in wanted if name in first]):
        if not generic:
            names = ", ".join((*wanted, *COLUMNS["text"]))
            remedy = f"Name it one of {names}, or give the file as {source.path}:COLUMN."
            raise NoTextError(*source.error(line, f"there is no text. {remedy}").args)
        others = (name for name in first if name != generic[0] and _could_be_the_text(source, rows, generic[0], name))
        candidates = [generic[0], *others]
    if len(candidates) > 1:
        noun = "references" if source.holds_references else "system's output"
        raise EnsembleError(
            f"{source.path} is ambiguous: the {noun} could be in '{candidates[0]}' or in '{candidates[1]}'. "
            f"Name the column, as in {source.path}:{candidates[1]}"
        )
    return candidates[0]


def _could_be_the_text(source: Source, rows: Rows, generic: str, name: str) -> bool:
    """Whether the column `name` could be the one that is meant, by its name or by its likeness to the `generic` one."""
    pairs = [(row.get(generic, "").lower().split(), row.get(name, "").lower().split()) for _, row in rows]
    if name in _NOT_TEXTS or not any(_WORD_LETTER.search(word) for _, words in pairs for word in words):
        return False
    if source.holds_references or _LIKE_A_REFERENCE.search(name):
        return source.holds_references and bool(_LIKE_A_REFERENCE.search(name))
    if name in COLUMNS["text"] or _LIKE_A_HYPOTHESIS.search(name):
        return True
    of_similar_length = sum(len(other) > 1 and len(words) / 2 <= len(other) <= 2 * len(words) for words, other in pairs)
    sharing_words = sum(not set(words).isdisjoint(other) for words, other in pairs)
    return 2 * max(of_similar_length, sharing_words) > len(rows)
