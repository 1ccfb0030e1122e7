"""Carnegie Mellon University's AN4 corpus, in its original layout."""

import re
from pathlib import Path

from ..errors import EnsembleError
from .corpus import Corpus
from .manifest import Utterance
from .tables import read_text

# AN4 has no dev set, so every tenth training speaker becomes one.
DEV_SPEAKER_STRIDE = 10
_TRANSCRIPT = re.compile(r"(?:<s>)?(.*?)(?:</s>)?\s*\((\S+)\)")


def read_an4(root: Path) -> Corpus:
    if not (root / "etc" / "an4_train.fileids").is_file():
        raise EnsembleError(f"{root} is not the AN4 corpus: it has no etc/an4_train.fileids.")
    training = _read_part(root, "train")
    speakers = sorted({utterance.speaker for utterance in training})
    held_out = set(speakers[DEV_SPEAKER_STRIDE // 2 :: DEV_SPEAKER_STRIDE] or speakers[-1:])
    subsets = {
        "train": [utterance for utterance in training if utterance.speaker not in held_out],
        "dev": [utterance for utterance in training if utterance.speaker in held_out],
        "test": _read_part(root, "test"),
    }
    return Corpus(root, subsets)


def _read_part(root: Path, part: str) -> list[Utterance]:
    transcription = root / "etc" / f"an4_{part}.transcription"
    matches = (_TRANSCRIPT.fullmatch(line.strip()) for line in read_text(transcription).splitlines())
    texts = {match[2]: " ".join(match[1].split()) for match in matches if match}
    utterances = []
    for file_id in map(Path, read_text(root / "etc" / f"an4_{part}.fileids").split()):
        if file_id.name not in texts:
            raise EnsembleError(f"{transcription} has no transcript for {file_id.name}.")
        candidates = [f"wav/{file_id}{suffix}" for suffix in (".wav", ".flac", ".sph")]
        audio = next((name for name in candidates if (root / name).is_file()), candidates[0])
        utterances.append(Utterance(file_id.name, audio, 0, texts[file_id.name], file_id.parent.name))
    return utterances
