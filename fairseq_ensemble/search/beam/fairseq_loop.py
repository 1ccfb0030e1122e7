"""fairseq's search loop, fed by a combiner. It serves every search flag."""

from collections.abc import Sequence
from functools import lru_cache
from operator import itemgetter

import torch
from fairseq import search, utils
from fairseq.data import Dictionary
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor, nn

from ...data.vocabulary import EOS, PAD, UNK
from ...members.checkpoints.fairseq_data import as_dictionary
from ...members.token_set import TokenSet
from ...options import Options
from ..hypothesis import Hypotheses, Hypothesis
from ..sources import Sources
from .combined import CombinedDecoder
from .loop import LoopExtras, force_endings


class _CombinedModel(EnsembleModel):
    """Presents a `CombinedDecoder`, which keeps its own state, as the model that fairseq's loop expects."""

    def __init__(self, decoder: CombinedDecoder, row_limits: Tensor) -> None:
        super().__init__([nn.Identity()])
        self._decoder, self._limits = decoder, row_limits

    def set_decoder_beam_size(self, beam_size: int) -> None:
        """The decoder knows it already."""

    def forward_encoder(self, net_input: object) -> list[object]:
        return []

    def reorder_encoder_out(self, encoder_outs: object, new_order: Tensor) -> list[object]:
        return []

    def reorder_incremental_state(self, incremental_states: object, new_order: Tensor) -> None:
        self._decoder.reorder(new_order)
        self._limits = self._limits[new_order]

    def forward_decoder(self, tokens: Tensor, *_: object) -> tuple[Tensor, Tensor | None]:
        log_probs = self._decoder.step(tokens)
        force_endings(log_probs, self._limits < tokens.size(1))
        return log_probs, self._decoder.attention()


def search_with_fairseq(
    decoder: CombinedDecoder,
    sources: Sources,
    limits: Tensor,
    options: Options,
    token_set: TokenSet,
    prefixes: Tensor | None,
    extras: LoopExtras,
) -> Hypotheses:
    """Searches one batch with fairseq's `SequenceGenerator`, in the strategy that the options name."""
    dictionary = _dictionary_of(token_set)
    generator = SequenceGenerator(
        _CombinedModel(decoder, limits.repeat_interleave(options.beam)),
        dictionary,
        beam_size=options.beam,
        max_len=int(limits.max()) + 1,
        max_len_b=int(limits.max()),
        min_len=options.min_len,
        normalize_scores=not options.unnormalized,
        len_penalty=options.lenpen,
        unk_penalty=options.unkpen,
        match_source_len=options.match_source_len,
        no_repeat_ngram_size=options.no_repeat_ngram_size,
        search_strategy=_strategy(options, dictionary, extras.allowed_tokens),
        **extras.generator_options,
    )
    # The loop reads only the source's shape and lengths, which do not count </s>.
    is_source = torch.arange(1, int(sources.lengths.max()) + 1, device=limits.device) < sources.lengths[:, None]
    sample = {"id": extras.ids, "net_input": {"src_tokens": torch.where(is_source, UNK, PAD)}}
    found = generator.generate([], sample, prefix_tokens=prefixes, **extras.call_options)
    fields = itemgetter("tokens", "score", "positional_scores", "attention")
    results = [
        [Hypothesis(tokens, float(score), *rest) for tokens, score, *rest in map(fields, nbest)] for nbest in found
    ]
    if options.print_alignment:
        for row, nbest in enumerate(results):
            for hypothesis in nbest:
                hypothesis.alignment = align(hypothesis, sources, row, options.print_alignment)
    return results


@lru_cache(maxsize=4)
def _dictionary_of(token_set: TokenSet) -> Dictionary:
    return as_dictionary(token_set.symbols)


def _strategy(options: Options, dictionary: Dictionary, allowed_tokens: object) -> search.Search:
    if options.sampling:
        return search.Sampling(dictionary, options.sampling_topk, options.sampling_topp)
    if options.diverse_beam_groups > 0:
        return search.DiverseBeamSearch(dictionary, options.diverse_beam_groups, options.diverse_beam_strength)
    if options.match_source_len:
        return search.LengthConstrainedBeamSearch(dictionary, min_len_a=1, min_len_b=0, max_len_a=1, max_len_b=0)
    if options.diversity_rate > -1:
        return search.DiverseSiblingsSearch(dictionary, options.diversity_rate)
    if options.constraints:
        return search.LexicallyConstrainedBeamSearch(dictionary, options.constraints)
    if allowed_tokens:
        return search.PrefixConstrainedBeamSearch(dictionary, allowed_tokens)
    return search.BeamSearch(dictionary)


def align(hypothesis: Hypothesis, sources: Sources, row: int, style: str) -> Sequence[object]:
    """What fairseq prints on an `A-` line. Speech is aligned to 10 ms frames."""
    assert hypothesis.attention is not None
    attention, length = hypothesis.attention.T.cpu(), int(sources.lengths[row])
    if sources.tokens is not None:
        source = sources.tokens[row].cpu()
    else:
        attention = attention[:, :length] / attention[:, :length].sum(1, keepdim=True).clamp_min(1e-10)
        source = torch.full((length,), UNK)
    extract = utils.extract_soft_alignment if style == "soft" else utils.extract_hard_alignment
    return extract(attention, source, hypothesis.tokens.cpu(), PAD, EOS)
