"""Labels that an ensemble gives to recordings and sentences, their journal, and the training folder made of them."""

import io
import os
import socket
import tempfile
from collections.abc import Callable, Iterator, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece
import soundfile
import torch
from fairseq.data import Dictionary, indexed_dataset
from torch import Tensor

from ..corpora import BinarizedText
from ..data.manifest import Utterance
from ..data.prepare import prepare
from ..data.raw_corpora import RawCorpus
from ..data.recording import open_recording
from ..data.vocabulary import SPECIAL_SYMBOLS, as_dictionary
from ..engine.decoding import decode_batches
from ..engine.engine import Engine
from ..engine.results import Segment, System
from ..engine.words import agreement_of
from ..errors import EnsembleError
from ..features import Audio
from ..files import Content, OutputFolder, append_note, digest, file_stem, read_notes
from ..options import TranscribeOptions
from ..transcription.channels import SoundChoice
from ..transcription.transcriber import Transcriber

FORMAT_VERSION = 1
_JOURNALS = "labels"
_TEXT_SUBSETS = ("train", "valid")
_DEV_SHARE, _MOST_DEV_GROUPS = 0.05, 2000
_CLIP_RATE = 16_000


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
    prepare(RawCorpus(folder.path, subsets), folder, lambda: vocabulary)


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


def label_recordings(
    engine: Engine,
    system: System,
    files: Sequence[str],
    folder: OutputFolder,
    options: TranscribeOptions,
    on_error: Callable[[EnsembleError], None],
    on_progress: Callable[[object, float], None],
) -> Iterator[tuple[str, list[Label]]]:
    """Each file, with a label for each stretch of its speech. Those are written to `folder`, as clips."""
    transcriber = Transcriber(engine, system, options.overridden({"words": False, "agreement": True}), on_progress)
    sound = SoundChoice(options.track, options.channels)
    for source, result in transcriber.run(files, None, on_error):
        file = str(source)
        segments, labels = [own for own in result.segments if own.text], []
        try:
            for segment, samples in _clips(file, segments, sound):
                place = (segment.start, segment.end, *([segment.channel] if segment.channel else []))
                name = f"{file_stem(Path(file).stem)[:80]}-{digest(Path(file).resolve(), *place)}"
                clip, encoded = f"clips/{name[-2:]}/{name}.flac", io.BytesIO()
                soundfile.write(encoded, samples.clip(-1, 1), _CLIP_RATE, format="FLAC")
                folder.write({clip: encoded.getvalue()})
                labels.append(Label(clip, segment.text, segment.agreement or 0.0, file))
        except EnsembleError as error:
            on_error(error)
        else:
            yield file, labels


def label_sentences(engine: Engine, system: System, lines: Sequence[tuple[str, str]]) -> list[Label]:
    """A label for each named line. Members with a fairseq dictionary give them in its tokens."""
    corpus, labels = engine.corpus, {}
    for rule, batch, found in decode_batches(engine, system, corpus.dataset_of(lines)):
        for place, row in enumerate(batch.rows):
            tokens = found[place][0].tokens
            text = (
                corpus.tokenizer.dictionary.string(tokens)
                if isinstance(corpus, BinarizedText)
                else rule.detokenize(tokens)
            )
            agreement = agreement_of(batch.encoded, rule, place, rule.lexicon.text_of(tokens.tolist()))
            labels[row] = Label(lines[row][1], text, agreement, lines[row][1])
    return [labels[row] for row in sorted(labels)]


def _clips(file: str, segments: Sequence[Segment], sound: SoundChoice) -> Iterator[tuple[Segment, np.ndarray]]:
    with open_recording(file, None, 0) as recording:
        if isinstance(recording, Tensor):
            raise EnsembleError(f"{file} holds stored features, which cannot be cut into clips. Give the audio.")
        for channel, blocks in sound.read(recording, _CLIP_RATE):
            yield from _cut_out([segment for segment in segments if segment.channel == channel], blocks)


def _cut_out(segments: Sequence[Segment], blocks: Iterator[Audio]) -> Iterator[tuple[Segment, np.ndarray]]:
    """In flat memory, since a recording may last hours."""
    held, first = np.empty(0, np.float32), 0
    for segment in segments:
        start, end = round(segment.start * _CLIP_RATE), round(segment.end * _CLIP_RATE)
        while first + len(held) < end and (block := next(blocks, None)) is not None:
            passed = min(len(held), max(0, start - first))
            held = np.concatenate([held[passed:], block.at_rate(_CLIP_RATE).numpy()])
            first = first + passed
        yield segment, held[start - first : end - first]
