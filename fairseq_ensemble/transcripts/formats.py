"""The formats of transcripts: a reader for each, and how a file's format is detected."""

import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ..analysis.normalizers import composed
from ..support.errors import EnsembleError
from .entries import Entry, Source
from .layout import has_layout, has_paragraphs, spoken_lines
from .nist import CTM_LINE, STM_LINE, TRN_LINE, read_ctm, read_stm, read_trn
from .records import TEXT_COLUMNS, is_one_recording, read_json, read_review_page, read_rows
from .subtitles import CUE_TIMES, read_subtitles

_LOG_LINE = re.compile(r"([STDH])-(\d+)\t(.*)")
OF_ONE_RECORDING = ("srt", "vtt", "whisper", "html", "transcript")
LIKE_AN_ID = re.compile(r"[\d_/]|\.\w")
_MAJORITY, _NEARLY_ALL = 0.5, 0.9
_MIN_DISTINCT_FOR_IDS = 30  # this many sentences seldom all start with different words


def _read_transcript(source: Source) -> Iterator[Entry]:
    """The spoken lines. Blank lines stay, since they separate paragraphs."""
    pairs = zip(source.lines, spoken_lines(source.lines), strict=True)
    yield Entry(1, None, "\n".join(spoken for line, spoken in pairs if spoken or not line.strip()))


def _read_lines(source: Source) -> Iterator[Entry]:
    return (Entry(number, None, line) for number, line in enumerate(source.lines, 1))


def _read_kaldi(source: Source) -> Iterator[Entry]:
    """Where every line has a tab, the id before it may hold spaces, as a file's name does."""
    separator = "\t" if all(line.count("\t") == 1 and line.strip() for _, line in source.content_lines()) else None
    for number, line in source.content_lines():
        name, *text = line.split(separator, 1)
        yield Entry(number, name.strip(), "".join(text))


def _read_fairseq_log(source: Source) -> Iterator[Entry]:
    """The first hypothesis of each sentence, detokenised if the log has that. They come in the data's order."""
    by_kind: dict[str, dict[int, Entry]] = {kind: {} for kind in "STDH"}
    latest = None
    for number, line in source.content_lines():
        if match := _LOG_LINE.fullmatch(line):
            kind, row = match[1], int(match[2])
            if row in by_kind[kind] and row != latest:
                raise source.error(number, f"sentence {row} comes again, so the log holds several runs. Keep one.")
            by_kind[kind].setdefault(
                row, Entry(number, None, match[3] if kind in "ST" else match[3].partition("\t")[2])
            )
            latest = row
    entries = by_kind["T"] if source.holds_references else by_kind["D"] or by_kind["H"]
    for row in range(len(entries)):
        if row not in entries:
            raise EnsembleError(f"{source.path} lacks sentence {row}. Was it one shard, or was the run stopped?")
        entries[row].columns = {"src_text": by_kind["S"][row].text} if row in by_kind["S"] else {}
        yield entries[row]


READERS: dict[str, Callable[[Source], Iterator[Entry]]] = {
    "lines": _read_lines,
    "kaldi": _read_kaldi,
    "table": read_rows,
    "jsonl": read_json,
    "whisper": read_json,
    "trn": read_trn,
    "ctm": read_ctm,
    "stm": read_stm,
    "srt": read_subtitles,
    "vtt": read_subtitles,
    "fairseq": _read_fairseq_log,
    "html": read_review_page,
    "transcript": _read_transcript,
}


