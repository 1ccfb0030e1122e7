"""Beam search's decisions, found again afterwards so that the search itself records nothing."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ...data.vocabulary import EOS, PAD
from ...members.token_set import TokenSet
from ...support.text import words_only
from ..drafts import drafts_of
from ..encoded import Encoded
from ..hypothesis import Choice, Decision, Hypotheses, weights_by_row
from ..setup import DecodingSetup
from .combined import CombinedDecoder
from .scoring import GivenTexts, as_hypotheses
from .selecting import in_tokens_of

_BEST_OF_EACH = 3


@torch.no_grad()
def token_decisions(encoded: Encoded, setup: DecodingSetup, texts: Sequence[Tensor]) -> list[list[Decision]]:
    """Each step along each sentence's text, with the best tokens of every member and of the combiner."""
    decoder, abstains = CombinedDecoder(encoded, setup, 1, texts=texts), encoded.select(setup.positions).abstentions()
    abstains_by_row = [[False] * len(setup.positions)] * len(texts) if abstains is None else abstains.T.tolist()
    decisions: list[list[Decision]] = [[] for _ in texts]
    for step in GivenTexts([[text] for text in texts]).walk(decoder):
        profile = decoder.tempered_profile
        tables = torch.cat([profile, decoder.members_only[None]]).exp().transpose(0, 1).cpu()
        weights = weights_by_row(setup.combiner, profile, decoder.context)
        for row, token, table, given in zip(step.rows.tolist(), step.tokens.tolist(), tables, weights, strict=True):
            table[:, PAD] = 0  # control tokens, which no search takes
            best = table.topk(min(_BEST_OF_EACH, table.size(1))).indices
            tokens = sorted({token, *best.flatten().tolist()} - {PAD}, key=lambda candidate: -table[-1, candidate])
            voters = [member for member, is_abstaining in enumerate(abstains_by_row[row]) if not is_abstaining]
            choices = tuple(
                Choice(
                    _text_of(setup.token_set, [candidate]),
                    float(table[-1, candidate]),
                    tuple(
                        prob if member in voters else None for member, prob in enumerate(table[:-1, candidate].tolist())
                    ),
                    tuple(member for member in voters if best[member, 0] == candidate),
                )
                for candidate in tokens
            )
            before = _text_of(setup.token_set, texts[row][: step.position].tolist())
            decisions[row].append(Decision("token", before, "", choices, tokens.index(token), given))
    return decisions


def _text_of(token_set: TokenSet, tokens: Sequence[int]) -> str:
    """With its spaces. A token that writes nothing is shown by its name, and a part of a character by its bytes."""
    pieces = (token_set.pieces[token] or token_set.symbols[token].encode() for token in tokens)
    return b"".join(pieces).decode(errors="backslashreplace")


@torch.no_grad()
def text_decisions(encoded: Encoded, setup: DecodingSetup, found: Hypotheses) -> list[Decision]:
    """For each sentence, its output against the beam's other texts and the members' drafts, by the setup's scores."""
    proposers: list[dict[str, list[int]]] = [{} for _ in found]
    unscored: list[list[Tensor]] = [[] for _ in found]
    known = [{words_only(setup.detokenize(candidate.tokens)) for candidate in nbest} for nbest in found]
    for member_index, (position, member) in enumerate(zip(setup.positions, setup.members, strict=True)):
        for row, draft in enumerate(drafts_of(encoded, position) if len(setup.positions) > 1 else ()):
            if draft.is_cut or not member.spec.knows(encoded.language_of(row)) or row in encoded.sources.empty:
                continue
            best = found[row][0].tokens
            ended = best.new_tensor([*draft.tokens, EOS])
            tokens = in_tokens_of(setup.token_set, ended, member.token_set, best, encoded.language_of(row))
            proposers[row].setdefault(key := words_only(setup.detokenize(tokens)), []).append(member_index)
            if key not in known[row] and len(tokens) <= setup.most_tokens:
                known[row].add(key)
                unscored[row].append(tokens)
    decisions = []
    for nbest, drafts, by_text in zip(found, as_hypotheses(encoded, setup, unscored), proposers, strict=True):
        texts = [setup.detokenize(candidate.tokens) for candidate in (*nbest, *drafts)]
        totals = torch.tensor([float(candidate.token_scores.sum()) for candidate in (*nbest, *drafts)]).nan_to_num(
            -math.inf
        )
        choices = (
            Choice(text, prob, proposers=tuple(by_text.get(words_only(text), ())))
            for text, prob in zip(texts, totals.softmax(0).tolist(), strict=True)
        )
        decisions.append(Decision("text", "", "", tuple(choices), 0))
    return decisions
