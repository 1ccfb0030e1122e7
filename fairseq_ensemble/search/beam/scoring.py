"""The scoring stage: what the members, or a setup, make of given texts.

A stacked member's decoder runs all the texts of a batch in one parallel pass, and keeps the result for the batch. What
depends on the step before, such as a CTC prefix or a follower, is then worked out along them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...combiners.base import LOG_ZERO
from ...data.vocabulary import EOS, PAD
from ..encoded import Encoded, StepScorer
from ..hypothesis import Hypotheses, Hypothesis
from ..setup import DecodingSetup
from .combined import CombinedDecoder, ShallowFusion, text_scorer_of_language_model

Texts = Sequence[Sequence[Tensor]]  # for each sentence; in the leader's tokens, and ending in </s>


class Step(NamedTuple):
    """One position of some given texts."""

    position: int
    rows: Tensor  # of the sentences that have not ended
    tokens: Tensor  # the given ones
    log_probs: Tensor  # [..., rows, vocabulary]

    def of_tokens(self, scores: Tensor) -> Tensor:
        """The given tokens' entries of [..., rows, vocabulary]."""
        return scores[..., torch.arange(len(self.tokens), device=self.tokens.device), self.tokens]


class GivenTexts:
    """Some texts for each sentence, laid out as the `rows` of a search with some `beam`."""

    def __init__(self, texts: Texts) -> None:
        self._texts, self.beam = texts, max(map(len, texts))
        filler = next(by_sentence[0] for by_sentence in texts if by_sentence).new_tensor([EOS])
        self.rows = [text for own in texts for text in [*own, *[filler] * (self.beam - len(own))]]

    @torch.no_grad()
    def walk(self, scorer: StepScorer) -> Iterator[Step]:
        """Steps a scorer along the texts."""
        padded = torch.nn.functional.pad(pad_sequence(self.rows, True, PAD), (1, 0), value=EOS)
        lengths = [max(map(len, of_sentence), default=1) for of_sentence in self._texts for _ in range(self.beam)]
        live, rows = list(range(len(padded))), torch.arange(len(padded), device=padded.device)
        for position in range(padded.size(1) - 1):
            if len(continuing := [index for index, row in enumerate(live) if lengths[row] > position]) < len(live):
                live, kept = [live[index] for index in continuing], rows.new_tensor(continuing)
                scorer.reorder(kept)
                rows, padded = rows[kept], padded[kept]
            yield Step(position, rows, padded[:, position + 1], scorer.step(padded[:, : position + 1]))
        scorer.finish()

    def collect(self, measured: Iterable[tuple[Step, Tensor]]) -> list[list[Tensor]]:
        """Gathers a measure [..., rows] of each step into one for each text, [..., tokens]."""
        table = None
        for step, values in measured:
            if table is None:
                table = values.new_zeros(*values.shape[:-1], len(self.rows), max(map(len, self.rows)))
            table[..., step.rows, step.position] = values
        assert table is not None
        return [
            [table[..., self.beam * sentence + index, : len(text)] for index, text in enumerate(of_sentence)]
            for sentence, of_sentence in enumerate(self._texts)
        ]

    def token_scores(self, scorer: StepScorer) -> list[list[Tensor]]:
        """A scorer's scores for each text's own tokens, [..., tokens]."""
        return self.collect((step, step.of_tokens(step.log_probs)) for step in self.walk(scorer))


def walk_profiles(encoded: Encoded, texts: Sequence[Tensor], candidates: int | None = None) -> Iterator[Step]:
    """The decision profiles along one text for each sentence."""
    return GivenTexts([[text] for text in texts]).walk(encoded.start(candidates=candidates, texts=texts))


@dataclass
class TextScores:
    """What a setup makes of each token of one given text."""

    combined: Tensor  # the search's score, with any language model's term
    members_only: Tensor  # the combiner's log-probability
    by_member: Tensor  # [members, tokens]
    agreement: Tensor  # the share of members whose top token it is
    attention: Tensor  # [source, tokens]


