"""All that follows the encoders, for one batch: beam or consensus search, any selector, and then any proposals."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..data.vocabulary import EOS
from ..support.errors import EnsembleError
from .beam.loop import LoopExtras
from .beam.scoring import as_hypotheses
from .beam.search import search
from .beam.selecting import add_member_scores, fallback_drafts, select
from .consensus.deciding import DisputeScores, best_choices, choose_proposals, decide, vote_on_proposals
from .consensus.drafting import NetworkBatch, draft_networks, draft_words
from .consensus.network import ConfusionNetwork
from .consensus.proposals import add_proposals
from .consensus.scoring import score_disputes, score_with_language_model
from .consensus.wording import spell, tokens_by_word
from .consensus.writing import write
from .encoded import Encoded
from .hypothesis import Decision, Hypotheses, Hypothesis
from .setup import DecodingSetup
from .words import Words, as_printed, as_words, text_of


@torch.no_grad()
def decode_batch(
    encoded: Encoded, setup: DecodingSetup, prefixes: Tensor | None = None, extras: LoopExtras | None = None
) -> Hypotheses:
    """Each sentence's hypotheses, of which the first is its output. Each starts with its row of any `prefixes`."""
    is_unconstrained = prefixes is None and not extras
    if setup.proposers and not is_unconstrained:
        raise EnsembleError("--terms could change the tokens that the output is held to. Leave one out.")
    if setup.is_consensus:
        if not is_unconstrained:
            raise EnsembleError("Consensus search cannot be held to given tokens. Give --search beam.")
        found = consensus_hypotheses(setup, DisputeScores.of(scored_networks(encoded, setup).networks, setup))
    else:
        found = search(encoded, setup, prefixes, extras)
        if setup.followers and is_unconstrained:
            found = [drafts or nbest for drafts, nbest in zip(fallback_drafts(encoded, setup), found, strict=True)]
        if setup.selector is not None:
            found = select(encoded, setup, setup.selector, found, prefixes)
    if setup.proposers:
        outputs = with_proposals(encoded, setup, [nbest[0] for nbest in found])
        found = [
            [output, *(other for other in nbest[1:] if setup.text_of(other) != setup.text_of(output))]
            for output, nbest in zip(outputs, found, strict=True)
        ]
    if setup.lists_scores:
        found = found if setup.selector else [nbest[: setup.options.nbest] for nbest in found]
        add_member_scores(encoded, setup, [[one for one in nbest if not one.scored] for nbest in found])
    return found


def scored_networks(encoded: Encoded, setup: DecodingSetup) -> NetworkBatch:
    """The members' drafts, aligned and scored. No combiner is involved, so setups of the same members share it."""
    if (members := tuple(setup.positions)) not in encoded.networks:
        scored = score_disputes(encoded, draft_networks(encoded, setup), setup)
        encoded.networks[members] = score_with_language_model(encoded, scored, setup)
    return encoded.networks[members]


def consensus_hypotheses(setup: DecodingSetup, scores: DisputeScores) -> Hypotheses:
    """Each network's best text under the setup's combiner, and then as many others as `--nbest` asks for."""
    votes = decide(scores, setup.combiner, setup.options)
    return [
        [
            hypothesis_of(setup, *write(setup, network, votes, choices))
            for choices in best_choices(network, votes, setup.options.nbest or 1)
        ]
        for network in scores.networks
    ]


def hypothesis_of(setup: DecodingSetup, words: Words, decisions: Sequence[Decision]) -> Hypothesis:
    """Each word's log-probability is shared among its tokens, so that the score reads as beam search's does."""
    tokens = spell(words, setup.token_set)
    token_scores, indices_by_word = [0.0] * (len(tokens) + 1), tokens_by_word(words, tokens, setup.token_set)
    for word, indices in zip(words, indices_by_word, strict=True):
        for index in indices:
            token_scores[index] = word.evidence.log_prob / len(indices)
    length = 1 + len(tokens) + indices_by_word.count([])  # a word that the leader cannot spell counts as one token
    score = sum(word.evidence.log_prob for word in words) / length
    ended = torch.tensor([*tokens, EOS], device=setup.device)
    return Hypothesis(ended, score, torch.tensor(token_scores), words=words, decisions=decisions)


def with_proposals(encoded: Encoded, setup: DecodingSetup, outputs: Sequence[Hypothesis]) -> list[Hypothesis]:
    """Each output with the proposals that win. They are scored, decided and written as the drafts' disputes are."""
    batch = scored_networks(encoded, setup) if setup.is_consensus else _draft_only_networks(encoded, setup)
    networks = []
    for network, output in zip(batch.networks, outputs, strict=True):
        of_result = replace(network, backbone=_words_of(setup, output), slots=(), backbone_member=None)
        networks.append(add_proposals(of_result, setup.proposers, setup.token_set))
    networks = score_disputes(encoded, batch._replace(networks=networks), setup).networks
    votes = vote_on_proposals(networks, setup)
    changed, to_rescore = [], []
    for network, output in zip(networks, outputs, strict=True):
        words, decisions = write(setup, network, votes, choose_proposals(network, votes))
        decisions, texts = [*output.decisions, *decisions], []
        if output.words is not None:
            output = hypothesis_of(setup, words, decisions)
        elif text_of(words) != text_of(network.backbone):  # beam search's output is tokens, which are scored again
            texts = [output.tokens.new_tensor([*spell(words, setup.token_set), EOS])]
            if len(texts[0]) > setup.most_tokens + 1:
                decisions, texts = [], []
        changed.append(replace(output, decisions=decisions))
        to_rescore.append(texts)
    rescored = zip(changed, as_hypotheses(encoded, setup, to_rescore), strict=True)
    return [replace(scored[0], decisions=output.decisions) if scored else output for output, scored in rescored]


def _words_of(setup: DecodingSetup, output: Hypothesis) -> Words:
    """An output's words, each with the whole ensemble's log-probability."""
    if output.words is None:
        return as_printed(as_words(setup.token_set, output.tokens.tolist(), output.token_scores.tolist()))
    return as_printed([word._replace(log_prob=word.evidence.log_prob) for word in output.words])


def _draft_only_networks(encoded: Encoded, setup: DecodingSetup) -> NetworkBatch:
    """Beam search aligns no drafts, so these networks hold only those of the members that vote."""
    networks = []
    by_member = [draft_words(encoded, setup, position) for position in setup.positions]
    for row in range(len(encoded.sources)):
        voters = [index for index, member in enumerate(setup.members) if member.spec.knows(encoded.language_of(row))]
        drafts = {} if row in encoded.sources.empty else {member: by_member[member][row] for member in voters}
        networks.append(ConfusionNetwork(drafts, ()))
    return NetworkBatch(networks, {})
