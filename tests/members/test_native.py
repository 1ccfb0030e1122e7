"""Whisper, wav2vec2 and GPT-2 on the stacked engine, against the same models in transformers."""

import shutil

import pytest
import safetensors.torch
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.members.pretrained.native.whisper import subsample_padding

from helpers import MEMBERS, clip_rows

_, AUDIO, TEXTS = zip(*clip_rows()[:3], strict=True)


def assert_equals_transformers(paths, **flags):
    ours, theirs = (Ensemble.load(paths, engine=engine, **flags) for engine in ("stacked", "generic"))
    for profile, other in zip(ours.profiles(AUDIO, TEXTS), theirs.profiles(AUDIO, TEXTS), strict=True):
        torch.testing.assert_close(profile.exp(), other.exp(), atol=2e-4, rtol=0)
    scores = [[result.score for result in ensemble.score(AUDIO, TEXTS)] for ensemble in (ours, theirs)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)
    return ours


@pytest.mark.parametrize("name", ["whisper-multilingual", "wav2vec2", "wav2vec2-pre-norm", "hubert"])
def test_one_member(tiny, name):
    assert_equals_transformers(tiny(name))


def test_whispers_of_one_shape_share_a_stack(tiny):
    paths = [tiny(name) for name in ("whisper", "whisper-wide", "whisper-twin")]
    ensemble = assert_equals_transformers(paths, lm_path=tiny("gpt2"), lm_weight=0.5)
    assert [len(group.members) for group in ensemble.engine.groups] == [2, 1]


def test_following_from_branches(tiny):
    assert_equals_transformers([MEMBERS[0], tiny("whisper-multilingual")], lm_path=tiny("gpt2"), lm_weight=0.5)


def test_other_formats_and_architectures_run_through_transformers(tiny, tmp_path, caplog):
    folder = shutil.copytree(tiny("wav2vec2"), tmp_path / "pickled")
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    with caplog.at_level("DEBUG", "fairseq_ensemble"):
        Ensemble.load([folder, tiny("wavlm"), tiny("hubert")], precision="int8")
    assert "pickled, because its weights are not in safetensors" in caplog.text
    assert "because its architecture is wavlm" in caplog.text and f"stacked engine: {tiny('hubert')}" in caplog.text


def test_thinned_padding_still_counts_every_position():
    kept, counts = subsample_padding(audio_positions=3, positions=64, stride=4)
    assert kept.tolist() == [*range(53), 55, 59, 62] and counts.tolist() == [1] * 53 + [4, 4, 3]


def test_thinning_is_exact_where_the_padding_is_all_alike(tiny, tmp_path):
    folder = shutil.copytree(tiny("whisper"), tmp_path / "flat")
    stored = safetensors.torch.load_file(folder / "model.safetensors")
    weights = {name: weight.clone() for name, weight in stored.items()}
    weights["model.encoder.embed_positions.weight"][:] = 0
    weights["model.encoder.conv1.weight"][..., -1] = 0  # the last position would see the window's edge
    safetensors.torch.save_file(weights, folder / "model.safetensors", {"format": "pt"})

    def difference(path):
        whole, thin = (torch.cat(Ensemble.load(path, padding_stride=n).profiles(AUDIO, TEXTS), 1) for n in (1, 7))
        return (whole.exp() - thin.exp()).abs().max()

    assert difference(folder) < 1e-4 < difference(tiny("whisper"))


def test_a_stride_that_no_member_reads_is_refused(tiny):
    for name, flags in (("wav2vec2", {}), ("whisper", {"engine": "generic"})):
        with pytest.raises(EnsembleError, match="No member reads --padding-stride"):
            Ensemble.load(tiny(name), padding_stride=2, **flags)
