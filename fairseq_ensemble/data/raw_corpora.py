"""Reading a corpus as it was published: AN4, LibriSpeech, or a table of audio paths and transcripts."""

import hashlib
import logging
import math
import re
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from ..support.errors import EnsembleError
from ..support.files import append_to_journal, read_journal
from ..support.progress import track
from .audio_files import measure_frames
from .locations import file_of, join_location, locate_audio, split_location
from .manifest import Utterance, prefix_errors, require_new_id
from .tables import COLUMNS, read_table, read_text

logger = logging.getLogger(__name__)

_FILES_PER_NOTE = 500
_ROUNDING_SECONDS = 0.06  # corpora give times to as little as one decimal
_AN4_DEV_STRIDE = 10
_AN4_LINE = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\((\S+)\)")
_LIBRISPEECH_TRANSCRIPTS = "*/*/*.trans.txt"
_READ_COLUMNS = {name for names in COLUMNS.values() for name in names}
_COMMON_SUBSETS = (
    *("train", "training", "dev", "devel", "development", "val", "valid", "validation", "validated"),
    *("invalidated", "test", "testing", "tst", "devtest", "eval", "evaluation"),
)
_HELD_OUT_SHARE = 0.1


@dataclass
class RawCorpus:
    """A corpus as it is published, divided into subsets."""

    audio_root: Path | None  # None if the paths are absolute
    subsets: dict[str, list[Utterance]]  # audio paths are relative to the root, and `frames` is 0 until measured

    @property
    def utterances(self) -> list[Utterance]:
        return [utterance for rows in self.subsets.values() for utterance in rows]

    def location_of(self, utterance: Utterance) -> str:
        """An utterance's audio, under the root."""
        return str(Path(self.audio_root or "", utterance.audio))

    def training_texts(self) -> list[str]:
        """The transcripts of the training subsets, to build a vocabulary from."""
        texts = [row.text or "" for name, rows in self.subsets.items() if name.startswith("train") for row in rows]
        if not any(texts):
            raise EnsembleError(
                f"No subset named train... has text to build a vocabulary from (subsets: {', '.join(self.subsets)}). "
                "Add one, or give --sentencepiece-model, or for pretrained members --vocab-type none."
            )
        return texts

    def warn_of_weak_split(self) -> None:
        """Warns if there is no dev subset, or if a held-out subset shares speakers with training."""
        training = {name: rows for name, rows in self.subsets.items() if name.startswith("train")}
        if training and not any(name.startswith(("dev", "val")) for name in self.subsets):
            logger.warning("There is no dev subset. Training validates on one, and combiners are fitted on one.")
        trained_on = {utterance.speaker for rows in training.values() for utterance in rows} - {""}
        for name in sorted(self.subsets.keys() - training.keys()):
            if shared := sorted(trained_on & {utterance.speaker for utterance in self.subsets[name]}):
                message = "%s shares %d of its speakers with training, such as %s. Its scores will be too good."
                logger.warning(message, name, len(shared), shared[0])

    def measure(self, journal: Path, jobs: int | None = None) -> None:
        """Checks every file and fills in its length. Unchanged files that `journal` records are skipped."""
        known = {key: frames for note in read_journal(journal) for key, frames in note.items()}
        utterances = self.utterances
        measured: dict[str, int] = {}

        def frames_at(location: str) -> int:
            stat = file_of(location).stat() if file_of(location).is_file() else None
            key = f"{location} {stat and (stat.st_size, stat.st_mtime_ns)}"
            if key not in known:
                known[key] = measured[key] = measure_frames(location)
            return known[key]

        def measure_one(utterance: Utterance) -> None:
            name, span, channel = split_location(self.location_of(utterance))
            with prefix_errors(utterance.origin):
                if span and span[0] == 0 and abs(span[1] - _seconds_in(frames_at(name))) <= _ROUNDING_SECONDS:
                    # The span is the whole file, which stock fairseq can read if it is named plainly.
                    utterance.audio, span = join_location(utterance.audio.rpartition("#")[0], None, channel), None
                utterance.frames = frames_at(self.location_of(utterance))
            if span and _ROUNDING_SECONDS < (excess := span[1] - span[0] - _seconds_in(utterance.frames)) < math.inf:
                logger.warning("%s: the span goes %.2f s past its recording's end.", utterance.origin, excess)

        with ThreadPoolExecutor(jobs) as pool:
            for start in track(range(0, len(utterances), _FILES_PER_NOTE), "Checking the audio"):
                list(pool.map(measure_one, utterances[start : start + _FILES_PER_NOTE]))
                if measured:
                    append_to_journal(journal, measured)
                    measured.clear()


def _seconds_in(frames: int) -> float:
    return frames / 100 + 0.02  # frames are 25 ms long and 10 ms apart


