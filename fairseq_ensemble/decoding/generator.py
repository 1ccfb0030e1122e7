"""Search fed by a combiner. fairseq's loop serves every search flag, and a faster one of ours the plain cases."""

import logging
from typing import Any

import torch
from fairseq import search
from fairseq.data import Dictionary
from fairseq.sequence_generator import EnsembleModel, SequenceGenerator
from torch import Tensor

from .alignment import align
from .beam_search import GPU_STEPS_PER_READ, BeamSearch, Hypotheses, force_endings
from .combined import CombinedDecoder, Rule
from .engine import Encoded, Engine

logger = logging.getLogger(__name__)

_STOCK_LENGTH_LIMIT = (0, 200)
# Fast speech has about 25 characters a second, and a second has 100 frames.
_TOKENS_PER_FRAME = 0.3


class _CombinedModel(EnsembleModel):
    """Presents a `CombinedDecoder`, which keeps its own state, as the model that fairseq's loop expects."""

    decoder: CombinedDecoder
    limits: Tensor  # of each row
    eos: int

    def set_decoder_beam_size(self, beam_size: int) -> None:
        """The engine is told at the start of each search."""

    def forward_encoder(self, net_input: object) -> list[Any]:
        return []

    def reorder_encoder_out(self, encoder_outs: object, new_order: Tensor) -> list[Any]:
        return []

    def reorder_incremental_state(self, incremental_states: object, new_order: Tensor) -> None:
        self.decoder.reorder(new_order)
        self.limits = self.limits[new_order]

    def forward_decoder(self, tokens: Tensor, *_: object) -> tuple[Tensor, Tensor | None]:
        log_probs = self.decoder.step(tokens)
        force_endings(log_probs, self.limits < tokens.size(1), self.eos)
        return log_probs, self.decoder.attention()


class EnsembleGenerator(SequenceGenerator):
    """Takes `SequenceGenerator`'s options. The temperature and the fusion LM belong to the rule."""

    def __init__(
        self, models: list[Any], tgt_dict: Dictionary, engine: Engine, rule: Rule, alignment: str | None, **options: Any
    ) -> None:
        super().__init__(_CombinedModel(models), tgt_dict, **options)
        self.model.eos = self.eos
        self.engine, self.rule, self.alignment = engine, rule, alignment
        self.outputs_at_limit = 0
        self.warns_of_each_batch = True  # fairseq's commands do not say which batch is the last
        self._length_limit = (self.max_len_a, self.max_len_b)

    @torch.no_grad()
    def _generate(self, sample: dict[str, Any], *arguments: Any, **options: Any) -> Hypotheses:
        encoded = self.engine.encode(sample["net_input"]["src_tokens"], sample["net_input"]["src_lengths"])
        return self.search_from(encoded, sample, *arguments, **options)

    @torch.no_grad()
    def search_from(self, encoded: Encoded, sample: dict[str, Any], *arguments: Any, **options: Any) -> Hypotheses:
        """Search one batch whose encoders have already run."""
        limits = self._limits(encoded)
        decoder = CombinedDecoder(encoded, self.rule, self.beam_size, attention=self.alignment is not None)
        if self._is_plain_search() and all(value is None for value in (*arguments, *options.values())):
            results = BeamSearch(self, decoder, limits, GPU_STEPS_PER_READ if limits.is_cuda else 1).run()
        else:
            self.max_len_a, self.max_len_b = 0, int(limits.max())
            self.model.decoder, self.model.limits = decoder, limits.repeat_interleave(self.beam_size)
            results = super()._generate(sample, *arguments, **options)
            del self.model.decoder
        self._count_cut_outputs(results, limits)
        if self.alignment is not None:
            for hypotheses, source, length in zip(results, encoded.src_tokens, encoded.src_lengths, strict=True):
                for found in hypotheses:
                    found["alignment"] = align(
                        found["attention"], source, int(length), found["tokens"], self.alignment, self.pad, self.eos
                    )
        return results

    def _is_plain_search(self) -> bool:
        extras = (self.repeat_ngram_blocker, self.alignment, getattr(self, "token_indices_to_suppress", None))
        return (
            not self.engine.is_reference
            and type(self.search) is search.BeamSearch
            and all(extra is None for extra in extras)
            and self.vocab_size > 2 * self.beam_size + 1
        )

    def _limits(self, encoded: Encoded) -> Tensor:
        """The most tokens for each sentence. For speech it depends on that sentence alone, not on its batch."""
        slope, constant = self._length_limit
        lengths = encoded.src_lengths.double()
        if not encoded.src_tokens.is_floating_point():
            limits = torch.full_like(lengths, slope * encoded.src_tokens.size(1) + constant)
        elif self._length_limit == _STOCK_LENGTH_LIMIT:
            limits = (_TOKENS_PER_FRAME * lengths).clamp_min(constant)
        else:
            limits = slope * lengths + constant
        if self.match_source_len:
            limits = lengths
        return limits.long().clamp(self.min_len, self.max_len - 1)

    def _count_cut_outputs(self, results: Hypotheses, limits: Tensor) -> None:
        cut = sum(
            len(found[0]["tokens"]) > limit for found, limit in zip(results, limits.tolist(), strict=True) if found
        )
        if cut:
            self.outputs_at_limit += cut
            if self.warns_of_each_batch:
                warn_of_cut_outputs(self.outputs_at_limit)


def warn_of_cut_outputs(count: int) -> None:
    if count:
        logger.warning(
            "%d outputs so far reached the length limit and may be cut. --max-len-a and --max-len-b raise it.", count
        )
