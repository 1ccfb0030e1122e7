"""Whisper on the stacked engine.

Its input is padded to 30 s, and it fails without the padding. But neighbouring positions of padding are much alike, so
only every k-th is kept, and attention adds log k to its score to make up for the others.
"""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn.functional import gelu, pad
from torch.nn.utils.rnn import pad_sequence

from ....runtime.heap import keep_heap_small
from ....runtime.layers import Linear, Projection, run_layers
from ....runtime.operations import windows
from ....runtime.weights import LayerStyle, Weights, of_members
from ...capabilities import EncodedGroup
from ...member import Group, Member
from ...stacked import Stack, StackEncoded
from . import ACTIVATIONS, StoredModel, StoredParameters

_INT8_PADDING_STRIDE = 8
_WIDEST_TO_SUBSAMPLE = 768  # whisper-small. With subsampled padding, large-v3-turbo mistakes languages
_FULL_RATE_PADDING = 50  # positions of 20 ms after the audio, which are all kept
_EPSILON = 1e-5
_SIZES = ("d_model", "num_mel_bins", "max_source_positions", "max_target_positions")
_ENCODER_AND_DECODER_SIZES = ("layers", "attention_heads", "ffn_dim")


@dataclass
class _Stem:
    """The two convolutions before the encoder's layers."""

    first: Linear
    second: Projection
    positions: Tensor  # [members, positions, width]

    def __call__(self, features: Tensor, kept: Tensor) -> Tensor:
        """From [members, frames, bins] to the first layer's input at the positions `kept`."""
        x = gelu(self.first(windows(pad(features, (0, 0, 1, 1)), 3, 1).contiguous()))
        return gelu(self.second(windows(pad(x, (0, 0, 1, 1)), 3, 2)[:, kept])) + self.positions[:, kept]


class StoredWhisper(StoredModel):
    """A Whisper whose weights are still on disk."""

    model_types = ("whisper",)
    activation_settings = ("activation_function",)

    def shape(self) -> Hashable:
        sizes = [f"{part}_{name}" for part in ("encoder", "decoder") for name in _ENCODER_AND_DECODER_SIZES]
        names = (*_SIZES, *sizes, "activation_function", "tie_word_embeddings")
        settings = tuple(getattr(self.config, name) for name in names)
        prompt = self.spec.fixed_prompt or id(self)  # each detects the language for itself, and a stack has one prompt
        return type(self), self.spec.tokenizer.token_map_key, self.spec.suppressed_tokens(), settings, prompt

    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        config, params = self.config, StoredParameters([member.model for member in members], _EPSILON)
        encoding, decoding = (
            LayerStyle(heads, True, ACTIVATIONS[config.activation_function])
            for heads in (config.encoder_attention_heads, config.decoder_attention_heads)
        )
        embeddings, output = params.vocabulary("decoder.embed_tokens", "proj_out", config.tie_word_embeddings)
        weights = Weights(
            embeddings,
            params.tensor("decoder.embed_positions.weight"),
            [params.layer(f"decoder.layers.{i}", decoding, reads_source=True) for i in range(config.decoder_layers)],
            params.norm("decoder.layer_norm"),
            output,
            encoder_layers=[params.layer(f"encoder.layers.{i}", encoding) for i in range(config.encoder_layers)],
            encoder_norm=params.norm("encoder.layer_norm"),
            alignment_heads=self.spec.alignment_heads,
        )
        positions = params.tensor("encoder.embed_positions.weight")
        stem = _Stem(params.float_linear("encoder.conv1"), params.linear("encoder.conv2"), positions)
        return _WhisperStack(members, weights, use_graphs, stem)


class _WhisperStack(Stack):
    def __init__(self, members: Sequence[Member], weights: Weights, use_graphs: bool, stem: _Stem) -> None:
        self._spec, self._stem = members[0].model.spec, stem
        super().__init__(members, weights, use_graphs, self._spec.build_token_map(members[0].device))
        options, self.no_speech_token = self._spec.options, self._spec.no_speech_token
        can_subsample = members[0].model.is_int8 and stem.positions.size(2) <= _WIDEST_TO_SUBSAMPLE
        self._stride = options.padding_stride or (_INT8_PADDING_STRIDE if can_subsample else 1)
        like, prompt = weights.like_activations, self._spec.prompts(["en"], members[0].device)
        no_audio = like.new_zeros(len(members), 1, 1, stem.positions.size(2))
        decoder = StackEncoded(self, range(len(members)), no_audio, like.new_zeros(1, 1, 1), prompt).start(1, False)
        for member, log_probs in zip(members, decoder.step(prompt[:, :1])[0], strict=True):
            member.model.spec.learn_first_space(log_probs[0])

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        running, like = range(first, first + len(inputs)), self.weights.like_activations
        states, masks = [], []
        for by_member in zip(*inputs, strict=True):
            audio_positions = max(map(_audio_positions, by_member))
            kept, counts = subsample_padding(audio_positions, self._stem.positions.size(1), self._stride)
            kept, mask = kept.to(like.device), counts.log().to(like)
            outputs = []
            for index, features in zip(running, by_member, strict=True):
                member, run = self.members[index], partial(self._run_encoder, index, kept, mask)
                outputs.append(member.memo.recall(f"{member.name} {len(kept)}", features, run))
            states.append(torch.stack(outputs, dim=1))
            masks.append(mask)
            keep_heap_small()
        padded = pad_sequence(states, batch_first=True).permute(2, 0, 1, 3).contiguous()
        encoded = StackEncoded(self, running, padded, pad_sequence(masks, True, -torch.inf)[:, None])
        encoded.keep_source()
        return self._spec.prompted(lengths, lambda start: encoded.first_logits(start)[0], encoded.with_prompt)

    def _run_encoder(self, member: int, kept: Tensor, mask: Tensor, features: Tensor) -> Tensor:
        weights = self.part(range(member, member + 1)).weights
        x = of_members(self._stem, slice(member, member + 1))(features[None].to(mask.dtype), kept)
        bias = None if len(kept) == self._stem.positions.size(1) else mask[None, None]
        return run_layers(weights.encoder_layers, weights.encoder_norm, x[None], bias)[0, 0]


def _audio_positions(features: Tensor) -> int:
    """How many positions come before the padding, which is what equals the last frame from there to the end."""
    differs = (features != features[-1]).any(1)
    return int((differs * torch.arange(len(features), device=features.device)).max()) // 2 + 1


def subsample_padding(audio_positions: int, positions: int, stride: int) -> tuple[Tensor, Tensor]:
    """Subsamples the padding after `audio_positions` positions. Returns those to keep, and how many each stands for."""
    full_rate = min(positions, audio_positions + _FULL_RATE_PADDING)
    starts = torch.cat([torch.arange(full_rate), torch.arange(full_rate, positions, stride)])
    counts = starts.diff(append=torch.tensor([positions]))
    return starts + counts // 2, counts
