"""The steps of `adapt`: hear the recordings, cut them into utterances, train, check, and write the folder."""

import gc
import logging
import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ..analysis.error_rates import count_errors
from ..data.locations import file_of
from ..data.manifest import Utterance
from ..engine.corpora import Speech
from ..engine.decoding import decode_systems
from ..engine.devices import explaining_full_gpu
from ..engine.engine import Engine
from ..engine.ensemble_file import format_ensemble
from ..engine.results import System
from ..engine.spec import EnsembleSpec
from ..members import adapters
from ..options import Options, TranscribeOptions
from ..recordings.transcriber import FOR_PRETRAINED, Transcriber
from ..runtime.heap import release_freed_memory
from ..runtime.machine import sharing_cores
from ..support.errors import EnsembleError
from ..support.files import OutputFolder
from ..support.progress import audio_progress
from ..support.text import split_words, words_only
from .ensembles import choose_member, halfway_doubt_for, original_settings, settings_with_adapter
from .recordings import read_recordings, require_enough, seconds_of
from .trainer import Trainer
from .utterances import Split, confident_utterances, matching_utterances, split

logger = logging.getLogger(__name__)

ENSEMBLE_FILE, _CHECKPOINT = "ensemble.yaml", ".unfinished.pt"
# The adapted member's share of the weights. The first is kept unless another is clearly better.
_SHARES = (0.65, 0.4, 0.8)
_UNCHECKED = _SHARES[0], True, (0, 0, 0)  # in place of what `_check` gives
_DOUBT_UTTERANCES = 60  # the most on which the original's doubt is measured


@dataclass(frozen=True)
class Adaptation:
    """What `adapt` wrote, and what its check found."""

    ensemble: Path  # the file to decode with
    has_gain: bool  # if not, that file is the original ensemble
    member: str  # the one that was adapted
    weight: float  # the adapted member's in that file, where they sum to 1. It is 0 with no gain
    losses: tuple[float, ...]  # on held-out utterances: before training, and after each epoch
    words: int  # in the utterances that chose neither the epoch nor the weight. It is 0 with no transcripts
    errors_before: int  # on those, by the original ensemble
    errors_after: int  # and by the one with the adapted member


