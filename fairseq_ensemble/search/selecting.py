"""After the search: each member's scores for the finished hypotheses, and a selector's choice among them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..combiners.reliable import log_trust
from ..data.vocabulary import EOS
from ..errors import EnsembleError
from ..flags import as_flag
from ..members.lexicon import Lexicon
from ..selection import Pool, ScoredText, Selector
from ..text import words_only
from .combined import CombinedDecoder
from .drafts import context_of
from .encoded import Encoded
from .fairseq_loop import LoopExtras
from .following.spelling import speller_between
from .generator import EnsembleGenerator
from .hypothesis import Hypotheses, Hypothesis
from .reference import score_together
from .styling import restyle
from .whole_texts import language_model_scores, member_scores


def in_tokens_of(leader: Lexicon, tokens: Tensor, own: Lexicon, model: Tensor | None = None) -> Tensor:
    """Another member's text in the leader's tokens. If it has no case or punctuation, it takes those of `model`."""
    if own is leader:
        return tokens
    text = own.text_of(tokens.tolist())
    if model is not None and leader.is_cased and not own.is_cased:
        text = restyle(text, [leader.text_of(model.tolist())], words_only)
    else:
        text = speller_between(own, leader).respell(text)
    return tokens.new_tensor([*leader.encode(text), EOS])


class ScoringGenerator(EnsembleGenerator):
    """Its hypotheses have each member's score."""

    def __init__(self, search: EnsembleGenerator, detokenize: Callable[[Tensor, Lexicon], str]) -> None:
        super().__init__(search.engine, search.rule, search.options, search.normalize)
        self._detokenize = detokenize

    @property
    def needed_members(self) -> list[int]:
        return self.rule.all_members

    @property
    def can_share_steps(self) -> bool:
        return False

    def search(self, encoded: Encoded, prefixes: Tensor | None = None, extras: LoopExtras | None = None) -> Hypotheses:
        found = [n_best[: self.options.nbest] for n_best in super().search(encoded, prefixes, extras)]
        return self._with_scores(encoded, found)

    def _with_scores(self, encoded: Encoded, found: Hypotheses) -> Hypotheses:
        texts = [[own.tokens for own in n_best] for n_best in found]
        if not any(texts):
            return found
        by_member = member_scores(encoded, self.rule.all_members, self.lexicon, texts)
        model, lengths = self.rule.language_model, encoded.sources.lengths
        by_model = model and language_model_scores(model, self.lexicon, lengths, texts)
        for row, n_best in enumerate(found):
            for rank, own in enumerate(n_best):
                text = self._detokenize(own.tokens, self.lexicon)
                lm_score = by_model[row][rank] if by_model else None
                own.scored = ScoredText(text, own.score, tuple(by_member[row][rank]), lm_score)
        return found


