"""The search stage: it sets the length limits, and picks the loop that suits the options."""

import logging

import torch
from torch import Tensor

from ...analysis.normalizers import composed
from ...data.vocabulary import EOS
from ...support.errors import EnsembleError
from ...support.fairseq_extra import require_fairseq
from ...support.text import words_only
from ..drafts import best_paths_of
from ..encoded import Encoded
from ..following.follower import LANGUAGE_MODEL_MARGIN_NATS
from ..hypothesis import Hypotheses, Hypothesis
from ..setup import DecodingSetup
from ..sources import Sources
from .combined import CombinedDecoder
from .loop import GPU_STEPS_PER_READ, BeamSearch, HypothesisRecombiner, LoopExtras
from .scoring import as_hypotheses

logger = logging.getLogger(__name__)

# Output tokens for each frame or source token, where no limit is given. Fast speech has 25 characters a second.
_DEFAULT_SLOPES = {"speech": 0.3, "text": 3.0}


@torch.no_grad()
def search(
    encoded: Encoded, setup: DecodingSetup, prefixes: Tensor | None = None, extras: LoopExtras | None = None
) -> Hypotheses:
    """A setup's best hypotheses for each sentence. Each starts with its row of `prefixes`."""
    sources, extras = encoded.sources, extras or LoopExtras()
    limits = length_limits(setup, sources)
    is_unconstrained = prefixes is None and not extras
    results = _agreed_best_paths(encoded, setup, limits) if is_unconstrained else [[] for _ in sources.items]
    for row in sources.empty:
        results[row] = [Hypothesis(sources.lengths.new_tensor([EOS]), 0.0, torch.zeros(1), alignment=[])]
    if not all(results):
        searched = _run_loop(encoded, setup, limits, prefixes, extras)
        results = [known or found for known, found in zip(results, searched, strict=True)]
    if not all(results):
        raise EnsembleError("The search ended with no output: the combiner or the flags rule out every token.")
    count_cut_outputs(setup, [found[0].tokens for found in results], limits)
    return results


def length_limits(setup: DecodingSetup, sources: Sources) -> Tensor:
    """The most tokens for each sentence. Only for binarised text does it depend on the batch, as in stock."""
    options, lengths = setup.options, sources.lengths.double()
    if options.match_source_len:
        limits = lengths
    elif sources.kind == "binarized":
        limits = (options.max_len_a * lengths.max() + options.max_len_b).expand_as(lengths)
    elif options.given.isdisjoint({"max_len_a", "max_len_b"}):
        limits = (_DEFAULT_SLOPES[sources.kind] * lengths).clamp_min(options.max_len_b)
    else:
        limits = options.max_len_a * lengths + options.max_len_b
    return limits.long().clamp(options.min_len, setup.most_tokens)


def count_cut_outputs(setup: DecodingSetup, outputs: list[Tensor], limits: Tensor) -> None:
    """Adds the outputs that reached their length limits to the setup's count."""
    setup.outputs_at_limit += sum(len(tokens) > limit for tokens, limit in zip(outputs, limits.tolist(), strict=True))


def warn_of_cut_outputs(count: int) -> None:
    """Tells the user how many outputs reached their limits, if any did."""
    if count:
        logger.warning(
            "%d outputs so far reached the length limit and may be cut. --max-len-a and --max-len-b raise it.", count
        )


def is_plain_greedy(setup: DecodingSetup) -> bool:
    """Whether the search only takes the combiner's best token at each step."""
    options = setup.options
    steering = (options.strategies, options.no_repeat_ngram_size, options.unkpen, options.print_alignment)
    return options.beam == 1 and not any(steering) and setup.is_members_only


def _run_loop(
    encoded: Encoded, setup: DecodingSetup, limits: Tensor, prefixes: Tensor | None, extras: LoopExtras
) -> Hypotheses:
    options, sources = setup.options, encoded.sources
    decoder = CombinedDecoder(encoded, setup, options.beam, attention=bool(options.print_alignment))
    if extras or _needs_fairseqs_loop(setup, prefixes):
        require_fairseq("Search in fairseq's own loop, as for sampling, diverse beams or --beam-stop stock,")
        from .fairseq_loop import search_with_fairseq

        results = search_with_fairseq(decoder, sources, limits, options, setup.token_set, prefixes, extras)
    else:
        has_lm_follower = any(member.spec.reads == "nothing" for member in setup.followers)
        margin = LANGUAGE_MODEL_MARGIN_NATS if has_lm_follower else None
        steps_per_read, recombiner = GPU_STEPS_PER_READ if limits.is_cuda else 1, _recombiner(setup, len(sources))
        loop = BeamSearch(options, decoder, limits, steps_per_read, setup.beam_stop, prefixes, recombiner, margin)
        results = loop.run()
    decoder.finish()
    return results


def _recombiner(setup: DecodingSetup, sentences: int) -> HypothesisRecombiner | None:
    """What merges equal hypotheses. Case and punctuation count unless the normaliser or a follower ignores them."""
    ignores_case = setup.normalize is not composed or any(not member.token_set.is_cased for member in setup.followers)
    if setup.options.beam == 1 or setup.beam_stop == "stock" or not (ignores_case or setup.followers):
        return None
    key_of = words_only if ignores_case else lambda text: " ".join(text.split())
    final_key_of = key_of if setup.normalize is composed else setup.normalize
    return HypothesisRecombiner(setup.token_set.pieces, sentences * setup.options.beam, key_of, final_key_of)


def _needs_fairseqs_loop(setup: DecodingSetup, prefixes: Tensor | None) -> bool:
    options = setup.options
    if options.strategies or options.print_alignment:
        return True
    has_few_tokens = len(setup.token_set.symbols) <= 2 * options.beam + 1
    has_quirks = prefixes is not None or options.no_repeat_ngram_size or has_few_tokens
    return setup.beam_stop == "stock" and bool(has_quirks or options.engine == "generic")


def _agreed_best_paths(encoded: Encoded, setup: DecodingSetup, limits: Tensor) -> Hypotheses:
    """Greedy search over models that write frame by frame, for the sentences on which all of them agree."""
    is_plain = is_plain_greedy(setup) and setup.options.min_len <= 1
    by_part = list(map(best_paths_of, encoded.select(setup.positions).parts)) if is_plain else [None]
    if None in by_part:
        return [[] for _ in encoded.sources.items]
    by_member = [[[*path.tokens, EOS] for path in paths] for part in by_part for paths in part or ()]
    agreed = [
        [limits.new_tensor(first)] if all(first == other for other in others) and len(first) <= limit else []
        for limit, first, *others in zip(limits.tolist(), *by_member, strict=True)
    ]
    return as_hypotheses(encoded, setup, agreed)
