"""The last stage: the pool of the search's hypotheses and the members' drafts, and a selector's choice from it."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..combiners.reliable import log_trust
from ..data.vocabulary import EOS
from ..errors import EnsembleError
from ..members.lexicon import Lexicon
from ..selection import Pool, ScoredText
from ..text import words_only
from .beam import length_limits, search
from .consensus.ballot import ballot_of
from .consensus.deciding import decide
from .drafts import context_of, drafts_of
from .encoded import Encoded
from .fairseq_loop import LoopExtras
from .following.spelling import speller_between
from .hypothesis import Hypotheses, Hypothesis
from .rule import Rule
from .scoring import as_hypotheses, language_model_totals, member_totals
from .styling import restyle
from .terms.deciding import with_terms


def find(encoded: Encoded, rule: Rule, prefixes: Tensor | None = None, extras: LoopExtras | None = None) -> Hypotheses:
    """Runs the stages after the encoders: search, select, try terms. Each sentence's first hypothesis is its output."""
    is_free = prefixes is None and not extras
    if rule.is_consensus and not is_free:
        raise EnsembleError("Consensus search cannot be held to given tokens. Give --search beam.")
    if rule.terms and not is_free:
        raise EnsembleError("--terms could change the tokens that the output is held to. Leave one out.")
    found = decide(ballot_of(encoded, rule), rule) if rule.is_consensus else search(encoded, rule, prefixes, extras)
    if rule.followers and is_free and not rule.is_consensus:
        found = [stand_in or nbest for stand_in, nbest in zip(_stand_ins(encoded, rule), found, strict=True)]
    if rule.selector is not None:
        pooled, pools = build_pools(encoded, rule, found, prefixes)
        found = _with_choice_first(encoded, rule, pooled, [rule.selector(pool) for pool in pools])
    if rule.terms:
        firsts = with_terms(encoded, rule, rule.terms, [nbest[0] for nbest in found])
        found = [
            [first, *(other for other in nbest[1:] if not other.tokens.equal(first.tokens))]
            for first, nbest in zip(firsts, found, strict=True)
        ]
    if rule.lists_scores:
        found = found if rule.selector else [nbest[: rule.options.nbest] for nbest in found]
        _add_member_scores(encoded, rule, [[one for one in nbest if not one.scored] for nbest in found])
    return found


def _stand_ins(encoded: Encoded, rule: Rule) -> Hypotheses:
    """Where the leading members all abstain, they propose no good tokens. The first that does not gives its draft."""
    texts: list[list[Tensor]] = [[] for _ in encoded.sources.items]
    abstains, limits = encoded.select(rule.positions).abstentions(), length_limits(rule, encoded.sources)
    for row, silent in enumerate([] if abstains is None else abstains.T.tolist()):
        voters = [place for place, is_silent in enumerate(silent) if not is_silent]
        if row not in encoded.sources.empty and all(rule.members[at].lexicon is not rule.lexicon for at in voters):
            text = drafts_of(encoded, rule.positions[voters[0]])[row].text
            texts[row] = [limits.new_tensor([*rule.lexicon.encode(text)[: int(limits[row])], EOS])]
    return as_hypotheses(encoded, rule, texts)


@torch.no_grad()
def build_pools(
    encoded: Encoded, rule: Rule, found: Hypotheses, prefixes: Tensor | None = None
) -> tuple[Hypotheses, list[Pool]]:
    """Adds each member's draft to what the search found, all in the leader's tokens and with no text twice."""
    pooled: Hypotheses = []
    drafted: list[list[Tensor]] = []
    draft_places: list[list[int]] = []
    for nbest, drafts in zip(found, _drafts_for_pools(encoded, rule, found, prefixes), strict=True):
        distinct: dict[str, Hypothesis] = {}
        for hypothesis in nbest:
            distinct.setdefault(rule.normalize(rule.detokenize(hypothesis.tokens)), hypothesis)
        keys = [rule.normalize(rule.detokenize(tokens)) for tokens in drafts]
        new: dict[str, Tensor] = {}
        for key, tokens in zip(keys, drafts, strict=True):
            if key not in distinct:
                new.setdefault(key, tokens)
        pooled.append(list(distinct.values()))
        drafted.append(list(new.values()))
        draft_places.append([[*distinct, *new].index(key) for key in keys])
    for nbest, added in zip(pooled, as_hypotheses(encoded, rule, drafted), strict=True):
        nbest += added
    _add_member_scores(encoded, rule, pooled)
    trust = [None] * len(pooled)
    if rule.selector is not None and rule.selector.reads_trust:
        trust = log_trust(context_of(encoded, rule.all_positions)).exp().T.tolist()
    is_translation = encoded.sources.kind != "speech"
    scored = ([hypothesis.scored for hypothesis in nbest if hypothesis.scored] for nbest in pooled)
    rows = zip(scored, draft_places, trust, strict=True)
    return pooled, [as_pool(rule, texts, places, is_translation, shares) for texts, places, shares in rows]


