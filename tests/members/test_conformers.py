"""Parakeet's and Granite's encoders on our runtime, against transformers, and in any batch."""

import functools

import pytest
import safetensors.torch
import torch
import transformers as hf

from fairseq_ensemble import Ensemble
from fairseq_ensemble.members.pretrained.native import conformer

import tiny_ctc_models
import tiny_transducers
from helpers import clip_rows
from pretend_gpu import pretend_gpus

_, AUDIO, TEXTS = zip(*clip_rows()[:3], strict=True)
SIZES = {"hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 2, "num_key_value_heads": 2}
VARIANTS = {
    "parakeet_ctc": {"attention_bias": True, "convolution_bias": True, "scale_input": True},
    "granite_speech5_ctc": {"head_dim": 8, "subsample_layers": [0, 2]},
}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Models with several layers, whose norms and biases are not at their starting values."""

    @functools.cache
    def save(model_type):
        folder = tiny_ctc_models.save(model_type, tmp_path_factory.mktemp(model_type) / "model")
        config = hf.AutoConfig.from_pretrained(folder)
        config.encoder_config.update(SIZES | VARIANTS[model_type])
        torch.manual_seed(0)
        model = hf.AutoModelForCTC.from_config(config)
        for name, tensor in model.state_dict().items():
            if tensor.dim() > 1:
                tensor.normal_(std=tensor[0].numel() ** -0.5)
            elif tensor.is_floating_point():
                tensor.uniform_(0.5, 1.5).sub_(0 if name.endswith(("weight", "var")) else 1)
        model.save_pretrained(folder)
        return folder

    return save


def frames_of(ensemble, features):
    return list(ensemble.engine.groups[0]._frames_of_each(features))


def features_for(ensemble, lengths):
    torch.manual_seed(0)
    return [torch.randn(length, ensemble.engine.members[0].spec.extractor.feature_size) for length in lengths]


@pytest.mark.parametrize("model_type", VARIANTS)
def test_recordings_of_any_length_equal_transformers(saved, model_type):
    ours, theirs = (Ensemble.load(saved(model_type), engine=engine) for engine in ("stacked", "generic"))
    features = features_for(ours, [5, 128, 129, 37, 651, 16])
    torch.testing.assert_close(frames_of(ours, features), frames_of(theirs, features), atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("precision", ["int8", "bfloat16"])
@pytest.mark.parametrize("model_type", VARIANTS)
def test_a_recording_does_not_depend_on_its_batch(saved, model_type, precision, monkeypatch):
    ensemble = Ensemble.load(saved(model_type), precision=precision)
    features = features_for(ensemble, [41, 300, 7, 90, 600])
    alone = [frames_of(ensemble, [one])[0] for one in features]
    for frames_at_once in (500, 60):
        monkeypatch.setattr(conformer, "_CPU_FRAMES_AT_ONCE", frames_at_once)
        torch.testing.assert_close(
            frames_of(ensemble, features), alone, atol=1e-5 if precision == "int8" else 0.02, rtol=0
        )
    exact = torch.cat(frames_of(Ensemble.load(saved(model_type)), features))
    assert 0 < (torch.cat(alone) - exact).abs().sum(1).mean() < 0.1


def test_a_head_that_is_not_tied_is_read(saved, tmp_path):
    model = hf.AutoModelForCTC.from_pretrained(folder := saved("granite_speech5_ctc"))
    model.config.tie_word_embeddings = False
    model.ctc_head = torch.nn.Linear(*model.ctc_head.weight.T.shape)
    model.save_pretrained(tmp_path)
    hf.AutoProcessor.from_pretrained(folder).save_pretrained(tmp_path)
    assert "ctc_head.weight" in safetensors.torch.load_file(tmp_path / "model.safetensors")
    ours, theirs = (Ensemble.load(tmp_path, engine=engine) for engine in ("stacked", "generic"))
    features = features_for(ours, [40])
    torch.testing.assert_close(frames_of(ours, features), frames_of(theirs, features), atol=1e-4, rtol=1e-3)


@pytest.mark.skipif(torch.cuda.is_available(), reason="the other tests use the real one")
@pytest.mark.parametrize("device", ["cuda:0", "mps"])
def test_consensus_of_both_on_a_gpu(saved, tiny, tmp_path, device):
    members = [tiny_transducers.save("parakeet_tdt", tmp_path), saved("granite_speech5_ctc"), tiny("wav2vec2")]
    (expected,) = Ensemble.load(members).transcribe(AUDIO[0], vad=False)
    with pretend_gpus() as gpu:
        (found,) = Ensemble.load(members, member_devices=device).transcribe(AUDIO[0], vad=False)
    assert gpu.faults == set() and gpu.used and found.text == expected.text != ""
