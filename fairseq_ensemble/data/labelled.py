"""Data that an ensemble labelled: the journal of its labels, and the training folder that is made from them."""

import os
import socket
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import sentencepiece
import torch
from fairseq.data import Dictionary, indexed_dataset

from ..errors import EnsembleError
from ..files import Content, OutputFolder, append_note, digest, read_notes
from .corpus import Corpus
from .manifest import Utterance
from .prepare import prepare
from .vocabulary import SPECIAL_SYMBOLS, as_dictionary

FORMAT_VERSION = 1
_JOURNALS = "labels"
_TEXT_SUBSETS = ("train", "valid")
_DEV_SHARE, _MOST_DEV_GROUPS = 0.05, 2000


class Label(NamedTuple):
    source: str  # a clip's path in the folder, or a sentence
    text: str
    agreement: float
    group: str  # labels of one recording, or of one sentence, stay in one subset


class Journal:
    """Every label, kept or not, so that another threshold needs no decoding. Each process writes a file of its own."""

    def __init__(self, folder: Path, ensemble: str) -> None:
        self._folder = folder / _JOURNALS / f"v{FORMAT_VERSION}-{ensemble}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EnsembleError(f"Cannot write in {folder}: {error.strerror}.") from None
        self._own = self._folder / f"{digest(socket.gethostname(), os.getpid())}.jsonl"

    def add(self, key: str, labels: Sequence[Label] | None) -> None:
        """None is for an input that could not be read."""
        append_note(self._own, {key: labels})

    def read(self) -> dict[str, list[Label] | None]:
        found: dict[str, list[Label] | None] = {}
        for note in (note for path in sorted(self._folder.glob("*.jsonl")) for note in read_notes(path)):
            for key, labels in note.items():
                found[key] = found.get(key) if labels is None else [Label(*own) for own in labels]
        return found


def split(labels: Sequence[Label]) -> tuple[list[Label], list[Label]]:
    """For training and for validation. A single recording is split by its clips."""
    is_one_group = len({own.group for own in labels}) == 1
    groups = [own.source if is_one_group else own.group for own in labels]
    shuffled = sorted(set(groups), key=digest)
    if len(shuffled) < 2:
        raise EnsembleError(
            f"Training and validation need a label each, and {len(shuffled)} were kept. Give more input, or a lower "
            "--min-agreement."
        )
    held_out = set(shuffled[: min(_MOST_DEV_GROUPS, max(1, round(_DEV_SHARE * len(shuffled))))])
    marked = [(own, group in held_out) for own, group in zip(labels, groups, strict=True)]
    return [own for own, is_held in marked if not is_held], [own for own, is_held in marked if is_held]


def write_speech_folder(folder: OutputFolder, labels: Sequence[Label], vocabulary: bytes) -> None:
    subsets = {
        name: [
            Utterance(Path(own.source).stem, own.source, 0, own.text, columns={"agreement": f"{own.agreement:.3f}"})
            for own in rows
        ]
        for name, rows in zip(("train", "dev"), split(labels), strict=True)
    }
    prepare(Corpus(folder.path, subsets), folder, lambda: vocabulary)


def write_subword_folder(
    folder: OutputFolder, labels: Sequence[Label], languages: Sequence[str], vocabulary: bytes
) -> None:
    """For plain text, which the SentencePiece model `vocabulary` splits on both sides."""
    splitter = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
    symbols = [*SPECIAL_SYMBOLS, *map(splitter.id_to_piece, range(len(SPECIAL_SYMBOLS), len(splitter)))]

    def pieces(text: str) -> str:
        return " ".join(splitter.encode(" ".join(text.split()), out_type=str))

    in_pieces = [own._replace(source=pieces(own.source), text=pieces(own.text)) for own in labels]
    folder.write(_text_files(in_pieces, languages, [as_dictionary(symbols)] * 2) | {"sentencepiece.model": vocabulary})


def write_text_folder(
    folder: OutputFolder, labels: Sequence[Label], languages: Sequence[str], dictionaries: Sequence[Dictionary]
) -> None:
    """As `fairseq-preprocess` would, with the text beside it."""
    folder.write(_text_files(labels, languages, dictionaries))


def text_file_names(languages: Sequence[str]) -> list[str]:
    """The names that `write_text_folder` writes."""
    names = [f"dict.{language}.txt" for language in languages]
    for subset, language in product(_TEXT_SUBSETS, languages):
        stem = f"{subset}.{'-'.join(languages)}.{language}"
        names += [f"{subset}.{language}", f"{stem}.bin", f"{stem}.idx"]
    return names


def _text_files(
    labels: Sequence[Label], languages: Sequence[str], dictionaries: Sequence[Dictionary]
) -> dict[str, Content]:
    files: dict[str, Content] = {}
    for side, (language, dictionary) in enumerate(zip(languages, dictionaries, strict=True)):
        files[f"dict.{language}.txt"] = "".join(
            f"{symbol} 1\n" for symbol in dictionary.symbols[len(SPECIAL_SYMBOLS) :]
        )
        for subset, rows in zip(_TEXT_SUBSETS, split(labels), strict=True):
            lines = [(label.source, label.text)[side].split() for label in rows]
            files[f"{subset}.{language}"] = "".join(" ".join(line) + "\n" for line in lines)
            stem = f"{subset}.{'-'.join(languages)}.{language}"
            files[f"{stem}.bin"], files[f"{stem}.idx"] = _binarized(lines, dictionary)
    return files


def _binarized(lines: Sequence[Sequence[str]], dictionary: Dictionary) -> tuple[bytes, bytes]:
    """The tokens and their index. fairseq's builder writes only to paths."""
    with tempfile.TemporaryDirectory() as folder:
        tokens, index = Path(folder, "tokens"), Path(folder, "index")
        builder = indexed_dataset.make_builder(str(tokens), "mmap", len(dictionary))
        for line in lines:
            builder.add_item(torch.tensor([*map(dictionary.index, line), dictionary.eos()]))
        builder.finalize(str(index))
        return tokens.read_bytes(), index.read_bytes()
