"""Turn CMUdict into a letters-to-phonemes translation corpus, split by word."""

import gzip
import re
import zlib
from pathlib import Path

SOURCE, TARGET = "letters", "phonemes"


def read_pronunciations(dictionary: Path) -> dict[str, str]:
    """The first pronunciation of each word made of letters and apostrophes, without stress marks."""
    opener = gzip.open if dictionary.suffix == ".gz" else open
    with opener(dictionary, "rt", encoding="utf-8") as lines:
        entries = (line.partition("#")[0].strip().partition(" ") for line in lines)
        return {word: re.sub(r"\d", "", sounds) for word, _, sounds in entries if re.fullmatch(r"[a-z']+", word)}


def split_of(word: str) -> str:
    """5% of the words for dev and 5% for test. A hash keeps each word's split whatever else the file holds."""
    return {0: "valid", 1: "test"}.get(zlib.crc32(word.encode()) % 20, "train")


def write_corpus(pronunciations: dict[str, str], folder: Path, stride: int = 1) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for split in ("train", "valid", "test"):
        words = [word for word in pronunciations if split_of(word) == split][:: stride if split == "train" else 1]
        (folder / f"{split}.{SOURCE}").write_text("".join(" ".join(word) + "\n" for word in words))
        (folder / f"{split}.{TARGET}").write_text("".join(pronunciations[word] + "\n" for word in words))
