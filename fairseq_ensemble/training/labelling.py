"""Labels that an ensemble gives to recordings and sentences, and the journal that lets a stopped run resume."""

import io
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from torch import Tensor

from ..data.locations import file_of
from ..data.recording import open_recording
from ..engine.corpora import BinarizedText
from ..engine.decoding import decode_batches
from ..engine.engine import Engine
from ..engine.results import Segment, System
from ..engine.words import agreement_of
from ..features import Audio
from ..options import TranscribeOptions
from ..recordings.channels import SoundChoice
from ..recordings.transcriber import Transcriber
from ..support.errors import EnsembleError
from ..support.files import OutputFolder, append_to_journal, digest, file_stem, read_journal

FORMAT_VERSION = 1
_JOURNALS = "labels"
_CLIP_RATE = 16_000


class Label(NamedTuple):
    """What an ensemble wrote for one clip or sentence."""

    source: str  # a clip's path in the folder, or a sentence
    text: str
    agreement: float
    group: str  # labels of one recording, or of one sentence, stay in one subset


class Journal:
    """Records every label, kept or not, so that another threshold needs no decoding. Each process has its own file."""

    def __init__(self, folder: Path, ensemble: str) -> None:
        self._folder = folder / _JOURNALS / f"v{FORMAT_VERSION}-{ensemble}"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise EnsembleError(f"Cannot write in {folder}: {error.strerror}.") from None
        self._file = self._folder / f"{digest(socket.gethostname(), os.getpid())}.jsonl"

    def add(self, key: str, labels: Sequence[Label] | None) -> None:
        """Records an input's labels, or None if it could not be read."""
        append_to_journal(self._file, {key: labels})

    def read(self) -> dict[str, list[Label] | None]:
        """The labels that any process has recorded, by input."""
        found: dict[str, list[Label] | None] = {}
        for note in (note for path in sorted(self._folder.glob("*.jsonl")) for note in read_journal(path)):
            for key, labels in note.items():
                found[key] = found.get(key) if labels is None else [Label(*fields) for fields in labels]
        return found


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
        segments, labels = [segment for segment in result.segments if segment.text], []
        try:
            for segment, samples in _clips(file, segments, sound):
                span = [segment.start, segment.end] + ([segment.channel] if segment.channel else [])
                name = f"{file_stem(Path(file).stem)[:80]}-{digest(Path(file).resolve(), *span)}"
                clip, encoded = f"clips/{name[-2:]}/{name}.flac", io.BytesIO()
                soundfile.write(encoded, samples.clip(-1, 1), _CLIP_RATE, format="FLAC")
                folder.write({clip: encoded.getvalue()}, sound_from={clip: [file_of(file)]})
                labels.append(Label(clip, segment.text, segment.agreement or 0.0, file))
        except EnsembleError as error:
            on_error(error)
        else:
            yield file, labels


def label_sentences(engine: Engine, system: System, lines: Sequence[tuple[str, str]]) -> list[Label]:
    """A label for each named line. Members with a fairseq dictionary give them in its tokens."""
    corpus, labels = engine.corpus, {}
    for setup, batch, found in decode_batches(engine, system, corpus.dataset_of(lines)):
        as_text = corpus.target_dictionary.string if isinstance(corpus, BinarizedText) else setup.detokenize
        for index, row in enumerate(batch.rows):
            tokens = found[index][0].tokens
            agreement = agreement_of(batch.encoded, setup, index, setup.token_set.text_of(tokens.tolist()))
            labels[row] = Label(lines[row][1], as_text(tokens), agreement, lines[row][1])
    return [labels[row] for row in sorted(labels)]


def _clips(file: str, segments: Sequence[Segment], sound: SoundChoice) -> Iterator[tuple[Segment, np.ndarray]]:
    with open_recording(file, None, 0) as recording:
        if isinstance(recording, Tensor):
            raise EnsembleError(f"{file} holds stored features, which cannot be cut into clips. Give the audio.")
        for channel, blocks in sound.read(recording, _CLIP_RATE):
            yield from _cut_out([segment for segment in segments if segment.channel == channel], blocks)


def _cut_out(segments: Sequence[Segment], blocks: Iterator[Audio]) -> Iterator[tuple[Segment, np.ndarray]]:
    """Each segment with its samples. Earlier samples are dropped on the way, since a recording may last hours."""
    buffer, offset = np.empty(0, np.float32), 0
    for segment in segments:
        start, end = round(segment.start * _CLIP_RATE), round(segment.end * _CLIP_RATE)
        while offset + len(buffer) < end and (block := next(blocks, None)) is not None:
            dropped = min(len(buffer), max(0, start - offset))
            buffer = np.concatenate([buffer[dropped:], block.at_rate(_CLIP_RATE).numpy()])
            offset += dropped
        yield segment, buffer[start - offset : end - offset]
