"""fairseq's speech manifests: one utterance a row."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..support.errors import EnsembleError
from .audio_files import measure_frames
from .locations import audio_roots, locate_audio
from .tables import read_table

HEADER = "id\taudio\tn_frames\ttgt_text\tspeaker\n"
_STANDARD_COLUMNS = ("", *HEADER.split())
_UNWRITABLE = re.compile("[\t\n\r\udc80-\udcff]")


@dataclass(slots=True)
class Utterance:
    """One row of a manifest: where its audio is, its length in frames and its transcript."""

    id: str
    audio: str
    frames: int
    text: str | None = None
    speaker: str = ""
    language: str = ""
    origin: str = ""  # the manifest and line, for messages
    columns: Mapping[str, str] | None = None  # any others that its table has, such as an accent


@contextmanager
def prefix_errors(origin: str) -> Iterator[None]:
    """Prefix errors with the row that caused them."""
    try:
        yield
    except EnsembleError as error:
        raise EnsembleError(f"{origin}: {error}" if origin else str(error)) from None


def read_manifest(path: Path, audio_root: str = "", trusted_frames: int = 0) -> list[Utterance]:
    """Read a manifest and check its audio.

    To spare opening every file of a training set, an `n_frames` up to `trusted_frames` is taken as given, provided
    that the first row's is right. Some recipes count samples there.
    """
    roots = audio_roots(path, audio_root)
    utterances: dict[str, Utterance] = {}
    for line, row in read_table(path, ["audio"]):
        origin = f"{path}, line {line}"
        with prefix_errors(origin):
            name, audio = row.get("id") or row["audio"], locate_audio(row["audio"], roots)
            require_new_id(name, utterances)
            cell = row.get("n_frames", "")
            stated = int(cell) if cell.isdecimal() and len(cell) < 10 else 0
            frames = stated if utterances and 0 < stated <= trusted_frames else measure_frames(audio)
        if not utterances and abs(frames - stated) > 5:
            trusted_frames = 0
        speaker, language = sys.intern(row.get("speaker", "")), row.get("tgt_lang", "")
        text = " ".join(row["tgt_text"].split()) if "tgt_text" in row else None  # a no-break space is a space
        others = {column: cell for column, cell in row.items() if column not in _STANDARD_COLUMNS} or None
        utterances[name] = Utterance(name, audio, frames, text, speaker, language, origin=origin, columns=others)
    if not utterances:
        raise EnsembleError(f"{path} has a header but no rows.")
    return list(utterances.values())


def require_new_id(name: str, earlier: Mapping[str, Utterance]) -> None:
    """Refuses an id that an earlier row has."""
    if name in earlier:
        raise EnsembleError(f"the id '{name}' is already used at {earlier[name].origin}. Ids must differ.")


def format_manifest(utterances: Sequence[Utterance]) -> str:
    """The text of a manifest: fairseq's columns, then any others. Rows that all lack a text get no `tgt_text`."""
    names = dict.fromkeys([*HEADER.split(), *(name for row in utterances for name in row.columns or () if name)])
    if utterances and all(utterance.text is None for utterance in utterances):
        del names["tgt_text"]  # an empty one would be scored as a reference with no words
    lines = ["\t".join(names) + "\n"]
    for utterance in utterances:
        if _UNWRITABLE.search(utterance.audio):
            raise EnsembleError(
                f"{utterance.origin}: a manifest cannot hold the name {utterance.audio!r}, which has a tab, a newline "
                "or bytes that are not UTF-8. Rename the file."
            )
        standard = (utterance.id, utterance.audio, str(utterance.frames), utterance.text or "", utterance.speaker)
        cells = {name: " ".join(cell.split()) for name, cell in (utterance.columns or {}).items()}
        cells.update(zip(HEADER.split(), standard, strict=True))
        lines.append("\t".join(cells.get(name, "") for name in names) + "\n")
    return "".join(lines)
