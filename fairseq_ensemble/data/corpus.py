"""A corpus as its reader finds it, and the measuring of its audio."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from ..errors import EnsembleError
from ..files import append_note, read_notes
from ..progress import track
from .audio_files import measure_frames
from .locations import file_of
from .manifest import Utterance, blaming

logger = logging.getLogger(__name__)

_FILES_PER_NOTE = 500


@dataclass
class Corpus:
    audio_root: Path
    subsets: dict[str, list[Utterance]]  # audio paths are relative to the root, and `frames` is 0 until measured

    def training_texts(self) -> list[str]:
        texts = [u.text or "" for name, own in self.subsets.items() if name.startswith("train") for u in own]
        if not any(texts):
            raise EnsembleError(
                f"No subset named train... has text to build a vocabulary from (subsets: {', '.join(self.subsets)}). "
                "Add one, or give --sentencepiece-model, or for pretrained members --vocab-type none."
            )
        return texts

    def warn_of_weak_split(self) -> None:
        training = {name: own for name, own in self.subsets.items() if name.startswith("train")}
        if training and not any(name.startswith(("dev", "val")) for name in self.subsets):
            logger.warning("There is no dev subset. Training validates on one, and combiners are fitted on one.")
        heard = {utterance.speaker for own in training.values() for utterance in own} - {""}
        for name in sorted(self.subsets.keys() - training.keys()):
            if shared := sorted(heard & {utterance.speaker for utterance in self.subsets[name]}):
                logger.warning(
                    "%s shares %d of its speakers with training, such as %s. Its scores will flatter.",
                    name,
                    len(shared),
                    shared[0],
                )

    def measure(self, journal: Path, jobs: int | None = None) -> None:
        """Check every file and fill in its length. Unchanged files that `journal` records are skipped."""
        known: dict[str, int] = {}
        for note in read_notes(journal):
            known |= note
        utterances = [utterance for own in self.subsets.values() for utterance in own]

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
