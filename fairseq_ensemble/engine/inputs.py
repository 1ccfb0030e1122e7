"""Decoding and scoring inputs that come from Python, and not from a data folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..corpora import JoinedText, Speech
from ..corpora.joined_text import join_sources
from ..data.recording import name_of, read_whole
from ..errors import EnsembleError
from ..members.lexicon import Lexicon
from ..search.drafts import hearings_of
from ..search.encoded import Encoded, leader_of
from ..search.generator import EnsembleGenerator
from ..search.reference import TextScores, force, score_texts
from .engine import Batch, BatchOutput, Runner
from .results import Result, System, Word, nbest_in_turn
from .words import confidences, rate_words, tokens_of_words, without_punctuation, word_cues


def as_list(inputs: Any) -> list[Any]:
    is_single = isinstance(inputs, str | bytes | os.PathLike | np.ndarray | Tensor) or hasattr(inputs, "read")
    return [inputs] if is_single else list(inputs)


def named_lines(runner: Runner, sources: Sequence[Any]) -> list[tuple[str, str]]:
    if isinstance(runner.medium, JoinedText):
        sources = [join_sources(source) if isinstance(source, tuple) else source for source in sources]
    if others := [source for source in sources if not isinstance(source, str)]:
        raise EnsembleError(f"These members read text, and one input is a {type(others[0]).__name__}.")
    return [(f"Sentence {number}", text) for number, text in enumerate(sources, 1)]


def sentences_of(runner: Runner, lines: Sequence[tuple[str, str]]) -> list[list[tuple[str, str]]]:
    """Each named line's sentences, under its name."""
    return [[(name, sentence) for sentence in runner.medium.sentences_in(text)] for name, text in lines]


def translate_lines(runner: Runner, system: System, lines: Sequence[tuple[str, str]], words: bool) -> list[Result]:
    """One result for each named line, however many sentences it has."""
    by_line = sentences_of(runner, lines)
    results = iter(decode(runner, system, runner.medium.dataset_of(list(chain(*by_line))), words))
    return [_in_turn(list(islice(results, len(sentences))), runner.search.nbest) for sentences in by_line]


def _in_turn(results: Sequence[Result], nbest: int | None) -> Result:
    if len(results) == 1:
        return results[0]
    return Result(
        " ".join(result.text for result in results if result.text),
        fmean(result.score for result in results),
        tuple(word for result in results for word in result.words),
        nbest_in_turn([result.nbest for result in results], nbest) if nbest else (),
    )


def build_dataset(runner: Runner, sources: Sequence[Any], sample_rate: int | None) -> Any:
    medium = runner.medium
    if not isinstance(medium, Speech):
        sentences = named_lines(runner, sources)
        dataset = medium.dataset_of(sentences)
        medium.warn_of_unknown_lines(sentences)
        return dataset
    named = []
    for index, source in enumerate(sources):
        name, content = name_of(source, index), read_whole(source, sample_rate, index, medium.highest_rate)
        named.append((name, medium.checked(content, name)))
    return medium.dataset_of(named)


def decode(runner: Runner, system: System, dataset: Any, words: bool) -> list[Result]:
    results: dict[int, Result] = {}
    for generator, batch, found in search(runner, system, dataset):
        best = [n_best[0] for n_best in found.hypotheses]
        rated = (
            rated_words(runner, generator, batch.encoded, [own.tokens for own in best]) if words else [()] * len(best)
        )
        for place, row in enumerate(batch.rows):
            results[row] = Result(found.texts[place], best[place].score, rated[place], found.nbest[place])
    return [results[row] for row in sorted(results)]


def search(runner: Runner, system: System, dataset: Any) -> Iterator[tuple[EnsembleGenerator, Batch, BatchOutput]]:
    with runner.searching({"": system}) as generators:
        generator = generators[""]
        for batch in runner.batches(dataset, members=generator.needed_members):
            yield generator, batch, runner.find(generator, batch)


def rated_words(
    runner: Runner, generator: EnsembleGenerator, encoded: Encoded, texts: Sequence[Tensor]
) -> list[tuple[Word, ...]]:
    """For one text of each sentence."""
    rated, weights = [], runner.lineup.word_confidence
    for place, (tokens, scores) in enumerate(zip(texts, score_texts(encoded, generator.rule, texts), strict=True)):
        words = _rate(runner, tokens, scores, generator.lexicon).words
        if weights is not None:
            chances = confidences(cues_of_words(runner, generator, encoded, place, tokens, scores.by_member), weights)
            words = tuple(replace(word, confidence=own) for word, own in zip(words, chances.tolist(), strict=True))
        rated.append(words)
    return rated


def cues_of_words(
    runner: Runner, generator: EnsembleGenerator, encoded: Encoded, sentence: int, tokens: Tensor, by_member: Tensor
) -> np.ndarray:
    """`by_member` is the members' log-probabilities of the tokens."""
    words, places = tokens_of_words(tokens, partial(runner.medium.detokenize, lexicon=generator.lexicon))
    surprises = -by_member.clamp_min(LOG_ZERO).cpu().numpy()
    by_word = [surprises[:, own].sum(1) for own in without_punctuation(places, tokens, generator.lexicon.pieces)]
    own_texts = [hearings_of(encoded, member)[sentence].text for member in generator.rule.members]
    return word_cues(words, np.reshape(by_word, (-1, len(own_texts))).T, own_texts)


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