@torch.no_grad()
def score_texts(
    encoded: Encoded, setup: DecodingSetup, texts: Sequence[Tensor], attention: bool = False
) -> list[TextScores]:
    """Scores one text for each sentence under a setup."""
    given, decoder = GivenTexts([[text] for text in texts]), CombinedDecoder(encoded, setup, 1, attention, texts)

    def measure(step: Step) -> Tensor:
        agreement = (decoder.profile.argmax(2) == step.tokens).float().mean(0)
        parts = [*map(step.of_tokens, (step.log_probs, decoder.members_only, decoder.profile)), agreement]
        return torch.vstack(parts if (attended := decoder.attention()) is None else [*parts, attended.T])

    members = len(setup.positions)
    return [
        TextScores(table[0], table[1], table[2 : 2 + members], table[2 + members], table[3 + members :])
        for (table,) in given.collect((step, measure(step)) for step in given.walk(decoder))
    ]


def score_references(encoded: Encoded, setup: DecodingSetup, texts: Sequence[Tensor]) -> Hypotheses:
    """Makes each given text its sentence's only hypothesis, for `--score-reference`."""
    style, hypotheses = setup.options.print_alignment, []
    for row, scores in enumerate(score_texts(encoded, setup, texts, attention=style is not None)):
        hypothesis = Hypothesis(texts[row], float(scores.combined.mean()), scores.combined, scores.attention)
        if style is not None:
            from .fairseq_loop import align  # only fairseq's commands print alignments

            hypothesis.alignment = align(hypothesis, encoded.sources, row, style)
        hypotheses.append([hypothesis])
    return hypotheses


@torch.no_grad()
def as_hypotheses(encoded: Encoded, setup: DecodingSetup, texts: Texts) -> Hypotheses:
    """The texts with the scores that the search would have given them."""
    if not any(texts):
        return [[] for _ in texts]
    given = GivenTexts(texts)
    by_text = given.token_scores(CombinedDecoder(encoded, setup, given.beam, texts=given.rows))
    return [
        [
            Hypothesis(tokens, float(scores.sum()) / setup.options.length_penalty(len(tokens)), scores)
            for tokens, scores in zip(of_sentence, by_sentence, strict=True)
        ]
        for of_sentence, by_sentence in zip(texts, by_text, strict=True)
    ]


@torch.no_grad()
def member_totals(encoded: Encoded, setup: DecodingSetup, texts: Texts) -> list[list[tuple[float, ...]]]:
    """Each member's log-probability of each whole text, by sentence, text and member. Those of weight 0 count too."""
    selected, given = encoded.select(setup.all_positions), GivenTexts(texts)
    leading = [index for index, member in enumerate(selected.members) if member.token_set is setup.token_set]
    by_text = given.token_scores(selected.select(leading).start(given.beam, texts=given.rows))
    by_member = [
        [[float(scores[leading.index(index)].clamp_min(LOG_ZERO).sum()) for scores in row] for row in by_text]
        if index in leading
        else selected.text_scorer(index, setup.token_set).score_texts(_as_strings(setup, texts))
        for index in range(len(setup.all_positions))
    ]
    totals = [list(zip(*by_sentence, strict=True)) for by_sentence in zip(*by_member, strict=True)]
    if (abstains := selected.abstentions()) is None:
        return totals
    by_sentence = zip(totals, abstains.T.tolist(), strict=True)
    return [[_with_abstentions(scores, abstaining) for scores in row] for row, abstaining in by_sentence]


def _with_abstentions(scores: tuple[float, ...], abstains: list[bool]) -> tuple[float, ...]:
    mean = fmean(score for score, abstains_here in zip(scores, abstains, strict=True) if not abstains_here)
    return tuple(mean if abstains_here else score for score, abstains_here in zip(scores, abstains, strict=True))


@torch.no_grad()
def language_model_totals(encoded: Encoded, setup: DecodingSetup, texts: Texts) -> list[list[float]] | None:
    """The language model's log-probability of each whole text, by sentence and text, if the setup has one."""
    if (model := setup.language_model) is None:
        return None
    given = GivenTexts(texts)
    if (scorer := text_scorer_of_language_model(model, setup.token_set, encoded)) is not None:
        return scorer.score_texts(_as_strings(setup, texts))
    by_text = given.token_scores(ShallowFusion(model, setup.token_set, encoded, given.beam, 0, given.rows))
    return [[float(scores.sum()) for scores in of_sentence] for of_sentence in by_text]


def _as_strings(setup: DecodingSetup, texts: Texts) -> list[list[str]]:
    return [[setup.token_set.text_of(tokens.tolist()) for tokens in of_sentence] for of_sentence in texts]
