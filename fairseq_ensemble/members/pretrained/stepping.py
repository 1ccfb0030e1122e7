"""Steps a transformers decoder with its cache: in a beam, or at a follower's prefixes of unequal length."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ...runtime.operations import without_cudnn_attention
from ..capabilities import BranchDecoder, EncodedGroup, GroupDecoder, join_pasts
from .tokens import PretrainedTokenIdMap

if TYPE_CHECKING:
    from transformers import Cache, PreTrainedModel

_MOST_ROWS = 128  # in one call, which copies each row's whole past


@dataclass
class Stepper:
    """Runs a transformers decoder on new tokens, with its cache."""

    model: "PreTrainedModel"
    token_map: PretrainedTokenIdMap
    alignment_heads: dict[int, list[int]] | None = None  # cross-attention heads by layer; by default all
    no_speech_token: int | None = None
    shares_source: bool = False  # its attention lets a sentence's beams read one copy of the source's keys
    copies_states: bool = False  # for a decoder that may write to the encoder's states, as streaming Moonshine's does

    @cached_property
    def _cache_name(self) -> str:
        """The model's keyword for its cache, which transformers renamed."""
        return "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"

    def run(
        self, ids: Tensor, cache: "Cache | None", states: Tensor | None, mask: Tensor | None, **extra: object
    ) -> tuple[Tensor, Any]:
        """The logits after `ids` [rows, new tokens], and the cache. A language model has no encoder `states`."""
        logits, cache = self.run_all(ids, cache, states, mask, **extra)
        return logits[:, -1], cache

    def run_all(
        self, ids: Tensor, cache: "Cache | None", states: Tensor | None, mask: Tensor | None, **extra: object
    ) -> tuple[Tensor, Any]:
        """As `run`, with the logits after each of the new tokens."""
        inputs: dict[str, object] = {"input_ids": ids}
        if states is not None:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": self.as_output(states), "attention_mask": mask}
        with without_cudnn_attention(ids.device):
            output = self.model(**inputs, **extra, **{self._cache_name: cache}, use_cache=True)
        return output.logits, output[self._cache_name]

    def as_output(self, states: Tensor) -> Any:
        """The encoder's states, as its decoder takes them."""
        from transformers.modeling_outputs import BaseModelOutput

        output: Any = BaseModelOutput(states.clone() if self.copies_states else states)  # type: ignore[arg-type]
        output.attention_mask = None  # some decoders look here for the padding, and theirs is already cut off
        return output


