"""`--score-reference`: the combiner's score for a given text. Stock fairseq's scorer can only average."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from ..errors import EnsembleError
from .alignment import align
from .beam_search import Hypotheses
from .combined import CombinedDecoder, Rule
from .engine import Encoded, Engine, steps_along


@dataclass
class Followed:
    """What a rule makes of given texts. Each is 0 past a text's end."""

    scores: Tensor  # [batch, length]
    agreement: Tensor  # [batch, length], the share of members whose top token is the given one
    attention: Tensor  # [batch, source, length]


@torch.no_grad()
def follow(encoded: Encoded, rule: Rule, targets: Tensor, pad: int, attention: bool = False) -> Followed:
    decoder = CombinedDecoder(encoded, rule, beam=1, attention=attention)
    scores = torch.zeros(targets.shape, device=targets.device)
    source_length = encoded.src_tokens.size(1) if attention else 0
    followed = Followed(scores, scores.clone(), scores.new_zeros(len(targets), source_length, targets.size(1)))
    for step, (sentences, prefixes, tokens) in enumerate(steps_along(targets, pad, encoded.eos, decoder.reorder)):
        followed.scores[sentences, step] = decoder.step(prefixes).gather(1, tokens[:, None])[:, 0]
        followed.agreement[sentences, step] = (decoder.profile.argmax(2) == tokens).float().mean(0)
        if (attended := decoder.attention()) is not None:
            followed.attention[sentences, :, step] = attended
    return followed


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
        followed = follow(encoded, self.rule, targets, self.pad, attention=self.alignment is not None)
        results = []
        for index, padded in enumerate(targets):
            tokens = padded[padded != self.pad]
            own_scores, own_attention = (
                followed.scores[index, : len(tokens)],
                followed.attention[index, :, : len(tokens)],
            )
            found = {"tokens": tokens, "score": own_scores.mean(), "positional_scores": own_scores, "alignment": None}
            if self.alignment is not None:
                source, length = encoded.src_tokens[index], int(encoded.src_lengths[index])
                found["alignment"] = align(own_attention, source, length, tokens, self.alignment, self.pad, self.eos)
            results.append([found | {"attention": own_attention}])
        return results
