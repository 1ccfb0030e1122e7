"""Damaged input for one member at a time, so that a combiner can learn what a failing member looks like."""

import numpy as np
import torch
from torch import Tensor

_FIRST_ORDINARY_TOKEN = 3  # after <s>, <pad> and </s>
_SAMPLES_PER_FRAME = 160  # a waveform is damaged as a matrix of such rows


class Corrupter:
    """Members take turns, by row of the batch. Speech gets noise, lost bins or lost frames; text is shuffled."""

    def __init__(self, members: int) -> None:
        self._members = members
        self._random = np.random.default_rng(0)
        self._rows_seen = [0] * members

    def __call__(self, member: int, inputs: Tensor, lengths: Tensor) -> Tensor:
        damaged = inputs.clone()
        first = (member - self._rows_seen[member]) % self._members
        self._rows_seen[member] += len(inputs)
        for row in range(first, len(inputs), self._members):
            if inputs.dim() == 3:
                self._damage_features(damaged[row, : lengths[row]])
            elif inputs.is_floating_point():
                frames = int(lengths[row]) // _SAMPLES_PER_FRAME
                self._damage_features(damaged[row, : frames * _SAMPLES_PER_FRAME].view(frames, _SAMPLES_PER_FRAME))
            else:
                self._shuffle_tokens(damaged[row])
        return damaged

    def _damage_features(self, features: Tensor) -> None:
        frames, bins = features.shape
        strength, kind = self._random.uniform(0.3, 0.9), self._random.integers(3)
        mean = features.mean(0).expand_as(features)
        if kind == 0:
            noise = torch.from_numpy(self._random.standard_normal((frames, bins))).to(features)
            features.lerp_(mean + noise * features.std(0, correction=0), strength)
            return
        if kind == 1:
            lost = np.roll(np.arange(bins) < strength * bins, self._random.integers(bins))[None]
        else:
            lost = (self._random.random(frames // 10 + 1) < strength).repeat(10)[:frames, None]
        features.copy_(torch.where(torch.from_numpy(lost).to(features.device), mean, features))

    def _shuffle_tokens(self, tokens: Tensor) -> None:
        places = (tokens >= _FIRST_ORDINARY_TOKEN).nonzero()[:, 0]
        tokens[places] = tokens[places[self._random.permutation(len(places))]]
