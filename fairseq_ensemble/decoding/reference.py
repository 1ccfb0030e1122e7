"""`--score-reference`: the combiner's score for a given text. Stock fairseq's scorer can only average."""

from collections.abc import Collection
from typing import Any

import torch
from fairseq.data import Dictionary

from ..errors import EnsembleError
from .alignment import align
from .beam_search import Hypotheses
from .combined import CombinedDecoder, Rule
from .engine import Engine, steps_along


class ReferenceScorer:
    def __init__(
        self, dictionary: Dictionary, engine: Engine, rule: Rule, alignment: str | None, hidden: Collection[int] = ()
    ) -> None:
        self.pad, self.eos = dictionary.pad(), dictionary.eos()
        self.engine, self.rule, self.alignment = engine, rule, alignment
        self.symbols_to_strip_from_output = {self.eos, *hidden}

    @torch.no_grad()
    def generate(self, models: object, sample: dict[str, Any], **_: object) -> Hypotheses:
        targets = sample.get("target")
        if targets is None:
            raise EnsembleError("--score-reference needs reference texts, and this input has none.")
        encoded = self.engine.encode(sample["net_input"]["src_tokens"], sample["net_input"]["src_lengths"])
        decoder = CombinedDecoder(encoded, self.rule, beam=1, attention=self.alignment is not None)
        scores = torch.zeros(targets.shape, device=targets.device)
        attention = scores.new_zeros(len(targets), encoded.src_tokens.size(1) if self.alignment else 0, targets.size(1))
        for step, (sentences, prefixes, tokens) in enumerate(steps_along(targets, self.pad, self.eos, decoder.reorder)):
            scores[sentences, step] = decoder.step(prefixes).gather(1, tokens[:, None])[:, 0]
            if (attended := decoder.attention()) is not None:
                attention[sentences, :, step] = attended

        results = []
        for index, padded in enumerate(targets):
            tokens = padded[padded != self.pad]
            own_scores, own_attention = scores[index, : len(tokens)], attention[index, :, : len(tokens)]
            found = {"tokens": tokens, "score": own_scores.mean(), "positional_scores": own_scores, "alignment": None}
            if self.alignment is not None:
                source, length = encoded.src_tokens[index], int(encoded.src_lengths[index])
                found["alignment"] = align(own_attention, source, length, tokens, self.alignment, self.pad, self.eos)
            results.append([found | {"attention": own_attention}])
        return results