def as_pool(
    rule: Rule, texts: list[ScoredText], draft_places: list[int], is_translation: bool, trust: list[float] | None
) -> Pool:
    """A pool with the rule's settings."""
    given, count, options = rule.given_weights, len(rule.all_positions), rule.options
    weights = (given / given.sum()).tolist() if given is not None and (given > 0).all() else [1 / count] * count
    return Pool(
        texts, draft_places, weights, options.lm_weight, options.word_bonus, is_translation, rule.normalize, trust
    )


def in_tokens_of(leader: Lexicon, tokens: Tensor, lexicon: Lexicon, model: Tensor | None = None) -> Tensor:
    """Respells tokens of `lexicon` in the leader's. A text without case or punctuation takes those of `model`."""
    if lexicon is leader:
        return tokens
    text = lexicon.text_of(tokens.tolist())
    if model is not None and leader.is_cased and not lexicon.is_cased:
        text = restyle(text, [leader.text_of(model.tolist())], words_only)
    else:
        text = speller_between(lexicon, leader).respell(text)
    return tokens.new_tensor([*leader.encode(text), EOS])


def _drafts_for_pools(encoded: Encoded, rule: Rule, found: Hypotheses, prefixes: Tensor | None) -> list[list[Tensor]]:
    """By sentence and member. The search's best stands in for a draft that is cut, abstains or is not allowed."""
    if len(rule.all_positions) == 1 and rule.is_members_only:
        return [[nbest[0].tokens] for nbest in found]
    lexicons = [member.lexicon for member in encoded.select(rule.all_positions).members]
    if prefixes is not None and any(lexicon is not rule.lexicon for lexicon in lexicons):
        raise EnsembleError("A selector cannot hold members with other tokens to the start that the flags force.")
    by_member = [drafts_of(encoded, position, prefixes) for position in rule.all_positions]
    abstains, by_sentence = encoded.select(rule.all_positions).abstentions(), []
    for row, limit in enumerate(length_limits(rule, encoded.sources).tolist()):
        best = found[row][0].tokens
        texts = [
            best
            if (drafts[row].is_cut and len(drafts[row].tokens) < limit) or (abstains is not None and abstains[at, row])
            else in_tokens_of(rule.lexicon, best.new_tensor([*drafts[row].tokens[:limit], EOS]), lexicon, best)
            for at, (drafts, lexicon) in enumerate(zip(by_member, lexicons, strict=True))
        ]
        is_empty = row in encoded.sources.empty
        by_sentence.append([best if is_empty or not _is_allowed(rule, text, best) else text for text in texts])
    return by_sentence


def _is_allowed(rule: Rule, text: Tensor, best: Tensor) -> bool:
    if rule.options.match_source_len and len(text) != len(best):
        return False
    tokens, size = text.tolist()[:-1], rule.options.no_repeat_ngram_size
    ngrams = [tuple(tokens[start : start + size]) for start in range(len(tokens) - size + 1)] if size else []
    return rule.options.min_len <= len(tokens) <= rule.most_tokens and len(set(ngrams)) == len(ngrams)


def _add_member_scores(encoded: Encoded, rule: Rule, found: Hypotheses) -> None:
    texts = [[hypothesis.tokens for hypothesis in nbest] for nbest in found]
    if not any(texts):
        return
    by_member, by_model = member_totals(encoded, rule, texts), language_model_totals(encoded, rule, texts)
    for row, nbest in enumerate(found):
        for rank, hypothesis in enumerate(nbest):
            text, lm_score = rule.detokenize(hypothesis.tokens), by_model[row][rank] if by_model else None
            hypothesis.scored = ScoredText(text, hypothesis.score, by_member[row][rank], lm_score)


def _with_choice_first(encoded: Encoded, rule: Rule, pooled: Hypotheses, chosen: Sequence[str]) -> Hypotheses:
    made = [
        [] if text in _texts(nbest) else [_tokens_of(rule, text, nbest)]
        for text, nbest in zip(chosen, pooled, strict=True)
    ]
    added = as_hypotheses(encoded, rule, made)
    _add_member_scores(encoded, rule, added)
    ranked = []
    for text, nbest, new in zip(chosen, pooled, added, strict=True):
        first = new[0] if new else nbest[_texts(nbest).index(text)]
        others = (hypothesis for hypothesis in nbest if hypothesis is not first)
        ranked.append([first, *sorted(others, key=lambda hypothesis: -hypothesis.score)])
    return ranked


def _tokens_of(rule: Rule, text: str, pooled: list[Hypothesis]) -> Tensor:
    """Encodes a text that the selector made. Its words are the pool's, which may be printed as subwords."""
    lexicon = rule.lexicon
    is_plain = [lexicon.text_of(hypothesis.tokens.tolist()) for hypothesis in pooled] == _texts(pooled)
    tokens = lexicon.encode(text) if is_plain else lexicon.tokenizer.encode(text).tolist()[:-1]
    return pooled[0].tokens.new_tensor([*tokens[: rule.most_tokens], EOS])


def _texts(hypotheses: Sequence[Hypothesis]) -> list[str]:
    return [hypothesis.scored.text for hypothesis in hypotheses if hypothesis.scored]
