"""Any table of audio paths and transcripts."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from ..errors import EnsembleError
from .corpus import Corpus
from .manifest import Utterance, blaming, locate_audio, require_new_id
from .tables import read_table

_COLUMNS = {
    "audio": ("audio", "path", "file", "filename", "file_name", "audio_path", "audio_filepath", "wav", "wav_filename"),
    "text": ("tgt_text", "text", "transcript", "transcription", "sentence"),
    "speaker": ("speaker", "speaker_id", "client_id"),
    "subset": ("subset", "split"),
}
_USUAL_SUBSETS = (
    *("train", "training", "dev", "devel", "development", "val", "valid", "validation", "validated"),
    *("invalidated", "test", "testing", "tst", "devtest", "eval", "evaluation"),
)
_HELD_OUT_SHARE = 0.1
_FEWEST_SPEAKERS_TO_SPLIT_BY = 5


def read_table_corpus(path: Path) -> Corpus:
    """Without a `subset` column, a tenth goes to dev and a tenth to test: by speaker, if there are enough."""
    utterances: dict[str, Utterance] = {}
    subsets: dict[str, list[Utterance]] = {}
    root = path.parent.absolute()
    for line, row in read_table(path, _COLUMNS["audio"], delimiters="\t,;"):
        cells = {role: next((row[name] for name in names if name in row), None) for role, names in _COLUMNS.items()}
        origin = f"{path}, line {line}"
        with blaming(origin):
            if cells["text"] is None:
                raise EnsembleError(f"there is no transcript column. Name it one of: {', '.join(_COLUMNS['text'])}.")
            audio = locate_audio(cells["audio"] or "", [root, Path.cwd()]).removeprefix(f"{root}/")
            name, text, speaker = (
                " ".join(cell.split()) for cell in (row.get("id") or audio, cells["text"], cells["speaker"] or "")
            )
            require_new_id(name, utterances)
            utterances[name] = Utterance(name, audio, 0, text, speaker, origin=origin)
            if cells["subset"] is not None:
                if not re.fullmatch(r"\w[\w.-]*", cells["subset"]):
                    raise EnsembleError(
                        f"the subset is '{cells['subset']}'. Give a plain name, such as train, dev or test."
                    )
                subsets.setdefault(cells["subset"].lower(), []).append(utterances[name])
    if not utterances:
        raise EnsembleError(f"{path} has a header but no rows.")
    _refuse_mistyped(subsets)
    return Corpus(root, subsets or _hold_out(list(utterances.values()), path))


def _refuse_mistyped(subsets: dict[str, list[Utterance]]) -> None:
    """A name that is nearly a usual one, or nearly that of a larger subset, and differs by more than a number."""
    for name, own in subsets.items():
        stem = re.split(r"[\d._-]", name)[0]
        larger = [other for other in subsets if len(subsets[other]) > len(own) and other.isalpha()]
        known = [*_USUAL_SUBSETS, *larger]
        if stem not in known and (close := get_close_matches(stem, known, cutoff=0.66)):
            meant = min(close, key=known.index)
            raise EnsembleError(
                f"{own[0].origin}: the subset is '{name}', which looks like a slip for '{meant}'. Correct it, or "
                f"if it is meant, call it {meant}-{name}."
            )


def _hold_out(utterances: list[Utterance], path: Path) -> dict[str, list[Utterance]]:
    by_speaker = len({utterance.speaker for utterance in utterances}) >= _FEWEST_SPEAKERS_TO_SPLIT_BY
    keys = [utterance.speaker if by_speaker else utterance.id for utterance in utterances]
    shuffled = _shuffle(set(keys))
    if len(shuffled) < 3:
        raise EnsembleError(f"{path} needs at least 3 rows to give train, dev and test sets, or a `subset` column.")
    size = max(1, round(_HELD_OUT_SHARE * len(shuffled)))
    subset_of = dict.fromkeys(shuffled[:size], "dev") | dict.fromkeys(shuffled[size : 2 * size], "test")
    subsets: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    for key, utterance in zip(keys, utterances, strict=True):
        subsets[subset_of.get(key, "train")].append(utterance)
    return subsets


def _shuffle(keys: Iterable[str]) -> list[str]:
    """By hash, so that the split does not depend on the order of the rows."""
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode()).digest())
