"""A transformers decoder, stepped at prefixes of unequal length."""

import inspect
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..member import BranchDecoder, join_pasts

if TYPE_CHECKING:
    from .stepping import Prompted

_MOST_ROWS = 128  # in one call, which copies each row's whole past


def can_branch(cache: Any) -> bool:
    """Not with sliding windows or recurrent layers, whose memory is more than a key and a value for each position."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    is_plain = all(type(layer).__name__ == "DynamicLayer" for layer in layers)
    return is_plain and len({own.shape for layer in layers for own in (layer.keys, layer.values)}) == 1


class PretrainedBranches(BranchDecoder):
    def __init__(self, prompted: "Prompted") -> None:
        self._prompted, self._stepper = prompted, prompted.stepper
        takes_positions = "position_ids" in inspect.signature(self._stepper.model.forward).parameters
        self._pads = prompted.states is None and takes_positions

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        together: dict[Hashable, list[int]] = defaultdict(list)
        for row, (sentence, past) in enumerate(zip(sentences, pasts, strict=True)):
            together[bool(past) if self._pads else len(past), self._stepper.shares_source and sentence].append(row)
        results: dict[int, tuple[Tensor, Tensor]] = {}
        for alike in together.values():
            alike.sort(key=lambda row: len(pasts[row]))
            for rows in (alike[start : start + _MOST_ROWS] for start in range(0, len(alike), _MOST_ROWS)):
                own = [sentences[row] for row in rows]
                if pasts[rows[0]]:
                    log_probs, memories = self._run(own, [tokens[row] for row in rows], [pasts[row] for row in rows])
                else:
                    log_probs = self._prompted.first_log_probs[own]
                    memories = _memories(self._prompted.cache, 0)[own]
                results |= {row: (log_probs[place], memories[place].clone()) for place, row in enumerate(rows)}
        ordered = [results[row] for row in range(len(pasts))]
        return torch.stack([log_probs for log_probs, _ in ordered]), [memory for _, memory in ordered]

    def _run(self, sentences: list[int], tokens: list[int], pasts: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        prompted = self._prompted
        ids = self._stepper.head.model_ids(torch.tensor(tokens, device=prompted.first_log_probs.device))[:, None]
        past, is_real = join_pasts(pasts)
        cache = _cache_of(past)
        if prompted.states is None:
            mask = torch.nn.functional.pad(is_real, (0, 1), value=True).long()
            padding = {"attention_mask": mask, "position_ids": is_real.sum(1, keepdim=True)} if self._pads else {}
            logits, cache = self._stepper.run(ids, cache, None, None, **padding)
        else:
            read: Any = slice(sentences[0], sentences[0] + 1) if self._stepper.shares_source else sentences
            source = _cache_of(
                (own.keys[read], own.values[read]) for own in prompted.cache.cross_attention_cache.layers
            )
            states = prompted.states[:1].expand(len(source.layers[0].keys), -1, -1)  # only its shape is read
            mask_of_source = None if prompted.mask is None else prompted.mask[read]
            logits, cache = self._stepper.run(ids, type(prompted.cache)(cache, source), states, mask_of_source)
        return self._stepper.head.log_probs(logits, is_first=False), _memories(cache, -1)


def _cache_of(layers: Any) -> Any:
    """From each layer's keys and values, which are not copied."""
    from transformers import DynamicCache

    cache: Any = DynamicCache()
    for index, (keys, values) in enumerate(layers):
        cache.update(keys[:, :, :0], values[:, :, :0], index)
        cache.layers[index].keys, cache.layers[index].values = keys, values
    return cache


def _memories(cache: Any, start: int) -> Tensor:
    """[rows, positions from `start`, layers, 2, heads, head width]"""
    layers = getattr(cache, "self_attention_cache", cache).layers
    kept = [torch.stack([layer.keys[:, :, start:], layer.values[:, :, start:]]) for layer in layers]
    return torch.stack(kept).permute(2, 4, 0, 1, 3, 5)
