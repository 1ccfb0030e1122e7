"""Decoding and scoring inputs that come from Python, and not from a data folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from fairseq.data.data_utils import collate_tokens
from torch import Tensor

from ..data.audio_files import stream_recording
from ..decoding.combined import Rule
from ..decoding.engine import steps_along
from ..decoding.reference import follow
from ..errors import EnsembleError
from .results import Result, System
from .runner import Batch, Runner
from .words import rate_words


def as_list(inputs: Any) -> list[Any]:
    is_single = isinstance(inputs, str | os.PathLike | np.ndarray | Tensor)
    return [inputs] if is_single else list(inputs)


def build_dataset(runner: Runner, sources: Sequence[Any], sample_rate: int | None) -> Any:
    task: Any = runner.task
    if not task.is_speech:
        return task.build_dataset_for_inference(*task.get_interactive_tokens_and_lengths(sources, str))
    matrices = []
    for index, source in enumerate(sources):
        name, (content,) = stream_recording(source, sample_rate, index, block_seconds=None)
        matrices.append((name, task.features.of_content(content, name)))
    return task.dataset_of(matrices)


def decode(runner: Runner, system: System, dataset: Any, words: bool) -> list[Result]:
    results: dict[int, Result] = {}
    with runner.searching({"": system}) as generators:
        generator = generators[""]
        for batch in _batches(runner, dataset, generator.rule.members):
            found = runner.find(generator, batch)
            rated = _rate(runner, generator.rule, batch, found.tokens) if words else found.results
            for row, result, rating in zip(batch.rows, found.results, rated, strict=True):
                results[row] = replace(result, words=rating.words)
    return [results[row] for row in sorted(results)]


def score(runner: Runner, system: System, dataset: Any, texts: Sequence[str]) -> list[Result]:
    results: dict[int, Result] = {}
    rule = runner.rule(system)
    for batch, tokens in _with_texts(runner, dataset, texts, rule.members):
        results.update(zip(batch.rows, _rate(runner, rule, batch, tokens), strict=True))
    return [replace(results[row], text=texts[row]) for row in sorted(results)]


@torch.no_grad()
def profiles(runner: Runner, dataset: Any, texts: Sequence[str]) -> list[Tensor]:
    dictionary = runner.task.vocabulary.dictionary
    steps: list[list[Tensor]] = [[] for _ in texts]
    for batch, tokens in _with_texts(runner, dataset, texts):
        profiler, targets = batch.encoded.start(), collate_tokens(tokens, dictionary.pad())
        for sentences, prefixes, _ in steps_along(targets, dictionary.pad(), dictionary.eos(), profiler.reorder):
            for sentence, profile in zip(sentences.tolist(), profiler.step(prefixes).cpu().unbind(1), strict=True):
                steps[batch.rows[sentence]].append(profile)
    return [torch.stack(own, dim=1) for own in steps]


def _batches(runner: Runner, dataset: Any, members: Sequence[int] | None) -> Iterator[Batch]:
    return runner.batches(dataset, title="", members=members) if len(dataset) else iter(())


def _with_texts(
    runner: Runner, dataset: Any, texts: Sequence[str], members: Sequence[int] | None = None
) -> Iterator[tuple[Batch, list[Tensor]]]:
    if len(texts) != len(dataset):
        raise EnsembleError(f"There are {len(texts)} texts for {len(dataset)} inputs. Give one for each.")
    for batch in _batches(runner, dataset, members):
        yield batch, [runner.task.vocabulary.encode(texts[row]).to(runner.device) for row in batch.rows]


def _rate(runner: Runner, rule: Rule, batch: Batch, tokens: list[Tensor]) -> list[Result]:
    pad = runner.task.vocabulary.dictionary.pad()
    followed = follow(batch.encoded, rule, collate_tokens(tokens, pad), pad)
    results = []
    for own, scores, agreement in zip(tokens, followed.scores.tolist(), followed.agreement.tolist(), strict=True):
        words = rate_words(own, scores, agreement, runner.task.detokenize)
        results.append(Result(runner.task.detokenize(own), sum(scores) / len(own), words))
    return results
