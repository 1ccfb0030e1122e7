"""Decoding and scoring inputs that come from Python, and not from a data folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.audio_files import stream_recording
from ..decoding.engine import leader_of
from ..decoding.reference import TextScores, force, score_texts
from ..errors import EnsembleError
from ..members.lexicon import Lexicon
from .media import JoinedText, Speech
from .media.joined_text import join_sources
from .results import Result, System
from .runner import Batch, Runner
from .words import rate_words


def as_list(inputs: Any) -> list[Any]:
    is_single = isinstance(inputs, str | os.PathLike | np.ndarray | Tensor)
    return [inputs] if is_single else list(inputs)


def build_dataset(runner: Runner, sources: Sequence[Any], sample_rate: int | None) -> Any:
    medium = runner.medium
    if not isinstance(medium, Speech):
        if isinstance(medium, JoinedText):
            sources = [join_sources(source) if isinstance(source, tuple) else source for source in sources]
        if others := [source for source in sources if not isinstance(source, str)]:
            raise EnsembleError(f"These members read text, and one input is a {type(others[0]).__name__}.")
        sentences = [(f"Sentence {number}", text) for number, text in enumerate(sources, 1)]
        dataset = medium.dataset_of(sentences)
        medium.warn_of_unknown_lines(sentences)
        return dataset
    named = []
    for index, source in enumerate(sources):
        name, (content,) = stream_recording(source, sample_rate, index, None, medium.highest_rate)
        named.append((name, medium.checked(content, name)))
    return medium.dataset_of(named)


def decode(runner: Runner, system: System, dataset: Any, words: bool) -> list[Result]:
    results: dict[int, Result] = {}
    with runner.searching({"": system}) as generators:
        generator = generators[""]
        for batch in runner.batches(dataset, members=generator.needed_members):
            found = runner.find(generator, batch)
            best = [n_best[0] for n_best in found.hypotheses]
            scores = score_texts(batch.encoded, generator.rule, [own.tokens for own in best]) if words else []
            for place, row in enumerate(batch.rows):
                rated = _rate(runner, best[place].tokens, scores[place], generator.lexicon).words if words else ()
                results[row] = Result(found.texts[place], best[place].score, rated, found.nbest[place])
    return [results[row] for row in sorted(results)]


def score(runner: Runner, system: System, dataset: Any, texts: Sequence[str]) -> list[Result]:
    results: dict[int, Result] = {}
    rule = runner.rule(system)
    members = [runner.engine.members[position] for position in rule.members]
    lexicon = members[leader_of(members)].lexicon
    for batch, tokens in _with_texts(runner, dataset, texts, lexicon, rule.members):
        for row, own, scores in zip(batch.rows, tokens, score_texts(batch.encoded, rule, tokens), strict=True):
            results[row] = replace(_rate(runner, own, scores, lexicon), text=texts[row])
    return [results[row] for row in sorted(results)]


@torch.no_grad()
def profiles(runner: Runner, dataset: Any, texts: Sequence[str]) -> list[Tensor]:
    steps: list[list[Tensor]] = [[] for _ in texts]
    for batch, tokens in _with_texts(runner, dataset, texts, runner.lineup.token_sets.leading):
        for step in force(runner.start_profile(batch), tokens):
            for sentence, profile in zip(step.sentences.tolist(), step.log_probs.cpu().unbind(1), strict=True):
                steps[batch.rows[sentence]].append(profile)
    return [torch.stack(own, dim=1) for own in steps]


def _with_texts(
    runner: Runner, dataset: Any, texts: Sequence[str], lexicon: Lexicon, members: Sequence[int] | None = None
) -> Iterator[tuple[Batch, list[Tensor]]]:
    if len(texts) != len(dataset):
        raise EnsembleError(f"There are {len(texts)} texts for {len(dataset)} inputs. Give one for each.")
    tokens = [lexicon.tokenizer.encode(text).to(runner.device) for text in texts]
    for number, own in enumerate(tokens, 1):
        if len(own) > runner.limits[1]:
            raise EnsembleError(f"Text {number} has {len(own)} tokens, and the limit is {runner.limits[1]}.")
    for batch in runner.batches(dataset, members=members):
        yield batch, [tokens[row] for row in batch.rows]


def _rate(runner: Runner, tokens: Tensor, scores: TextScores, lexicon: Lexicon) -> Result:
    detokenize = partial(runner.medium.detokenize, lexicon=lexicon)
    words = rate_words(tokens, scores.members_only.tolist(), scores.agreement.tolist(), detokenize)
    return Result(detokenize(tokens), float(scores.combined.mean()), words)
