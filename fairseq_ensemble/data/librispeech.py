"""The LibriSpeech corpus, in its original layout."""

from collections.abc import Sequence
from pathlib import Path

from ..errors import EnsembleError
from .corpus import Corpus
from .manifest import Utterance
from .tables import read_text

_TRANSCRIPTS = "*/*/*.trans.txt"


def read_librispeech(source: Path, subsets: Sequence[str] | None = None) -> Corpus:
    """The named subsets, or all that are there. `source` is the LibriSpeech folder or its parent."""
    root = source / "LibriSpeech" if (source / "LibriSpeech").is_dir() else source
    present = sorted(folder.name for folder in root.glob("*/") if any(folder.glob(_TRANSCRIPTS)))
    if not present:
        raise EnsembleError(f"{source} is not LibriSpeech: it has no SUBSET/SPEAKER/CHAPTER/*.trans.txt files.")
    if missing := [name for name in subsets or () if name not in present]:
        raise EnsembleError(f"{root} has no subset '{missing[0]}'. It has: {', '.join(present)}.")
    return Corpus(root, {name: _read_subset(root, name) for name in subsets or present})


def _read_subset(root: Path, subset: str) -> list[Utterance]:
    utterances = []
    for transcripts in sorted((root / subset).glob(_TRANSCRIPTS)):
        chapter = transcripts.parent.relative_to(root)
        for number, line in enumerate(read_text(transcripts).splitlines(), 1):
            if words := line.split():
                audio, origin = f"{chapter}/{words[0]}.flac", f"{transcripts}, line {number}"
                utterances.append(
                    Utterance(words[0], audio, 0, " ".join(words[1:]), chapter.parent.name, origin=origin)
                )
    return utterances
