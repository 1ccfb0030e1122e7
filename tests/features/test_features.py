import numpy as np
import pytest
import scipy.fft
import soundfile
import torch
from fairseq.data.audio.audio_utils import get_fbank
from hypothesis import given
from hypothesis import strategies as st
from spafe.fbanks.mel_fbanks import mel_filter_banks
from spafe.features.gfcc import erb_spectrogram
from spafe.features.mfcc import mel_spectrogram

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.features import FEATURES, Audio, FeatureConfig, FrontEnd, extract
from fairseq_ensemble.features.spec_augment import SpecAugment

from helpers import clip_rows

SPEECH = soundfile.read(clip_rows()[0][1])[0][4000:20000]
EMPHASIZED = np.append(SPEECH[0], SPEECH[1:] - 0.97 * SPEECH[:-1])
FRONT_END = FrontEnd(FeatureConfig(name) for name in FEATURES)


def feature(name, samples=SPEECH):
    return extract(name, torch.tensor(samples, dtype=torch.float32)[None])[0].numpy()


def noise(samples, seed=0):
    return Audio(0.1 * torch.randn(samples, generator=torch.Generator().manual_seed(seed)), 16_000)


def test_mel_and_mfcc_equal_spafe():
    expected = np.log(mel_spectrogram(SPEECH, nfilts=80)[0].clip(1e-10))
    assert feature("mel") == pytest.approx(expected, abs=5e-3)
    assert feature("mfcc") == pytest.approx(scipy.fft.dct(expected, norm="ortho"), abs=5e-3)


def test_gammatone_equals_spafe():
    expected = erb_spectrogram(SPEECH, nfilts=80, low_freq=50)[0]
    assert feature("gammatone") == pytest.approx(np.log(expected.clip(1e-10)), abs=5e-3)


def test_fbank_equals_stock_fairseq(tmp_path):
    soundfile.write(tmp_path / "a.wav", SPEECH, 16_000, "FLOAT")
    assert feature("fbank") == pytest.approx(get_fbank(str(tmp_path / "a.wav")), abs=1e-4)


def test_group_delay_equals_its_definition():
    frame = EMPHASIZED[160 * 30 :][:400] * np.hamming(400)
    x, y = np.fft.rfft(frame, 512), np.fft.rfft(np.arange(400) * frame, 512)
    cepstrum = np.fft.irfft(np.log(np.abs(x)))
    cosines = np.cos(2 * np.pi * np.outer(np.arange(257), np.arange(1, 8)) / 512)
    delay = (x * y.conj()).real / np.exp(cepstrum[0] + 2 * cosines @ cepstrum[1:8]) ** 1.8
    bank = mel_filter_banks(nfilts=80)[0]
    expected = bank @ (np.sign(delay) * np.abs(delay) ** 0.4) / bank.sum(1)
    assert feature("group_delay")[30] == pytest.approx(expected, abs=1e-2)


@pytest.mark.parametrize("bin_index", [10, 45, 75])
def test_cqt_finds_a_tone_at_its_centre_with_unit_gain(bin_index):
    angle = 2 * np.pi * np.geomspace(60, 7600, 80)[bin_index] / 16_000
    frame = feature("cqt", np.cos(angle * np.arange(8000)))[20]
    assert frame.argmax() == bin_index
    assert np.exp(frame.max()) == pytest.approx(abs(1 - 0.97 * np.exp(-1j * angle)) ** 2 / 4, rel=0.02)


def test_cqt_is_centred_on_the_other_features_frames():
    click = np.eye(1, 8000, 160 * 20 + 200)[0]
    assert set(feature("cqt", click)[:, 20:].argmax(0)) == {20} == set(feature("mel", click).argmax(0))


@given(st.lists(st.integers(1200, 4000), min_size=2, max_size=3))
def test_a_batch_gives_what_each_recording_gives_alone(lengths):
    recordings = [noise(length, seed) for seed, length in enumerate(lengths)]
    for recording, batched in zip(recordings, FRONT_END(recordings), strict=True):
        assert batched.shape == (1 + (len(recording.samples) - 400) // 160, 6 * 80)
        torch.testing.assert_close(batched, FRONT_END([recording])[0], atol=1e-2, rtol=0)


def test_features_are_normalised_and_silence_is_zero():
    speech, silence, one_frame = FRONT_END([noise(8000), Audio(torch.zeros(8000), 16_000), noise(400)])
    torch.testing.assert_close(speech.mean(0), torch.zeros(480), atol=1e-4, rtol=0)
    torch.testing.assert_close(speech.std(0, correction=0), torch.ones(480), atol=1e-4, rtol=0)
    assert not silence.any() and not one_frame.any()


def test_members_on_one_feature_share_its_columns():
    assert FrontEnd([FeatureConfig("mel"), FeatureConfig("cqt", bins=40), FeatureConfig("mel")]).width == 120


def test_speed_perturbation_moves_length_and_pitch():
    faster = Audio(torch.sin(2 * torch.pi * 1000 * torch.arange(17_600) / 16_000), 16_000).at_speed(1.1)
    assert len(faster.samples) == 16_000 and torch.fft.rfft(faster.samples).abs().argmax() == 1100


@given(st.integers(1, 300), st.integers(0, 100))
def test_spec_augment_masks_whole_bands_within_its_limits(frames, seed):
    original = torch.ones(frames, 80)
    masked = SpecAugment.parse("2,10,3,20,0.1")(original, np.random.default_rng(seed)) == 0
    bins, times = masked.all(0), masked.all(1)
    assert original.all() and torch.equal(masked, bins[None] | times[:, None])
    assert bins.sum() <= 20 and times.sum() <= 3 * min(20, 0.1 * frames)


def test_bad_settings_are_named():
    with pytest.raises(EnsembleError, match="Choose from: mel, mfcc"):
        FrontEnd([FeatureConfig("plp")])
    with pytest.raises(EnsembleError, match="Give one of none, lb"):
        SpecAugment.parse("2,27")
