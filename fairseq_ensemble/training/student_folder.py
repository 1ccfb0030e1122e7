"""The data folder that a student trains on, made from an ensemble's labels."""

import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import sentencepiece
import torch
from fairseq.data import Dictionary, indexed_dataset

from ..data.manifest import Utterance
from ..data.prepare import prepare
from ..data.raw_corpora import RawCorpus
from ..data.vocabulary import SPECIAL_SYMBOLS
from ..members.checkpoints.fairseq_data import as_dictionary
from ..support.errors import EnsembleError
from ..support.files import Content, OutputFolder, digest
from .labelling import Label

_TEXT_SUBSETS = ("train", "valid")
_DEV_SHARE, _MAX_DEV_GROUPS = 0.05, 2000


def _split(labels: Sequence[Label]) -> tuple[list[Label], list[Label]]:
    """Divides labels between training and validation. A single recording is split by its clips."""
    is_one_group = len({label.group for label in labels}) == 1
    groups = [label.source if is_one_group else label.group for label in labels]
    shuffled = sorted(set(groups), key=digest)
    if len(shuffled) < 2:
        raise EnsembleError(
            f"Training and validation need a label each, and {len(shuffled)} were kept. Give more input, or a lower "
            "--min-agreement."
        )
    held_out = set(shuffled[: min(_MAX_DEV_GROUPS, max(1, round(_DEV_SHARE * len(shuffled))))])
    train = [label for label, group in zip(labels, groups, strict=True) if group not in held_out]
    return train, [label for label, group in zip(labels, groups, strict=True) if group in held_out]


def write_speech_folder(folder: OutputFolder, labels: Sequence[Label], vocabulary: bytes) -> None:
    """Writes the manifests of labelled clips, with the SentencePiece model `vocabulary`."""
    train, dev = (list(map(_as_utterance, rows)) for rows in _split(labels))
    prepare(RawCorpus(folder.path, {"train": train, "dev": dev}), folder, lambda: vocabulary)


def write_subword_folder(
    folder: OutputFolder, labels: Sequence[Label], languages: Sequence[str], vocabulary: bytes
) -> None:
    """Writes labels in plain text, which the SentencePiece model `vocabulary` splits on both sides."""
    processor = sentencepiece.SentencePieceProcessor(model_proto=vocabulary)
    symbols = [*SPECIAL_SYMBOLS, *map(processor.id_to_piece, range(len(SPECIAL_SYMBOLS), len(processor)))]

    def subwords(text: str) -> str:
        return " ".join(processor.encode(" ".join(text.split()), out_type=str))

    tokenized = [label._replace(source=subwords(label.source), text=subwords(label.text)) for label in labels]
    folder.write(text_files(tokenized, languages, [as_dictionary(symbols)] * 2) | {"sentencepiece.model": vocabulary})


def text_file_names(languages: Sequence[str]) -> list[str]:
    """The names of the files that `text_files` gives."""
    names = [f"dict.{language}.txt" for language in languages]
    for subset, language in product(_TEXT_SUBSETS, languages):
        stem = f"{subset}.{'-'.join(languages)}.{language}"
        names += [f"{subset}.{language}", f"{stem}.bin", f"{stem}.idx"]
    return names


def _as_utterance(label: Label) -> Utterance:
    columns = {"agreement": f"{label.agreement:.3f}"}
    return Utterance(Path(label.source).stem, label.source, 0, label.text, columns=columns)


def text_files(
    labels: Sequence[Label], languages: Sequence[str], dictionaries: Sequence[Dictionary]
) -> dict[str, Content]:
    """The files that `fairseq-preprocess` would write for tokenised labels, with the text beside them."""
    files: dict[str, Content] = {}
    for side, (language, dictionary) in enumerate(zip(languages, dictionaries, strict=True)):
        symbols = dictionary.symbols[len(SPECIAL_SYMBOLS) :]
        files[f"dict.{language}.txt"] = "".join(f"{symbol} 1\n" for symbol in symbols)
        for subset, rows in zip(_TEXT_SUBSETS, _split(labels), strict=True):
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