class SelectingGenerator(ScoringGenerator):
    """Its first hypothesis is the selector's choice. `alone` has a search for each member by itself."""

    def __init__(
        self,
        search: EnsembleGenerator,
        detokenize: Callable[[Tensor, Lexicon], str],
        selector: Selector,
        alone: Sequence[EnsembleGenerator],
    ) -> None:
        super().__init__(search, detokenize)
        if flag := next((name for name in ("constraints", "print_alignment") if getattr(self.options, name)), None):
            raise EnsembleError(f"A selector's choice would not keep to {as_flag(flag)}. Leave one out.")
        selector.check_member_count(len(self.rule.all_members))
        if any(own.lexicon is not self.lexicon for own in alone):
            self.lexicon.require_tokenizer()
        self._selector, self._alone = selector, alone

    def search(self, encoded: Encoded, prefixes: Tensor | None = None, extras: LoopExtras | None = None) -> Hypotheses:
        found, pools = self.pools(encoded, prefixes, extras)
        chosen = [self._selector(pool) for pool in pools]
        unseen = [
            [] if text in _texts(own) else [self._tokens_of(text, own)] for text, own in zip(chosen, found, strict=True)
        ]
        added = self._with_scores(encoded, self._forced(encoded, unseen))
        ranked = []
        for text, own, new in zip(chosen, found, added, strict=True):
            first = new[0] if new else own[_texts(own).index(text)]
            ranked.append([first, *sorted((other for other in own if other is not first), key=lambda h: -h.score)])
        return ranked

    @torch.no_grad()
    def pools(
        self, encoded: Encoded, prefixes: Tensor | None = None, extras: LoopExtras | None = None
    ) -> tuple[Hypotheses, list[Pool]]:
        """The search's hypotheses and each member's own best, all in the leader's tokens, with no text twice."""
        if prefixes is not None and any(own.lexicon is not self.lexicon for own in self._alone):
            raise EnsembleError("A selector cannot hold members with other tokens to the start that the flags force.")
        found = EnsembleGenerator.search(self, encoded, prefixes, extras)
        found = [list({self._key(own.tokens): own for own in reversed(n_best)}.values())[::-1] for n_best in found]
        for n_best in found:
            n_best.sort(key=lambda own: -own.score)
        places = [{self._key(own.tokens): place for place, own in enumerate(n_best)} for n_best in found]
        unseen: list[list[Tensor]] = [[] for _ in found]
        own_best: list[list[int]] = [[] for _ in found]
        for member in self._alone:
            # A lone member's search has just been run, unless something was added to its scores.
            is_repeat = member.rule.members == self.rule.members and self._is_members_only
            for row, (best, *_) in enumerate(found if is_repeat else member.search(encoded, prefixes)):
                tokens = in_tokens_of(self.lexicon, best.tokens, member.lexicon, found[row][0].tokens)
                tokens = tokens if len(tokens) <= self.most_tokens + 1 else found[row][0].tokens
                if (key := self._key(tokens)) not in places[row]:
                    places[row][key] = len(places[row])
                    unseen[row].append(tokens)
                own_best[row].append(places[row][key])
        pooled = [[*own, *new] for own, new in zip(found, self._forced(encoded, unseen), strict=True)]
        self._with_scores(encoded, pooled)
        scored = [[own.scored for own in n_best if own.scored] for n_best in pooled]
        pools = [self.as_pool(*own, encoded.sources.kind != "speech") for own in zip(scored, own_best, strict=True)]
        if self._selector.reads_trust:
            trust = log_trust(context_of(encoded, self.rule.all_members)).exp().T.tolist()
            pools = [replace(pool, trust=own) for pool, own in zip(pools, trust, strict=True)]
        return pooled, pools

    def as_pool(self, hypotheses: list[ScoredText], own_best: list[int], is_translation: bool) -> Pool:
        given, count = self.rule.given_weights, len(self.rule.all_members)
        weights = (given / given.sum()).tolist() if given is not None and (given > 0).all() else [1 / count] * count
        return Pool(
            hypotheses, own_best, weights, self.rule.lm_weight, self.rule.word_bonus, is_translation, self.normalize
        )

    def _key(self, tokens: Tensor) -> str:
        return self.normalize(self._detokenize(tokens, self.lexicon))

    def _tokens_of(self, text: str, pooled: list[Hypothesis]) -> Tensor:
        """Of a text that the selector made. Its words are the pool's, which may be printed as subwords."""
        best = pooled[0].tokens
        is_plain = all(
            self.lexicon.text_of(own.tokens.tolist()) == text for own, text in zip(pooled, _texts(pooled), strict=True)
        )
        tokens = self.lexicon.encode(text) if is_plain else self.lexicon.tokenizer.encode(text).tolist()[:-1]
        return best.new_tensor([*tokens[: self.most_tokens], EOS])

    def _forced(self, encoded: Encoded, texts: list[list[Tensor]]) -> Hypotheses:
        """With the scores that the search would have given them."""
        by_text = score_together(lambda beam: CombinedDecoder(encoded, self.rule, beam), texts)
        return [
            [
                Hypothesis(tokens, float(scores.sum()) / self.options.normalizer_of(len(tokens)), scores)
                for tokens, scores in zip(own, by_sentence, strict=True)
            ]
            for own, by_sentence in zip(texts, by_text, strict=True)
        ]


def _texts(hypotheses: Sequence[Hypothesis]) -> list[str]:
    return [own.scored.text for own in hypotheses if own.scored]
