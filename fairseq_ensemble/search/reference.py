"""Teacher forcing: what the members, or a rule, make of given texts. Stock fairseq's scorer can only average."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.vocabulary import EOS, PAD
from .combined import CombinedDecoder, Rule
from .encoded import Encoded, ProfileDecoder
from .hypothesis import Hypothesis, align


@dataclass
class ForcedStep:
    sentences: Tensor  # those that have not ended
    tokens: Tensor  # their given next tokens
    log_probs: Tensor  # what the decoder gave for them: a profile, or a rule's scores


def force(decoder: ProfileDecoder | CombinedDecoder, texts: Sequence[Tensor]) -> Iterator[ForcedStep]:
    """Walk a decoder of beam 1 along one text for each sentence."""
    padded = torch.nn.functional.pad(pad_sequence(list(texts), batch_first=True, padding_value=PAD), (1, 0), value=EOS)
    sentences = torch.arange(len(padded), device=padded.device)
    for length in range(1, padded.size(1)):
        unfinished = (padded[:, length] != PAD).nonzero()[:, 0]
        if len(unfinished) < len(padded):
            decoder.reorder(unfinished)
            padded, sentences = padded[unfinished], sentences[unfinished]
        yield ForcedStep(sentences, padded[:, length], decoder.step(padded[:, :length]))
    decoder.finish()


def unpad(targets: Tensor) -> list[Tensor]:
    return [row[row != PAD] for row in targets]


@dataclass
class TextScores:
    """For each token of one given text."""

    combined: Tensor  # the search's score, with any language model's term
    members_only: Tensor  # the combiner's log-probability
    by_member: Tensor  # [members, tokens]
    agreement: Tensor  # the share of members whose top token it is
    attention: Tensor  # [source, tokens]


@torch.no_grad()
def score_texts(encoded: Encoded, rule: Rule, texts: Sequence[Tensor], attention: bool = False) -> list[TextScores]:
    decoder = CombinedDecoder(encoded, rule, beam=1, attention=attention)
    width = int(encoded.sources.lengths.max()) if attention else 0
    columns = [1, 1, len(rule.members), 1, width]
    table = torch.zeros(len(texts), sum(columns), max(map(len, texts)), device=texts[0].device)
    for position, step in enumerate(force(decoder, texts)):
        rows = torch.arange(len(step.tokens), device=table.device)
        measured = [
            step.log_probs[rows, step.tokens, None],
            decoder.members_only[rows, step.tokens, None],
            decoder.profile[:, rows, step.tokens].T,
            (decoder.profile.argmax(2) == step.tokens).float().mean(0)[:, None],
        ]
        attended = decoder.attention()
        table[step.sentences, :, position] = torch.cat(measured if attended is None else [*measured, attended], dim=1)
    scores = []
    for own, text in zip(table, texts, strict=True):
        combined, members_only, by_member, agreement, attended = own[:, : len(text)].split(columns)
        scores.append(TextScores(combined[0], members_only[0], by_member, agreement[0], attended))
    return scores


def score_references(encoded: Encoded, rule: Rule, texts: Sequence[Tensor], alignment: str | None) -> list[Hypothesis]:
    """`--score-reference`."""
    hypotheses = []
    for row, scores in enumerate(score_texts(encoded, rule, texts, attention=alignment is not None)):
        hypotheses.append(Hypothesis(texts[row], float(scores.combined.mean()), scores.combined, scores.attention))
        if alignment is not None:
            hypotheses[-1].alignment = align(hypotheses[-1], encoded.sources, row, alignment)
    return hypotheses


def score_together(start: Callable[[int], Any], texts: Sequence[Sequence[Tensor]]) -> list[list[Tensor]]:
    """Walk along several texts for each sentence at once. `start` makes a decoder of a given beam.

    Returns each text's token scores: [tokens] from a rule, and [members, tokens] from a profile.
    """

    def scores_of(outputs: list[Tensor], tokens: Tensor) -> Tensor:
        return outputs[0][..., torch.arange(len(tokens), device=tokens.device), tokens]

    return walk_together(lambda beam: [start(beam)], texts, scores_of)


@torch.no_grad()
def walk_together(
    start: Callable[[int], list[Any]],
    texts: Sequence[Sequence[Tensor]],
    measure: Callable[[list[Tensor], Tensor], Tensor],
) -> list[list[Tensor]]:
    """The same with several decoders. From their outputs and the next tokens, `measure` gives [..., rows]."""
    width = max(map(len, texts))
    if not width:
        return [[] for _ in texts]
    filler = next(own[0] for own in texts if own).new_tensor([EOS])
    rows = [text for own in texts for text in [*own, *[filler] * (width - len(own))]]
    padded = torch.nn.functional.pad(pad_sequence(rows, batch_first=True, padding_value=EOS), (1, 0), value=EOS)
    longest = padded.new_tensor([len(text) for text in rows]).view(-1, width).amax(1).repeat_interleave(width)
    decoders, live, table = start(width), torch.arange(len(rows), device=padded.device), None
    for length in range(1, padded.size(1)):
        if len(going_on := (longest[live] >= length).nonzero()[:, 0]) < len(live):
            for decoder in decoders:
                decoder.reorder(going_on)
            live = live[going_on]
        measured = measure([decoder.step(padded[live, :length]) for decoder in decoders], padded[live, length])
        table = measured.new_zeros(*measured.shape[:-1], *padded[:, 1:].shape) if table is None else table
        table[..., live, length - 1] = measured
    for decoder in decoders:
        decoder.finish()
    assert table is not None
    return [
        [table[..., width * sentence + place, : len(text)] for place, text in enumerate(own)]
        for sentence, own in enumerate(texts)
    ]
