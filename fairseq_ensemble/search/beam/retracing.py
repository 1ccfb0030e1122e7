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
    is_silent = [[False] * len(setup.positions)] * len(texts) if abstains is None else abstains.T.tolist()
    decisions: list[list[Decision]] = [[] for _ in texts]
    for step in GivenTexts([[text] for text in texts]).walk(decoder):
        profile = decoder.tempered_profile
        tables = torch.cat([profile, decoder.members_only[None]]).exp().transpose(0, 1).cpu()
        weights = weights_by_row(setup.combiner, profile, decoder.context)
        for row, token, table, given in zip(step.rows.tolist(), step.tokens.tolist(), tables, weights, strict=True):
            table[:, PAD] = 0  # control tokens, which no search takes
            best = table.topk(min(_BEST_OF_EACH, table.size(1))).indices
            tokens = sorted({token, *best.flatten().tolist()} - {PAD}, key=lambda one: -table[-1, one])
            speaking = [member for member, silent in enumerate(is_silent[row]) if not silent]
            choices = tuple(
                Choice(
                    _text_of(setup.token_set, [one]),
                    float(table[-1, one]),
                    tuple(prob if at in speaking else None for at, prob in enumerate(table[:-1, one].tolist())),
                    tuple(member for member in speaking if best[member, 0] == one),
                )
                for one in tokens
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
    """For each sentence, its output against the beam's other texts and the members' drafts, by the rule's scores."""
    proposers: list[dict[str, list[int]]] = [{} for _ in found]
    unscored: list[list[Tensor]] = [[] for _ in found]
    known = [{words_only(setup.detokenize(one.tokens)) for one in nbest} for nbest in found]
    for place, (position, member) in enumerate(zip(setup.positions, setup.members, strict=True)):
        for row, draft in enumerate(drafts_of(encoded, position) if len(setup.positions) > 1 else ()):
            if draft.is_cut or not member.spec.knows(encoded.language_of(row)) or row in encoded.sources.empty:
                continue
            best = found[row][0].tokens
            tokens = in_tokens_of(setup.token_set, best.new_tensor([*draft.tokens, EOS]), member.token_set, best)
            proposers[row].setdefault(key := words_only(setup.detokenize(tokens)), []).append(place)
            if key not in known[row] and len(tokens) <= setup.most_tokens:
                known[row].add(key)
                unscored[row].append(tokens)
    decisions = []
    for nbest, drafts, by_text in zip(found, as_hypotheses(encoded, setup, unscored), proposers, strict=True):
        texts = [setup.detokenize(one.tokens) for one in (*nbest, *drafts)]
        totals = torch.tensor([float(one.token_scores.sum()) for one in (*nbest, *drafts)]).nan_to_num(-math.inf)
        choices = (
            Choice(text, prob, proposers=tuple(by_text.get(words_only(text), ())))
            for text, prob in zip(texts, totals.softmax(0).tolist(), strict=True)
        )
        decisions.append(Decision("text", "", "", tuple(choices), 0))
    return decisions
