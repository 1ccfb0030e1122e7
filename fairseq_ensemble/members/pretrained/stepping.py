"""Any transformers decoder, one token at a time with its cache."""

import copy
import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ..member import BranchDecoder, EncodedGroup, GroupDecoder
from ..stacked.operations import without_cudnn_attention
from .branches import PretrainedBranches, can_branch
from .head import PretrainedHead


@dataclass
class Stepper:
    model: Any
    head: PretrainedHead
    # True if the model's attention lets a sentence's beams read one copy of the source's keys.
    shares_source: bool = False
    aligning_heads: dict[int, list[int]] | None = None  # by layer; by default all
    no_speech_token: int | None = None

    @cached_property
    def _cache_name(self) -> str:
        """transformers renamed it."""
        return "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"

    def run(
        self, ids: Tensor, cache: Any, states: Tensor | None, mask: Tensor | None, **extra: Tensor
    ) -> tuple[Tensor, Any]:
        """The logits after `ids` [rows, new tokens], and the cache. A language model has no encoder `states`."""
        from transformers.modeling_outputs import BaseModelOutput

        inputs: dict[str, Any] = {"input_ids": ids}
        if states is not None:
            inputs = {"decoder_input_ids": ids, "encoder_outputs": BaseModelOutput(states), "attention_mask": mask}
        with without_cudnn_attention(ids.device):
            output = self.model(**inputs, **extra, **{self._cache_name: cache}, use_cache=True)
        return output.logits[:, -1], output[self._cache_name]


class Prompted(EncodedGroup):
    """One batch after its prompt. Every search starts from here, so the source's keys are computed once.

    `prompt` is [sentences, length], and `cache` holds any earlier part of it. A language model has no `states`.
    """

    def __init__(
        self, stepper: Stepper, prompt: Tensor, cache: Any, states: Tensor | None = None, mask: Tensor | None = None
    ) -> None:
        self.stepper, self.states, self.mask, self._prompt = stepper, states, mask, prompt
        with torch.inference_mode():
            logits, self.cache = stepper.run(prompt, cache, states, mask)
            self.first_log_probs = stepper.head.log_probs(logits, is_first=True)

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _Decoder(self, beam)

    @torch.inference_mode()
    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        from transformers.modeling_outputs import BaseModelOutput

        assert self.states is not None
        model, found = self.stepper.model, []
        usual = model.config._attn_implementation
        model.set_attn_implementation("eager")  # the quick kernels do not keep their weights
        try:
            for states, prompt, text in zip(self.states, self._prompt, texts, strict=True):
                ids = torch.cat([prompt, self.stepper.head.model_ids(text[:-1].to(prompt.device))])[None]
                source = BaseModelOutput(states[None])  # type: ignore[arg-type]
                layers = model(decoder_input_ids=ids, encoder_outputs=source, output_attentions=True).cross_attentions
                if not layers:
                    return None
                heads = self.stepper.aligning_heads or {at: list(range(own.size(1))) for at, own in enumerate(layers)}
                found.append(torch.cat([layers[at][0, own, -len(text) :] for at, own in heads.items()]).float().mean(0))
        finally:
            model.set_attn_implementation(usual)
        return found

    @torch.inference_mode()
    def no_speech(self) -> Tensor | None:
        if (token := self.stepper.no_speech_token) is None:
            return None
        return self.stepper.run(self._prompt[:, :1], None, self.states, self.mask)[0].float().softmax(1)[:, token]

    def branches(self) -> BranchDecoder | None:
        return PretrainedBranches(self) if can_branch(self.cache) else None


class _Decoder(GroupDecoder):
    @torch.inference_mode()
    def __init__(self, prompted: Prompted, beam: int) -> None:
        self._stepper, self._states, self._mask = prompted.stepper, prompted.states, prompted.mask
        sentences = torch.arange(len(prompted.first_log_probs), device=prompted.first_log_probs.device)
        rows = sentences.repeat_interleave(beam)
        self._first_log_probs = prompted.first_log_probs[rows]
        if self._states is None:
            self._cache = self._past = copy.deepcopy(prompted.cache)
        else:
            self._past = _fork(prompted.cache.self_attention_cache)
            self._source = _fork(prompted.cache.cross_attention_cache)
            self._cache = type(prompted.cache)(self._past, self._source)
            if beam > 1 and not self._stepper.shares_source:
                self._keep_sources(rows)
        self._past.reorder_cache(rows)

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        if tokens.size(1) == 1:
            return self._first_log_probs[None], None
        ids = self._stepper.head.model_ids(tokens[:, -1:])
        logits, _ = self._stepper.run(ids, self._cache, self._states, self._mask)
        return self._stepper.head.log_probs(logits, is_first=False)[None], None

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


def _fork(cache: Any) -> Any:
    """A cache that grows apart from the original. Its layers replace their tensors, and never write to them."""
    fork = copy.copy(cache)
    fork.layers = [copy.copy(layer) for layer in cache.layers]
    return fork
