"""Decoding one input so that its decisions are kept, and marking them right or wrong by a reference."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import get_close_matches
from itertools import accumulate, pairwise

import numpy as np
from rapidfuzz.distance import Levenshtein

from ..analysis.alignment import extend_distances
from ..analysis.normalizers import Normalizer
from ..data.vocabulary import EOS, SPECIAL_SYMBOLS
from ..engine import inputs
from ..engine.decoding import decode_results
from ..engine.engine import Engine
from ..engine.results import Passage, Result, System
from ..options import TranscribeOptions
from ..recordings.transcriber import Transcriber
from ..search.hypothesis import Decision
from ..support.errors import EnsembleError
from ..support.text import split_words, words_only
from .explanation import Explanation


def marked(passages: Sequence[Passage], reference: str, normalize: Normalizer) -> Iterator[Passage]:
    """The passages, each with its part of the reference, and with `is_right` on every choice."""
    for passage, truth in zip(passages, _parts_of(reference, passages), strict=True):
        decisions = []
        for decision in passage.decisions:
            errors = (
                _letter_errors(decision, truth)
                if decision.kind == "token"
                else _word_errors(decision, truth, normalize)
            )
            pairs = zip(decision.choices, errors, strict=True)
            decisions.append(
                replace(decision, choices=tuple(replace(choice, is_right=count == 0) for choice, count in pairs))
            )
        yield replace(passage, decisions=tuple(decisions), reference=truth)


def _parts_of(reference: str, passages: Sequence[Passage]) -> list[str]:
    """Cuts the reference where the passages end, by aligning their words with its own."""
    true, written = split_words(reference), [split_words(passage.text) for passage in passages]
    blocks = Levenshtein.opcodes([words_only(word) for words in written for word in words], list(map(words_only, true)))
    cuts = [0]
    for end in accumulate(map(len, written[:-1])):
        block = next((block for block in blocks if block.src_start <= end < block.src_end), None)
        cuts.append(len(true) if block is None else min(block.dest_start + end - block.src_start, block.dest_end))
    return [" ".join(true[start:stop]) for start, stop in pairwise([*cuts, len(true)])][: len(passages)]


def _word_errors(decision: Decision, truth: str, normalize: Normalizer) -> list[int]:
    """How many more words each choice gets wrong than the best of them does."""
    true, *texts = (
        split_words(words_only(normalize(text))) for text in (truth, *map(decision.text_with, decision.choices))
    )
    errors = [Levenshtein.distance(true, text) for text in texts]
    return [count - min(errors) for count in errors]


def _letter_errors(decision: Decision, truth: str) -> list[int]:
    """How many letters each token gets wrong, however well the text goes on (Sabour et al., 2019)."""
    true, before = np.array(list(words_only(truth) + " ")), _letters(decision.before)
    distances, errors = extend_distances(np.arange(len(true) + 1), before, true), []
    for choice in decision.choices:
        is_end = choice.text == SPECIAL_SYMBOLS[EOS]
        added = "" if is_end else _letters(decision.text_with(choice)).removeprefix(before)
        after = extend_distances(distances, added, true)
        errors.append(int((after[-2:] if is_end else after).min() - distances.min()))
    return errors


def _letters(text: str) -> str:
    """A text's start as `words_only` gives it. A space at its end stays, since it says that the word has ended."""
    return (words_only(text) + " " * text[-1:].isspace()).lstrip()


def explain(
    engine: Engine,
    system: System,
    source: object,
    row_id: str | None,
    reference: str | None,
    sample_rate: int | None,
    options: TranscribeOptions,
) -> Explanation:
    """Decodes as `transcribe`, `translate` or `decode` would."""
    if (source is None) == (row_id is None):
        raise EnsembleError("Give either a recording or a sentence, or a row's id.")
    is_recording = row_id is None and engine.corpus.reads == "speech"
    if options.given and not is_recording:
        flag = options.declared()[min(options.given)].flag
        raise EnsembleError(f"{flag} is for a recording, and would have no effect on a sentence or a row.")
    if row_id is not None:
        result, stored = _decode_row(engine, system, row_id)
        reference = stored or None if reference is None else reference
    elif is_recording:
        transcriber = Transcriber(engine, system, options.overridden({"explain": True, "words": False}))
        ((_, result),) = transcriber.run([source], sample_rate, None)  # type: ignore[list-item]
    else:
        lines = inputs.named_lines(engine.corpus, [source])
        (result,) = inputs.translate_lines(engine, system, lines, words=False, explain=True)
    passages = result.passages if reference is None else marked(result.passages, reference, engine.spec.normalize)
    setup = engine.setup(system)
    outside = tuple(setup.writer_names[len(setup.names) :])
    return Explanation(tuple(setup.names), result.text, tuple(passages), reference, outside)


def _decode_row(engine: Engine, system: System, row_id: str) -> tuple[Result, str]:
    """A row's result, and its reference."""
    if not engine.options.data:
        raise EnsembleError("An id names a row of a data folder. Give that as --data.")
    dataset = engine.subset(subset := engine.options.gen_subset)
    ids, references = engine.corpus.references(dataset)
    if row_id not in ids:
        nearest = "".join(f" The nearest is '{name}'." for name in get_close_matches(row_id, ids, n=1, cutoff=0))
        raise EnsembleError(f"The subset '{subset}' has no row '{row_id}'.{nearest}")
    row = sorted(dataset.ordered_indices().tolist())[ids.index(row_id)]
    (result,) = decode_results(engine, system, dataset, words=False, explain=True, only=row)
    return result, references[ids.index(row_id)]
