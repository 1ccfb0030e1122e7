"""One rule's search: it sets the length limits, and picks the loop that suits the flags."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ..analysis.normalizers import Normalizer, composed
from ..data.vocabulary import EOS
from ..errors import EnsembleError
from ..text import words_only
from .beam_search import GPU_STEPS_PER_READ, BeamSearch
from .best_path import agreed_best_paths
from .combined import CombinedDecoder, Rule
from .encoded import Encoded, Engine, leader_of
from .fairseq_loop import LoopExtras, search_with_fairseq
from .following.follower import LANGUAGE_MODEL_MARGIN_NATS
from .hypothesis import Hypotheses, Hypothesis, align
from .merging import Merger
from .options import SearchOptions
from .reference import score_texts
from .shared_greedy import SharedGreedySearch
from .sources import Sources

logger = logging.getLogger(__name__)

_STOCK_LENGTH_LIMIT = (0, 200)
# Output tokens for each frame or source token, where no limit is given. Fast speech has 25 characters a second.
_DEFAULT_SLOPES = {"speech": 0.3, "text": 3.0}


class EnsembleGenerator:
    """Its hypotheses are in the tokens of `lexicon`, which are its leader's."""

    def __init__(self, engine: Engine, rule: Rule, options: SearchOptions, normalize: Normalizer = composed) -> None:
        self.engine, self.rule, self.normalize = engine, rule, normalize
        self._members = [engine.members[position] for position in rule.members]
        self.lexicon = self._members[leader_of(self._members)].lexicon
        self._dictionary = self.lexicon.dictionary
        scorers = [*self._members, *(rule.language_model.members if rule.language_model else ())]
        self._followers = [member for member in scorers if member.lexicon is not self.lexicon]
        for follower in self._followers:
            follower.lexicon.require_tokenizer()
        follows_stock = all(member.spec.follows_stock for member in self._members) and not self._followers
        self.options = replace(options, beam=min(options.beam, len(self._dictionary) - 1))  # <pad> is never taken
        self._stop = options.beam_stop or ("stock" if follows_stock else "leading")
        self.most_tokens = min(own.limits.target or 10**6 for own in scorers if own.lexicon is self.lexicon) - 1
        self.outputs_at_limit = 0

    @property
    def needed_members(self) -> list[int]:
        """The positions of those whose encoders must run."""
        return self.rule.members

    @torch.no_grad()
    def search(self, encoded: Encoded, prefixes: Tensor | None = None, extras: LoopExtras | None = None) -> Hypotheses:
        """Search one batch whose encoders have run. Each output starts with its row of `prefixes`."""
        sources, extras = encoded.sources, LoopExtras() if extras is None else extras
        limits = self._limits(sources)
        results = self._best_paths(encoded, limits) if prefixes is None and not extras else [[] for _ in sources.items]
        for row in sources.empty:
            results[row] = [self._nothing(sources)]
        if not all(results):
            searched = self._run_loop(encoded, limits, prefixes, extras)
            results = [known or found for known, found in zip(results, searched, strict=True)]
        if not all(results):
            raise EnsembleError("The search ended with no output: the combiner or the flags rule out every token.")
        self._count_cut_outputs([found[0].tokens for found in results], limits)
        return results

    def _count_cut_outputs(self, outputs: list[Tensor], limits: Tensor) -> None:
        self.outputs_at_limit += sum(len(own) > limit for own, limit in zip(outputs, limits.tolist(), strict=True))

    @property
    def can_share_steps(self) -> bool:
        """Whether its search is plain greedy, over members that are slow enough for sharing to pay."""
        options = self.options
        steering = (options.strategies, options.no_repeat_ngram_size, options.unkpen, options.prefix_size)
        is_plain = options.beam == options.temperature == 1 and not any(steering) and self._is_members_only
        is_slow = all(member.spec.has_decoder and not member.spec.follows_stock for member in self._members)
        has_one_lexicon = all(member.lexicon is self.lexicon for member in self.engine.members)
        return is_plain and is_slow and has_one_lexicon and not self.rule.combiner.takes_context

    @property
    def _is_members_only(self) -> bool:
        return not (self.rule.language_model or self.rule.word_bonus or self._followers)

    @staticmethod
    def search_together(generators: Sequence["EnsembleGenerator"], encoded: Encoded) -> list[list[Tensor]]:
        """Each generator's best tokens for each sentence. All must have one set of options, and `can_share_steps`."""
        rules = [own.rule for own in generators]
        limits = [own._limits(encoded.sources) for own in generators]
        outputs = SharedGreedySearch(encoded, rules, limits, generators[0].options.min_len).run()
        for generator, own_outputs, own_limits in zip(generators, outputs, limits, strict=True):
            generator._count_cut_outputs(own_outputs, own_limits)
        return outputs

    def _run_loop(self, encoded: Encoded, limits: Tensor, prefixes: Tensor | None, extras: LoopExtras) -> Hypotheses:
        options, sources = self.options, encoded.sources
        decoder = CombinedDecoder(encoded, self.rule, options.beam, attention=bool(options.print_alignment))
        if extras or self._needs_fairseqs_loop(prefixes):
            results = search_with_fairseq(decoder, sources, limits, options, self._dictionary, prefixes, extras)
        else:
            steps_per_read = GPU_STEPS_PER_READ if limits.is_cuda else 1
            merger = self._merger(len(sources))
            is_dear = any(member.spec.reads == "nothing" for member in self._followers)
            margin = LANGUAGE_MODEL_MARGIN_NATS if is_dear else None
            results = BeamSearch(
                options, decoder, limits, steps_per_read, stop=self._stop, forced=prefixes, merger=merger, margin=margin
            ).run()
        decoder.finish()
        if options.print_alignment:
            for row, n_best in enumerate(results):
                for hypothesis in n_best:
                    hypothesis.alignment = align(hypothesis, sources, row, options.print_alignment)
        return results

    def _merger(self, sentences: int) -> Merger | None:
        """Case and punctuation tell hypotheses apart unless the normaliser or a follower is blind to them."""
        is_blind = self.normalize is not composed or any(not own.lexicon.is_cased for own in self._followers)
        if self.options.beam == 1 or self._stop == "stock" or not (is_blind or self._followers):
            return None
        key_of = words_only if is_blind else lambda text: " ".join(text.split())
        final_key_of = key_of if self.normalize is composed else self.normalize
        return Merger(self.lexicon.pieces, sentences * self.options.beam, key_of, final_key_of)

    def _needs_fairseqs_loop(self, prefixes: Tensor | None) -> bool:
        options = self.options
        if options.strategies or options.print_alignment:
            return True
        has_quirks = (
            prefixes is not None or options.no_repeat_ngram_size or len(self._dictionary) <= 2 * options.beam + 1
        )
        return self._stop == "stock" and bool(has_quirks or self.engine.is_reference)

    def _best_paths(self, encoded: Encoded, limits: Tensor) -> Hypotheses:
        """Greedy search over CTC models, for the sentences on which they agree."""
        options = self.options
        results: Hypotheses = [[] for _ in encoded.sources.items]
        steering = (options.strategies, options.no_repeat_ngram_size, options.unkpen, options.print_alignment)
        is_greedy = options.beam == 1 and options.min_len <= 1 and not any(steering) and self._is_members_only
        if not is_greedy or any(member.spec.has_decoder for member in self._members):
            return results
        paths = agreed_best_paths(encoded.select(self.rule.members))
        texts = [limits.new_tensor([EOS]) if path is None else path for path in paths]
        for row, scores in enumerate(score_texts(encoded, self.rule, texts)):
            if paths[row] is not None and len(texts[row]) <= limits[row]:
                score = float(scores.combined.sum()) / options.normalizer_of(len(texts[row]))
                results[row] = [Hypothesis(texts[row], score, scores.combined)]
        return results

    def _nothing(self, sources: Sources) -> Hypothesis:
        return Hypothesis(sources.lengths.new_tensor([EOS]), 0.0, torch.zeros(1), alignment=[])

    def _limits(self, sources: Sources) -> Tensor:
        """The most tokens for each sentence. Only for binarised text does it depend on the batch, as in stock."""
        slope, constant = self.options.max_len_a, self.options.max_len_b
        lengths = sources.lengths.double()
        if self.options.match_source_len:
            limits = lengths
        elif sources.kind == "binarized":
            limits = (slope * lengths.max() + constant).expand_as(lengths)
        elif (slope, constant) == _STOCK_LENGTH_LIMIT:
            limits = (_DEFAULT_SLOPES[sources.kind] * lengths).clamp_min(constant)
        else:
            limits = slope * lengths + constant
        return limits.long().clamp(self.options.min_len, self.most_tokens)


def warn_of_cut_outputs(count: int) -> None:
    if count:
        logger.warning(
            "%d outputs so far reached the length limit and may be cut. --max-len-a and --max-len-b raise it.", count
        )