class Prompted(EncodedGroup):
    """A decoder's state after a batch's prompt. Every search starts here, so the source's keys are computed once.

    `prompt` is [sentences, length]. A language model has no `states`.
    """

    def __init__(
        self, stepper: Stepper, prompt: Tensor, states: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self.stepper, self.states, self.mask, self._prompt = stepper, states, mask, prompt
        with torch.inference_mode():
            logits, self.cache = self._read_prompt()
            self.first_log_probs = stepper.token_map.log_probs(logits, is_first=True)

    def _read_prompt(self) -> tuple[Tensor, Any]:
        return self.stepper.run(self._prompt, None, self.states, self.mask)

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _PretrainedDecoder(self, beam)

    @torch.inference_mode()
    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        assert self.states is not None
        model, attentions = self.stepper.model, []
        implementation = model.config._attn_implementation
        model.set_attn_implementation("eager")  # the quick kernels do not keep their weights
        try:
            for states, prompt, text in zip(self.states, self._prompt, texts, strict=True):
                ids = torch.cat([prompt, self.stepper.token_map.model_ids(text[:-1].to(prompt.device))])[None]
                source = self.stepper.as_output(states[None])
                layers = model(decoder_input_ids=ids, encoder_outputs=source, output_attentions=True).cross_attentions
                if not layers:
                    return None
                heads = self.stepper.alignment_heads or {i: list(range(each.size(1))) for i, each in enumerate(layers)}
                by_head = torch.cat([layers[layer][0, heads[layer], -len(text) :] for layer in heads])
                attentions.append(by_head.float().mean(0))
        finally:
            model.set_attn_implementation(implementation)
        return attentions

    @torch.inference_mode()
    def no_speech(self) -> Tensor | None:
        if (token := self.stepper.no_speech_token) is None:
            return None
        return self.stepper.run(self._prompt[:, :1], None, self.states, self.mask)[0].float().softmax(1)[:, token]

    def branches(self) -> BranchDecoder | None:
        return _PretrainedBranches(self) if can_branch(self.cache) else None


class _PretrainedDecoder(GroupDecoder):
    @torch.inference_mode()
    def __init__(self, prompted: Prompted, beam: int) -> None:
        self._stepper, self._states, self._mask = prompted.stepper, prompted.states, prompted.mask
        sentences = torch.arange(len(prompted.first_log_probs), device=prompted.first_log_probs.device)
        rows = sentences.repeat_interleave(beam)
        self._first_log_probs = prompted.first_log_probs[rows]
        if self._states is None:
            self._cache = self._past = copy.deepcopy(prompted.cache)
        else:
            self._past = fork_cache(prompted.cache.self_attention_cache)
            self._source = fork_cache(prompted.cache.cross_attention_cache)
            self._cache = type(prompted.cache)(self._past, self._source)
            if beam > 1 and not self._stepper.shares_source:
                self._keep_sources(rows)
        self._past.reorder_cache(rows)

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        if tokens.size(1) == 1:
            return self._first_log_probs[None], None
        ids = self._stepper.token_map.model_ids(tokens[:, -1:])
        logits, _ = self._stepper.run(ids, self._cache, self._states, self._mask)
        return self._stepper.token_map.log_probs(logits, is_first=False)[None], None

    @torch.inference_mode()
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._past.reorder_cache(rows)
        if sentences is not None and self._states is not None:
            self._keep_sources(sentences if self._stepper.shares_source else rows)

    def _keep_sources(self, indices: Tensor) -> None:
        assert self._states is not None
        self._source.reorder_cache(indices)
        # With its keys cached, a decoder reads only the shape of the encoder's states.
        self._states = self._states[:1].expand(len(indices), -1, -1)
        self._mask = None if self._mask is None else self._mask[indices]


def fork_cache(cache: "Cache") -> Any:
    """A shallow copy of a cache. It can grow on its own, as layers replace their tensors and never write to them."""
    forked = copy.copy(cache)
    forked.layers = [copy.copy(layer) for layer in cache.layers]
    return forked


def can_branch(cache: Any) -> bool:
    """Whether a cache is only a key and a value for each position, unlike sliding windows' and recurrent layers'."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    is_plain = all(type(layer).__name__ == "DynamicLayer" for layer in layers)
    return is_plain and len({tensor.shape for layer in layers for tensor in (layer.keys, layer.values)}) == 1


class _PretrainedBranches(BranchDecoder):
    def __init__(self, prompted: Prompted) -> None:
        self._prompted, self._stepper = prompted, prompted.stepper
        takes_positions = "position_ids" in inspect.signature(self._stepper.model.forward).parameters
        self._can_pad = prompted.states is None and takes_positions  # so that pasts of any length share a batch

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        batches: dict[Hashable, list[int]] = defaultdict(list)
        for row, (sentence, past) in enumerate(zip(sentences, pasts, strict=True)):
            length = min(1, len(past)) if self._can_pad else len(past)
            batches[length, sentence if self._stepper.shares_source else None].append(row)
        log_probs: dict[int, Tensor] = {}
        entries: dict[int, Tensor] = {}
        for batch in batches.values():
            for rows in row_chunks(sorted(batch, key=lambda row: len(pasts[row]))):
                sources = [sentences[row] for row in rows]
                scores, new_entries = self._run(sources, [tokens[row] for row in rows], [pasts[row] for row in rows])
                log_probs.update(zip(rows, scores, strict=True))
                entries.update(zip(rows, map(Tensor.clone, new_entries), strict=True))
        return torch.stack([log_probs[row] for row in range(len(pasts))]), [entries[row] for row in range(len(pasts))]

    def _run(self, sentences: list[int], tokens: list[int], pasts: list[list[Tensor]]) -> tuple[Tensor, Tensor]:
        prompted = self._prompted
        if not pasts[0]:
            return prompted.first_log_probs[sentences], cache_entries(prompted.cache, 0)[sentences]
        ids = self._stepper.token_map.model_ids(torch.tensor(tokens, device=prompted.first_log_probs.device))[:, None]
        past, is_real = join_pasts(pasts)
        cache = _cache_of(past)
        if prompted.states is None:
            mask = torch.nn.functional.pad(is_real, (0, 1), value=True).long()
            padding = {"attention_mask": mask, "position_ids": is_real.sum(1, keepdim=True)} if self._can_pad else {}
            logits, cache = self._stepper.run(ids, cache, None, None, **padding)
        else:
            rows = slice(sentences[0], sentences[0] + 1) if self._stepper.shares_source else sentences
            layers = prompted.cache.cross_attention_cache.layers
            source = _cache_of((layer.keys[rows], layer.values[rows]) for layer in layers)
            states = prompted.states[:1].expand(len(source.layers[0].keys), -1, -1)  # only its shape is read
            source_mask = None if prompted.mask is None else prompted.mask[rows]
            logits, cache = self._stepper.run(ids, type(prompted.cache)(cache, source), states, source_mask)
        return self._stepper.token_map.log_probs(logits, is_first=False), cache_entries(cache, -1)


def row_chunks(rows: list[int]) -> list[list[int]]:
    """Splits rows into as many as one call of a decoder should take."""
    return [rows[start : start + _MOST_ROWS] for start in range(0, len(rows), _MOST_ROWS)]


def _cache_of(layers: Iterable[Iterable[Tensor]]) -> Any:
    """Builds a cache from each layer's keys and values, which are not copied."""
    from transformers import DynamicCache

    cache: Any = DynamicCache()
    for index, (keys, values) in enumerate(layers):
        cache.update(keys[:, :, :0], values[:, :, :0], index)
        cache.layers[index].keys, cache.layers[index].values = keys, values
    return cache


def cache_entries(cache: Any, start: int) -> Tensor:
    """A cache's keys and values, [rows, positions from `start`, layers, 2, heads, head width]."""
    layers = getattr(cache, "self_attention_cache", cache).layers
    kept = [torch.stack([layer.keys[:, :, start:], layer.values[:, :, start:]]) for layer in layers]
    return torch.stack(kept).permute(2, 4, 0, 1, 3, 5)
