"""Corpora before they are prepared: `RawCorpus`, and the readers that make one from AN4 or LibriSpeech."""

import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..errors import EnsembleError
from ..files import append_note, read_notes
from ..progress import track
from .audio_files import measure_frames
from .locations import file_of
from .manifest import Utterance, blaming
from .tables import read_text

logger = logging.getLogger(__name__)

_FILES_PER_NOTE = 500
_AN4_DEV_STRIDE = 10
_AN4_LINE = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\((\S+)\)")
_LIBRISPEECH_TRANSCRIPTS = "*/*/*.trans.txt"


@dataclass
class RawCorpus:
    """A corpus as it is published, divided into subsets."""

    audio_root: Path
    subsets: dict[str, list[Utterance]]  # audio paths are relative to the root, and `frames` is 0 until measured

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
        """Check every file and fill in its length. Unchanged files that `journal` records are skipped."""
        known = {key: frames for note in read_notes(journal) for key, frames in note.items()}
        utterances = [utterance for rows in self.subsets.values() for utterance in rows]

        def measure_one(utterance: Utterance) -> tuple[str, int]:
            location = str(self.audio_root / utterance.audio)
            stat = file_of(location).stat() if file_of(location).is_file() else None
            key = f"{location} {stat and (stat.st_size, stat.st_mtime_ns)}"
            with blaming(utterance.origin):
                utterance.frames = known.get(key) or measure_frames(location)
            return key, utterance.frames

        with ThreadPoolExecutor(jobs) as pool:
            for start in track(range(0, len(utterances), _FILES_PER_NOTE), "Checking the audio"):
                measured = dict(pool.map(measure_one, utterances[start : start + _FILES_PER_NOTE]))
                if not measured.keys() <= known.keys():
                    append_note(journal, measured)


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
    if missing := [name for name in subsets or () if name not in present]:
        raise EnsembleError(f"{root} has no subset '{missing[0]}'. It has: {', '.join(present)}.")
    return RawCorpus(root, {name: _read_librispeech_subset(root, name) for name in subsets or present})


def _read_librispeech_subset(root: Path, subset: str) -> list[Utterance]:
    utterances = []
    for transcripts in sorted((root / subset).glob(_LIBRISPEECH_TRANSCRIPTS)):
        chapter, speaker = transcripts.parent.relative_to(root), transcripts.parent.parent.name
        for number, line in enumerate(read_text(transcripts).splitlines(), 1):
            if words := line.split():
                name, text, origin = words[0], " ".join(words[1:]), f"{transcripts}, line {number}"
                utterances.append(Utterance(name, f"{chapter}/{name}.flac", 0, text, speaker, origin=origin))
    return utterances