def choose_subsets(present: Collection[str], wanted: Sequence[str] | None, source: Path) -> Collection[str]:
    """The subsets that `--subsets` names, or else all."""
    if missing := [name for name in wanted or () if name not in present]:
        raise EnsembleError(f"{source} has no subset '{missing[0]}'. It has: {', '.join(present)}.")
    return wanted or present


def read_an4(root: Path) -> RawCorpus:
    """Reads CMU's AN4 corpus. It has no dev set, so every tenth training speaker becomes one."""
    if not (root / "etc" / "an4_train.fileids").is_file():
        raise EnsembleError(f"{root} is not the AN4 corpus: it has no etc/an4_train.fileids.")
    training = _read_an4_subset(root, "train")
    speakers = sorted({utterance.speaker for utterance in training})
    held_out = set(speakers[_AN4_DEV_STRIDE // 2 :: _AN4_DEV_STRIDE] or speakers[-1:])
    subsets = {
        "train": [utterance for utterance in training if utterance.speaker not in held_out],
        "dev": [utterance for utterance in training if utterance.speaker in held_out],
        "test": _read_an4_subset(root, "test"),
    }
    return RawCorpus(root, subsets)


def _read_an4_subset(root: Path, subset: str) -> list[Utterance]:
    transcription = root / "etc" / f"an4_{subset}.transcription"
    matches = (_AN4_LINE.fullmatch(line.strip()) for line in read_text(transcription).splitlines())
    texts = {match[2]: " ".join(match[1].split()) for match in matches if match}
    utterances = []
    for file_id in map(Path, read_text(root / "etc" / f"an4_{subset}.fileids").split()):
        if file_id.name not in texts:
            raise EnsembleError(f"{transcription} has no transcript for {file_id.name}.")
        candidates = [f"wav/{file_id}{suffix}" for suffix in (".wav", ".flac", ".sph")]
        audio = next((name for name in candidates if (root / name).is_file()), candidates[0])
        utterances.append(Utterance(file_id.name, audio, 0, texts[file_id.name], file_id.parent.name))
    return utterances


def read_librispeech(source: Path, subsets: Sequence[str] | None = None) -> RawCorpus:
    """Reads the named subsets of LibriSpeech, or all that are there. `source` is its folder, or the one above."""
    root = source / "LibriSpeech" if (source / "LibriSpeech").is_dir() else source
    present = sorted(folder.name for folder in root.glob("*/") if any(folder.glob(_LIBRISPEECH_TRANSCRIPTS)))
    if not present:
        raise EnsembleError(f"{source} is not LibriSpeech: it has no SUBSET/SPEAKER/CHAPTER/*.trans.txt files.")
    names = choose_subsets(present, subsets, root)
    return RawCorpus(root, {name: _read_librispeech_subset(root, name) for name in names})


def _read_librispeech_subset(root: Path, subset: str) -> list[Utterance]:
    utterances = []
    for transcripts in sorted((root / subset).glob(_LIBRISPEECH_TRANSCRIPTS)):
        chapter, speaker = transcripts.parent.relative_to(root), transcripts.parent.parent.name
        for number, line in enumerate(read_text(transcripts).splitlines(), 1):
            if words := line.split():
                name, text, origin = words[0], " ".join(words[1:]), f"{transcripts}, line {number}"
                utterances.append(Utterance(name, f"{chapter}/{name}.flac", 0, text, speaker, origin=origin))
    return utterances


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
        with prefix_errors(origin):
            if cells["text"] is None:
                raise EnsembleError(f"there is no transcript column. Name it one of: {', '.join(COLUMNS['text'])}.")
            audio = locate_audio(cells["audio"] or "", [root, Path.cwd()]).removeprefix(f"{root}/")
            name, text, speaker = (
                " ".join(cell.split()) for cell in (row.get("id") or audio, cells["text"], cells["speaker"] or "")
            )
            require_new_id(name, utterances)
            other_columns = {column: cell for column, cell in row.items() if column not in _READ_COLUMNS}
            utterances[name] = Utterance(name, audio, 0, text, speaker, origin=origin, columns=other_columns or None)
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
        known = [*_COMMON_SUBSETS, *larger]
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
    subsets_to_fill = 2 if test_speakers else 3
    by_speaker = len({utterance.speaker for utterance in utterances}) >= subsets_to_fill
    keys = [utterance.speaker if by_speaker else utterance.id for utterance in utterances]
    shuffled = _shuffle(set(keys))
    if len(shuffled) < subsets_to_fill:
        raise EnsembleError(f"{path} needs at least 3 rows to give train, dev and test sets, or a `subset` column.")
    size = max(1, round(_HELD_OUT_SHARE * len(shuffled)))
    subset_of = dict.fromkeys(shuffled[:size], "dev")
    if not test_speakers:
        subset_of |= dict.fromkeys(shuffled[size : 2 * size], "test")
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
