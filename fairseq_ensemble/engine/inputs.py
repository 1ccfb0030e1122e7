"""Translating and scoring inputs that come from Python or from loose files, and not from a data folder."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from statistics import fmean
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from ..data.datasets import Dataset
from ..data.recording import Source, name_of, read_whole
from ..members.token_set import TokenSet
from ..search.beam.scoring import score_texts, walk_profiles
from ..support.errors import EnsembleError
from .corpora import Corpus, JoinedText, Speech
from .corpora.text import join_sources
from .decoding import decode_results
from .engine import Batch, Engine
from .results import Result, System, nbest_in_turn
from .words import rate_words

Item = TypeVar("Item")
Line = tuple[str, str]  # where it is from, and its text


def as_list(inputs: Item | Iterable[Item]) -> list[Item]:
    """One input, or several, as a list."""
    return [inputs] if _is_one(inputs) else list(inputs)  # type: ignore[arg-type, list-item]


def as_recordings(inputs: Source | Iterable[Source], sample_rate: int | None) -> Iterable[Source]:
    """One recording, or several. An iterator is left as it is, since its recordings may not all fit in memory."""
    if isinstance(inputs, Iterator) and not _is_one(inputs):
        return inputs  # type: ignore[return-value]
    require_an_array_for(sample_rate, recordings := as_list(inputs))
    return recordings


def require_an_array_for(sample_rate: int | None, sources: Sequence[object]) -> None:
    """Refuses a sample rate that nothing would read."""
    if sample_rate is not None and sources and not any(isinstance(one, np.ndarray | Tensor) for one in sources):
        raise EnsembleError("sample_rate would have no effect: it is for arrays, and a file states its own.")


def _is_one(inputs: object) -> bool:
    return isinstance(inputs, str | bytes | os.PathLike | np.ndarray | Tensor) or hasattr(inputs, "read")


def named_lines(corpus: Corpus, sources: Sequence[object]) -> list[Line]:
    """Sentences from Python, each with a name for messages."""
    lines = []
    for number, source in enumerate(sources, 1):
        text = join_sources(source) if isinstance(corpus, JoinedText) and isinstance(source, tuple) else source
        if not isinstance(text, str):
            raise EnsembleError(f"These members read text, and one input is a {type(text).__name__}.")
        lines.append((f"Sentence {number}", text))
    return lines


def checked_sentences(engine: Engine, lines: Sequence[Line]) -> list[Line]:
    """The sentences of all the lines. One that is too long is refused here, before any work starts."""
    sentences = list(chain(*_sentences_of(engine.corpus, lines)))
    engine.plan_batches(engine.corpus.dataset_of(sentences))
    return sentences


def translate_lines(
    engine: Engine, system: System, lines: Sequence[Line], words: bool, explain: bool = False
) -> list[Result]:
    """One result for each line, however many sentences it has."""
    by_line = _sentences_of(engine.corpus, lines)
    results = iter(decode_results(engine, system, engine.corpus.dataset_of(list(chain(*by_line))), words, explain))
    return [_joined(list(islice(results, len(sentences))), engine.options.nbest) for sentences in by_line]


def _sentences_of(corpus: Corpus, lines: Sequence[Line]) -> list[list[Line]]:
    """Each line's sentences, under its name."""
    return [[(name, sentence) for sentence in corpus.sentences_in(text)] for name, text in lines]


def _joined(results: Sequence[Result], nbest: int | None) -> Result:
    if len(results) == 1:
        return results[0]
    return Result(
        " ".join(result.text for result in results if result.text),
        fmean(result.score for result in results),
        tuple(word for result in results for word in result.words),
        nbest_in_turn([result.nbest for result in results], nbest) if nbest else (),
        passages=tuple(passage for result in results for passage in result.passages),
    )


def build_dataset(corpus: Corpus, sources: Sequence[Any], sample_rate: int | None = None) -> Dataset:
    """A dataset in which each recording or text is one row, whole."""
    if not isinstance(corpus, Speech):
        dataset = corpus.dataset_of(lines := named_lines(corpus, sources))
        corpus.warn_of_unknown_lines(lines)
        return dataset
    require_an_array_for(sample_rate, sources)
    named = []
    for index, source in enumerate(sources):
        name, content = name_of(source, index), read_whole(source, sample_rate, index, corpus.highest_rate)
        named.append((name, corpus.checked(content, name)))
    return corpus.dataset_of(named)


def score(engine: Engine, system: System, dataset: Dataset, texts: Sequence[str]) -> list[Result]:
    """A system's result for the given text of each row."""
    results: dict[int, Result] = {}
    setup = engine.setup(System(system.combiner, system.members, search="beam"))
    for batch, given in _with_texts(engine, dataset, texts, setup.token_set, setup.positions):
        for row, tokens, scores in zip(batch.rows, given, score_texts(batch.encoded, setup, given), strict=True):
            words = rate_words(tokens, scores.members_only.tolist(), scores.agreement.tolist(), setup.detokenize)
            results[row] = Result(texts[row], float(scores.combined.mean()), words)
    return [results[row] for row in sorted(results)]


def profiles(engine: Engine, dataset: Dataset, texts: Sequence[str]) -> list[Tensor]:
    """The decision profiles along the given text of each row, [members, tokens, vocabulary]."""
    by_row: list[list[Tensor]] = [[] for _ in texts]
    for batch, given in _with_texts(engine, dataset, texts, engine.spec.token_sets.leading):
        for step in walk_profiles(batch.encoded, given, engine.options.candidates):
            for sentence, profile in zip(step.rows.tolist(), step.log_probs.cpu().unbind(1), strict=True):
                by_row[batch.rows[sentence]].append(profile)
    return [torch.stack(steps, dim=1) for steps in by_row]


def _with_texts(
    engine: Engine,
    dataset: Dataset,
    texts: Sequence[str],
    token_set: TokenSet,
    positions: Sequence[int] | None = None,
) -> Iterator[tuple[Batch, list[Tensor]]]:
    if len(texts) != len(dataset):
        raise EnsembleError(f"There are {len(texts)} texts for {len(dataset)} inputs. Give one for each.")
    encoded = [token_set.tokenizer.encode(text).to(engine.device) for text in texts]
    for number, tokens in enumerate(encoded, 1):
        if len(tokens) > engine.limits[1]:
            raise EnsembleError(f"Text {number} has {len(tokens)} tokens, and the limit is {engine.limits[1]}.")
    for batch in engine.batches(dataset, positions=positions):
        yield batch, [encoded[row] for row in batch.rows]
