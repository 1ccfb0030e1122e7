"""An ensemble's labels for recordings and sentences that have none."""

import io
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import soundfile
from torch import Tensor

from ..data.labelled import Label
from ..data.recording import open_recording
from ..decoding.hearing import hearings_of
from ..errors import EnsembleError
from ..features import Audio
from ..files import OutputFolder, digest, file_stem
from ..recordings.sound_choice import SoundChoice
from ..recordings.transcript import Segment
from . import inputs
from .ensemble import Ensemble
from .media import BinarizedText
from .pieces import agreement_of

_CLIP_RATE = 16_000


def label_recordings(
    ensemble: Ensemble,
    files: Sequence[str],
    folder: OutputFolder,
    on_error: Callable[[EnsembleError], None],
    on_progress: Callable[[str, float], None],
    max_seconds: float | None,
    vad: bool,
    sound: SoundChoice,
) -> Iterator[tuple[str, list[Label]]]:
    """Each file, with a label for each stretch of its speech. Those are written to `folder`, as clips."""
    for file, result in ensemble.stream(
        files,
        words=False,
        agreement=True,
        on_error=on_error,
        on_progress=on_progress,
        max_seconds=max_seconds,
        vad=vad,
        track=sound.track,
        channels=sound.channels,
    ):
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


def label_sentences(ensemble: Ensemble, lines: Sequence[tuple[str, str]]) -> list[Label]:
    """`lines` are where each is from, and its text. Members with a fairseq dictionary give labels in its tokens."""
    runner, labels = ensemble.runner, {}
    for generator, batch, found in inputs.search(runner, ensemble.system, runner.medium.dataset_of(lines)):
        alone = [hearings_of(batch.encoded, member) for member in generator.needed_members]
        for place, row in enumerate(batch.rows):
            text = found.texts[place]
            if isinstance(runner.medium, BinarizedText):
                text = runner.medium.tokenizer.dictionary.string(found.hypotheses[place][0].tokens)
            written = generator.lexicon.text_of(found.hypotheses[place][0].tokens.tolist())
            agreement = agreement_of(written, [own[place].text for own in alone], runner.lineup.normalize)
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