def adapt(
    engine: Engine, data: Path, output: Path, transcripts: Path | None, member: str | None, force: bool
) -> Adaptation:
    """Adapts one of an engine's members, and writes the adapter and an ensemble file into `output`."""
    position, ranks = choose_member(engine, member), engine.ranks
    recordings = read_recordings(data, transcripts)
    inputs = [data, *map(Path, engine.options.named_files), *(file_of(one.audio) for one in recordings)]
    folder = OutputFolder(output, "adapt", force, inputs)
    folder.check(ENSEMBLE_FILE, adapters.CONFIG, adapters.WEIGHTS)
    if (output / "config.json").exists():  # where transformers would find the adapter, and change the original
        raise EnsembleError(f"{output} is a model's folder. Give another as --output.")
    if not force and (output / ENSEMBLE_FILE).is_file() and b"[adapter=" in (output / ENSEMBLE_FILE).read_bytes():
        raise EnsembleError(f"{output} holds an adapted ensemble. Give another folder, or --force to replace it.")
    parts = split(_utterances_of(engine, position, recordings, data))
    training, held_out = seconds_of(parts.training) / 60, seconds_of(parts.tuning + parts.checking) / 60
    _log(engine, f"Training on {training:.1f} minutes, with {held_out:.1f} held out by {parts.unit}.")
    with ExitStack() as held:
        if not ranks.rank:
            held.enter_context(folder.locked(wait=False))
        with sharing_cores(), explaining_full_gpu(), torch.enable_grad():
            trainer = Trainer(engine.members[position].spec, engine.members[position].device, ranks)
            losses = trainer.train(parts.training, parts.tuning, output / _CHECKPOINT)
            files = trainer.files()
        del trainer
        gc.collect()  # peft's model refers to itself, and the check needs its memory
        release_freed_memory()
        has_texts = recordings[0].text is not None
        sample = parts.training[:: 1 + len(parts.training) // _DOUBT_UTTERANCES]
        settings_for = partial(settings_with_adapter, engine, position, halfway_doubt_for(engine, position, sample))
        share, is_better, counts = _check(engine, settings_for, files, parts) if has_texts else _UNCHECKED
        has_gain = is_better and min(losses) < losses[0]
        settings = settings_for(output, share) if has_gain else original_settings(engine)
        if not ranks.rank:
            folder.write({**files, ENSEMBLE_FILE: format_ensemble(settings, output / ENSEMBLE_FILE, is_movable=True)})
            (output / _CHECKPOINT).unlink(missing_ok=True)
    ranks.gather([])  # a barrier: every rank may go on to read the folder
    name = engine.members[position].name
    return Adaptation(output / ENSEMBLE_FILE, has_gain, name, share if has_gain else 0.0, tuple(losses), *counts)


def _utterances_of(engine: Engine, position: int, recordings: list[Utterance], data: Path) -> list[Utterance]:
    """Given texts need only the member's own draft, for its style. Without them, the whole ensemble writes texts."""
    has_texts, ranks = recordings[0].text is not None, engine.ranks
    system = System(members=[position]) if has_texts else System(engine.spec.combiner)
    longest = min(int(100 * FOR_PRETRAINED.chunk), engine.limits[0])
    own = list(enumerate(recordings))[ranks.rank :: ranks.count]
    found: list[tuple[int, list[Utterance]]] = []
    with audio_progress(len(own)) as on_progress:
        transcriber = Transcriber(engine, system, TranscribeOptions(max_seconds=longest / 100), on_progress)
        results = transcriber.run([recording.audio for _, recording in own], None, None)
        for (index, recording), (_, heard) in zip(own, results, strict=True):
            if has_texts:
                found.append((index, list(matching_utterances(recording, heard, longest, engine.spec.normalize))))
            else:
                found.append((index, list(confident_utterances(recording, heard))))
    by_recording = [utterances for _, utterances in sorted(ranks.gather(found), key=itemgetter(0))]
    utterances = list(chain(*by_recording))
    kept = f"{seconds_of(utterances) / 60:.1f} of {seconds_of(recordings) / 60:.1f} minutes"
    if has_texts:
        _report_mismatches(engine, recordings, by_recording, kept)
    else:
        _log(engine, f"There are no transcripts, so it learns from the {kept} where the ensemble is sure of its text.")
    require_enough(utterances, f"Without what was left out, {data} has")
    return utterances


def _report_mismatches(
    engine: Engine, recordings: list[Utterance], by_recording: list[list[Utterance]], kept: str
) -> None:
    given, matched = (
        sum(len(_words_of(one.text or "")) for one in each) for each in (recordings, chain(*by_recording))
    )
    unmatched = [recording for recording, utterances in zip(recordings, by_recording, strict=True) if not utterances]
    examples = f" (the first is {unmatched[0].origin})" if unmatched else ""
    if matched < given / 2:
        raise EnsembleError(
            f"Only {matched} of the texts' {given} words match the audio. {len(unmatched)} of {len(recordings)} texts "
            f"do not match at all{examples}. Do they belong to other recordings?"
        )
    _log(
        engine,
        f"The texts match the audio in {kept}. Left out: {max(0, given - matched)} of {given} words, and "
        f"{len(unmatched)} of {len(recordings)} recordings{examples}.",
    )


def _check(
    engine: Engine, settings_for: Callable[[Path, float], dict[str, Any]], files: Mapping[str, bytes], parts: Split
) -> tuple[float, bool, tuple[int, int, int]]:
    """Chooses the adapted member's share, and says whether it gains. Also gives the counts of `Adaptation`."""
    held_out, tuning = parts.tuning + parts.checking, len(parts.tuning)
    (before,), words = _errors(engine, held_out, [System(engine.spec.combiner, selector=engine.spec.selector)])
    with tempfile.TemporaryDirectory() as scratch:
        for name, content in files.items():
            Path(scratch, name).write_bytes(content)
        by_share = [Options.of(settings_for(Path(scratch), share)) for share in _SHARES]
        specs = list(map(EnsembleSpec, by_share))
        adapted = Engine.load(specs[0], list(dict.fromkeys(one.device for one in engine.members)), engine.ranks)
    after, _ = _errors(adapted, held_out, [System(spec.combiner) for spec in specs])
    totals = after[:, :tuning].sum(1)
    # Counts of errors vary by chance by about their square root, and half of that is a fair bound for a pair.
    best = int(totals.argmin()) if totals[0] - totals.min() > math.sqrt(totals[0]) / 2 else 0
    errors_before, errors_after = int(before[tuning:].sum()), int(after[best, tuning:].sum())
    is_better = after[best].sum() < before.sum() and errors_after <= errors_before + math.sqrt(errors_before)
    return _SHARES[best], bool(is_better), (int(words[tuning:].sum()), errors_before, errors_after)


def _errors(engine: Engine, utterances: list[Utterance], systems: list[System]) -> tuple[np.ndarray, np.ndarray]:
    """Each system's word errors on each utterance, without case or punctuation, and each utterance's words."""

    def plain(texts: Sequence[str]) -> list[str]:
        return [" ".join(_words_of(engine.spec.normalize(text))) for text in texts]

    assert isinstance(engine.corpus, Speech)
    dataset = engine.corpus.dataset_of_files(utterances, "held-out")
    decoded = decode_systems(engine, dataset, {str(index): one for index, one in enumerate(systems)}, "Checking")
    counts = [count_errors(plain(decoded.references), plain(texts)) for texts in decoded.hypotheses.values()]
    return np.array([one.errors for one in counts]), counts[0].lengths


def _words_of(text: str) -> list[str]:
    return split_words(words_only(text))


def _log(engine: Engine, message: str) -> None:
    if not engine.ranks.rank:
        logger.info("%s", message)