def structured_format(source: Source) -> str | None:
    """The format of subtitles, JSON, a review page or NIST's timed files, which plain text cannot be mistaken for."""
    lines, suffix = [line for _, line in source.content_lines()], source.path.suffix.lower()
    start = "".join(lines[:3])
    if suffix in (".srt", ".vtt") or any(CUE_TIMES.fullmatch(line) or line == "WEBVTT" for line in lines[:10]):
        return "vtt" if suffix == ".vtt" else "srt"
    if lines and (suffix in (".json", ".jsonl") or re.match(r'\s*(\[\s*)?\{\s*"', start)):
        return "whisper" if is_one_recording(source) else "jsonl"
    if suffix in (".ctm", ".stm", ".html") or start.lower().startswith("<!doctype html"):
        return suffix[1:] if suffix in (".ctm", ".stm") else "html"
    if start.startswith("{\\rtf"):
        raise EnsembleError(f"{source.path} is in Rich Text Format. Save it as plain text, or as .docx.")
    if 2 * sum(bool((match := STM_LINE.fullmatch(line)) and "." in match[5]) for line in lines) > len(lines):
        return "stm"
    if 2 * sum(bool(CTM_LINE.fullmatch(line) and "." in line.split()[2]) for line in lines) > len(lines):
        return "ctm"
    return None


def detect_format(source: Source, known_ids: Collection[str], is_speech: bool) -> str:
    """The name of the reader that suits a file's contents. A file that could be read in two ways is refused."""
    lines, suffix = [line for _, line in source.content_lines()], source.path.suffix.lower()

    def share(fits: Callable[[str], object]) -> float:
        return sum(map(bool, map(fits, lines))) / len(lines)

    if any(map(_LOG_LINE.fullmatch, lines)):
        return "fairseq"
    has_header = source.column or any(_is_header(line, is_first=not n) for n, line in enumerate(lines[:5]))
    if (form := structured_format(source)) and not (has_header and form in ("ctm", "stm")):
        return form
    if not lines:
        return "lines"
    if has_header:
        return "table"
    if suffix == ".trn":
        return "trn"
    starts_with_ids = share(lambda line: composed(line.split()[0]) in known_ids) > _MAJORITY
    is_in_paragraphs = len(known_ids) < 2 and has_paragraphs(source.lines, source.holds_references)
    if suffix in (".docx", ".sbv") or (is_speech and not starts_with_ids and (has_layout(lines) or is_in_paragraphs)):
        return "transcript"
    if share(TRN_LINE.fullmatch) > _MAJORITY:
        return "trn"
    if suffix == ".csv" or share(lambda line: line.strip().count("\t") > 1) > _MAJORITY:
        raise EnsembleError(
            f"{source.path} has no header with columns named id and text, and is in no other format that is read. "
            f"If its text is in another column, give it as {source.path}:COLUMN."
        )
    if all("\t" in line for line in lines):
        return "kaldi"
    return _ids_or_plain(source, [composed(line.split()[0]) for line in lines], known_ids)


def _is_header(line: str, is_first: bool) -> bool:
    names = [name.strip(' "').lower() for name in re.split("[\t,;]", line)]
    is_short = all(len(name.split()) <= 3 for name in names)
    return is_short and any(name in TEXT_COLUMNS for name in names) and (is_first or "id" in names) and len(names) > 1


def _ids_or_plain(source: Source, first_words: list[str], known_ids: Collection[str]) -> str:
    count, distinct = len(first_words), len(set(first_words))
    like_ids = sum(bool(LIKE_AN_ID.search(word)) for word in first_words) / count
    if sum(word in known_ids for word in first_words) > _MAJORITY * count:
        return "kaldi"
    if count == 1 and not re.match(r"[^\W\d]", first_words[0]):  # a transcript that starts with a number or an amount
        return "lines"
    if like_ids >= _NEARLY_ALL and distinct >= _NEARLY_ALL * count:
        return "kaldi"
    if (like_ids > _MAJORITY and distinct > _MAJORITY * count) or distinct == count >= _MIN_DISTINCT_FOR_IDS:
        raise ambiguous(source.path, first_words[0])
    return "lines"


def ambiguous(path: Path, first_word: str) -> EnsembleError:
    """Make the error for a file whose lines may or may not start with ids."""
    return EnsembleError(
        f"It is unclear whether the lines of {path} start with ids or with words: the first starts with "
        f"'{first_word}'. Name the file as kaldi:{path} for ids, or as lines:{path} for plain text."
    )
