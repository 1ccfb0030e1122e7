"""Damaged copies of speech."""

import numpy as np
import pytest
import torch

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.data.damage import DAMAGES, parse_damages, with_white_noise
from fairseq_ensemble.features import Audio

from helpers import clip_rows

CLIP = read_audio(str(clip_rows()[0][1]))


@pytest.mark.parametrize("name", DAMAGES)
def test_a_copy_differs_keeps_its_length_and_follows_its_seed(name):
    first, second = (DAMAGES[name](CLIP, np.random.default_rng(1)).samples for _ in range(2))
    assert torch.equal(first, second) and first.shape == CLIP.samples.shape and first.isfinite().all()
    assert (first - CLIP.samples).norm() > 0.01 * CLIP.samples.norm()


def test_noise_has_the_level_that_is_asked_for():
    quiet = Audio(CLIP.samples / 10, CLIP.sample_rate)
    added = with_white_noise(quiet, np.random.default_rng(0), 5).samples - quiet.samples
    assert 20 * (quiet.samples.norm() / added.norm()).log10().item() == pytest.approx(5, abs=0.05)


def test_a_telephone_passes_only_its_band():
    noise = Audio(0.1 * torch.randn(16_000, generator=torch.Generator().manual_seed(0)), 16_000)
    power = torch.fft.rfft(DAMAGES["telephone"](noise, np.random.default_rng(0)).samples).abs().square()
    assert max(power[:100].mean(), power[5000:].mean()) < 0.01 * power[500:3000].mean()


def test_an_unknown_kind_is_refused_with_the_known_ones():
    with pytest.raises(EnsembleError, match=r"'echo'.*reverberation"):
        parse_damages("noise,echo")
