"""Reading a corpus from a table of audio paths and transcripts."""

import hashlib
import re
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path

from ..errors import EnsembleError
from .locations import locate_audio
from .manifest import Utterance, blaming, require_new_id
from .raw_corpora import RawCorpus
from .tables import COLUMNS, read_table

_READ_COLUMNS = {name for names in COLUMNS.values() for name in names}
_USUAL_SUBSETS = (
    *("train", "training", "dev", "devel", "development", "val", "valid", "validation", "validated"),
    *("invalidated", "test", "testing", "tst", "devtest", "eval", "evaluation"),
)
_HELD_OUT_SHARE = 0.1
_FEWEST_TO_SPLIT = 3


def read_table_corpus(path: Path, test_speakers: str | None = None) -> RawCorpus:
    """Reads a table of audio paths and transcripts, and divides it into subsets.

    Without a `subset` column, a tenth goes to dev and a tenth to test: by speaker, if there are enough.
    `test_speakers` names those of the test set, with commas between, or says how many there are.
    """
    utterances: dict[str, Utterance] = {}
    subsets: dict[str, list[Utterance]] = {}
    root = path.parent.absolute()
    for line, row in read_table(path, COLUMNS["audio"], delimiters="\t,;"):
        cells = {role: next((row[name] for name in names if name in row), None) for role, names in COLUMNS.items()}
        origin = f"{path}, line {line}"
        with blaming(origin):
            if cells["text"] is None:
                raise EnsembleError(f"there is no transcript column. Name it one of: {', '.join(COLUMNS['text'])}.")
            audio = locate_audio(cells["audio"] or "", [root, Path.cwd()]).removeprefix(f"{root}/")
            name, text, speaker = (
                " ".join(cell.split()) for cell in (row.get("id") or audio, cells["text"], cells["speaker"] or "")
            )
            require_new_id(name, utterances)
            others = {column: cell for column, cell in row.items() if column not in _READ_COLUMNS}
            utterances[name] = Utterance(name, audio, 0, text, speaker, origin=origin, columns=others or None)
            if (subset := cells["subset"]) is not None:
                if not re.fullmatch(r"\w[\w.-]*", subset):
                    raise EnsembleError(f"the subset is '{subset}'. Give a plain name, such as train, dev or test.")
                subsets.setdefault(subset.lower(), []).append(utterances[name])
    if not utterances:
        raise EnsembleError(f"{path} has a header but no rows.")
    _refuse_mistyped(subsets)
    if subsets and test_speakers is not None:
        raise EnsembleError(f"{path} has a subset column, which --test-speakers would contradict. Use one of them.")
    return RawCorpus(root, subsets or _hold_out(list(utterances.values()), path, test_speakers))


def _refuse_mistyped(subsets: dict[str, list[Utterance]]) -> None:
    """Refuses a name that is nearly a usual one, or nearly a larger subset's, and differs by more than a number."""
    for name, utterances in subsets.items():
        stem = re.split(r"[\d._-]", name)[0]
        larger = [other for other in subsets if len(subsets[other]) > len(utterances) and other.isalpha()]
        known = [*_USUAL_SUBSETS, *larger]
        if stem not in known and (close := get_close_matches(stem, known, cutoff=0.66)):
            meant = min(close, key=known.index)
            raise EnsembleError(
                f"{utterances[0].origin}: the subset is '{name}', which looks like a slip for '{meant}'. Correct it, "
                f"or if it is meant, call it {meant}-{name}."
            )


def _hold_out(utterances: list[Utterance], path: Path, test_speakers: str | None) -> dict[str, list[Utterance]]:
    subsets: dict[str, list[Utterance]] = {"train": [], "dev": [], "test": []}
    if test_speakers is not None:
        tested = _choose_speakers(test_speakers, {utterance.speaker for utterance in utterances} - {""}, path)
        subsets["test"] = [utterance for utterance in utterances if utterance.speaker in tested]
        utterances = [utterance for utterance in utterances if utterance.speaker not in tested]
    by_speaker = len({utterance.speaker for utterance in utterances}) >= _FEWEST_TO_SPLIT - bool(test_speakers)
    keys = [utterance.speaker if by_speaker else utterance.id for utterance in utterances]
    shuffled = _shuffle(set(keys))
    if len(shuffled) + len(subsets["test"][:1]) < _FEWEST_TO_SPLIT:
        raise EnsembleError(f"{path} needs at least 3 rows to give train, dev and test sets, or a `subset` column.")
    size = max(1, round(_HELD_OUT_SHARE * len(shuffled)))
    subset_of = dict.fromkeys(shuffled[:size], "dev")
    subset_of |= {} if test_speakers else dict.fromkeys(shuffled[size : 2 * size], "test")
    for key, utterance in zip(keys, utterances, strict=True):
        subsets[subset_of.get(key, "train")].append(utterance)
    return subsets


def _choose_speakers(given: str, speakers: set[str], path: Path) -> set[str]:
    if not speakers:
        raise EnsembleError(f"--test-speakers needs a speaker column, and {path} names no speakers.")
    chosen = {name.strip() for name in given.split(",")} - {""}
    if given.isdecimal():
        if given in speakers and int(given) < len(speakers):
            raise EnsembleError(
                f"--test-speakers {given} could be a speaker or a count. Give '{given},' for the speaker, or "
                f"'0{given}' for the count."
            )
        chosen = chosen if given in speakers else set(_shuffle(speakers)[: int(given)])
    if unknown := sorted(chosen - speakers):
        (nearest,) = get_close_matches(unknown[0], speakers, n=1, cutoff=0)
        raise EnsembleError(f"{path} has no speaker '{unknown[0]}'. The nearest is '{nearest}'.")
    if not 0 < len(chosen) < len(speakers):
        raise EnsembleError(f"--test-speakers must take at least one of the {len(speakers)} speakers, and leave one.")
    return chosen


def _shuffle(keys: Iterable[str]) -> list[str]:
    """Orders keys by their hash, so that the split does not depend on the order of the rows."""
    return sorted(keys, key=lambda key: hashlib.sha256(key.encode()).digest())
