"""Adapters on each kind of member: what is trained, what is stored, and that decoding agrees with peft."""

import functools
import json
import shutil
from unittest import mock

import peft
import pytest
import safetensors.torch
import torch
import transformers as hf

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.adaptation import trainer
from fairseq_ensemble.data.manifest import read_manifest
from fairseq_ensemble.engine.devices import Ranks
from fairseq_ensemble.members import adapters
from fairseq_ensemble.support.naming import name_members, names_function, split_view

import tiny_ctc_models
import tiny_models
import tiny_transducers
from helpers import CLIPS, MEMBERS

UTTERANCES = read_manifest(CLIPS / "dev.tsv")[:3]
AUDIO, TEXT = UTTERANCES[0].audio, "no one"
SAVERS = dict.fromkeys(("granite_speech5_ctc", "wav2vec2", "wavlm", "omniasr_ctc"), tiny_ctc_models.save)
SAVERS |= dict.fromkeys(("parakeet_tdt", "parakeet_rnnt"), tiny_transducers.save)
SAVERS |= {"whisper-multilingual": tiny_models.save}


def trainer_for(model, **options):
    spec = Ensemble.load(model, **options).engine.spec.members[0]
    return trainer.Trainer(spec, torch.device("cpu"), Ranks())


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A function from a kind to its model's folder, its adapter's folder, and the losses."""

    @functools.cache
    def train(kind):
        folder = tmp_path_factory.mktemp(kind)
        model = SAVERS[kind](kind, folder / "model")
        training = trainer_for(model)
        frozen = {name: one.clone() for name, one in training._model.state_dict().items() if "lora_" not in name}
        with mock.patch.multiple(trainer, _LEARNING_RATE=0.01, _MOST_EPOCHS=2):
            losses = training.train(UTTERANCES, UTTERANCES, folder / "checkpoint")
        assert all(one.equal(training._model.state_dict()[name]) for name, one in frozen.items())
        (folder / "adapter").mkdir()
        for name, content in training.files().items():
            (folder / "adapter" / name).write_bytes(content)
        return model, folder / "adapter", losses

    return train


def scores_of(members, **options):
    """Each member's log-probabilities of the likeliest tokens along one text."""
    ensemble = Ensemble.load(members, **options)
    with ensemble.engine.memo.remembering():  # which must tell a model's adapted output from its own
        return ensemble.profiles(AUDIO, TEXT)[0].exp()


@pytest.mark.parametrize("kind", SAVERS)
def test_the_loss_falls_and_the_adapted_member_is_what_peft_merges(kind, trained, tmp_path):
    model, adapter, losses = trained(kind)
    assert min(losses) < losses[0]
    base = getattr(hf, hf.AutoConfig.from_pretrained(model).architectures[0]).from_pretrained(model)
    is_tied, base.config.tie_word_embeddings = getattr(base.config, "tie_word_embeddings", False), False
    merged = peft.PeftModel.from_pretrained(base, adapter).merge_and_unload()
    merged.config.tie_word_embeddings = is_tied
    merged.save_pretrained(shutil.copytree(model, tmp_path / "merged"))
    expected = scores_of([model, tmp_path / "merged"])
    assert (expected[0] - expected[1]).abs().max() > 0.01
    for engine in ("auto", "generic"):
        found = scores_of([model, f"{model}[adapter={adapter}]"], engine=engine)
        assert (found - expected).abs().max() < 1e-3


@pytest.mark.parametrize("engine", ["auto", "generic"])
def test_in_int8_the_adapter_shares_the_models_weights(engine, trained):
    model, adapter, _ = trained("granite_speech5_ctc")
    members = [model, f"{model}[adapter={adapter}]"]
    loaded = Ensemble.load(members, precision="int8", engine=engine).engine
    assert loaded.members[0].model is loaded.members[1].model and len(loaded.groups) == 1
    exact, rough = scores_of(members), scores_of(members, precision="int8", engine=engine)
    assert rough[0].equal(scores_of([model], precision="int8", engine=engine)[0])
    assert (rough[1] - exact[1]).abs().sum() < (exact[0] - exact[1]).abs().sum() / 2


def test_it_trains_in_bfloat16(trained, tmp_path):
    model, _, in_float32 = trained("granite_speech5_ctc")
    training = trainer_for(model, precision="bfloat16")
    assert training._model.ctc_head.weight.dtype == torch.bfloat16
    with mock.patch.multiple(trainer, _LEARNING_RATE=0.01, _MOST_EPOCHS=2):
        assert training.train(UTTERANCES, UTTERANCES, tmp_path / "checkpoint") == pytest.approx(in_float32, rel=0.1)


def test_a_killed_run_resumes_to_the_same_adapter(trained, tmp_path, monkeypatch):
    model, adapter, losses = trained("wav2vec2")
    for name, value in {"_LEARNING_RATE": 0.01, "_MOST_EPOCHS": 2}.items():
        monkeypatch.setattr(trainer, name, value)
    step = trainer.Trainer._step

    def until_the_second_step(self, inputs, index, total):
        if index == 1:
            raise KeyboardInterrupt
        step(self, inputs, index, total)

    with mock.patch.object(trainer.Trainer, "_step", until_the_second_step), pytest.raises(KeyboardInterrupt):
        trainer_for(model).train(UTTERANCES, UTTERANCES, tmp_path / "checkpoint")
    resumed = trainer_for(model)
    with mock.patch.object(trainer.Trainer, "_step", autospec=True, side_effect=step) as steps:
        assert resumed.train(UTTERANCES, UTTERANCES, tmp_path / "checkpoint") == pytest.approx(losses)
    assert [call.args[2] for call in steps.call_args_list] == [1]
    expected = safetensors.torch.load_file(adapter / adapters.WEIGHTS)
    torch.testing.assert_close(safetensors.torch.load(resumed.files()[adapters.WEIGHTS]), expected)
    assert trainer_for(model).train(UTTERANCES[:2], UTTERANCES[2:], tmp_path / "checkpoint") != pytest.approx(losses)


def test_an_adapter_is_refused_by_other_weights_or_when_it_is_not_whole(trained, tmp_path):
    model, adapter, _ = trained("wav2vec2")

    def refused(base, folder, message):
        with pytest.raises(EnsembleError, match=message):
            Ensemble.load([f"{base}[adapter={folder}]"])

    refused(trained("wavlm")[0], adapter, "was trained for model, and this model has other weights")
    refused(MEMBERS[0], adapter, "only a Hugging Face model takes an adapter")
    refused(model, tmp_path, "there is no .*adapter_config.json")
    weights = shutil.copytree(adapter, tmp_path / "copy") / adapters.WEIGHTS
    tensors = safetensors.torch.load(weights.read_bytes())
    safetensors.torch.save_file(tensors, weights, {adapters.NOTE: json.dumps({"format": 2})})
    refused(model, weights.parent, "has format version 2")
    safetensors.torch.save_file(tensors, weights)
    refused(model, weights.parent, "`adapt` did not write")
    weights.write_bytes(weights.read_bytes()[:-9])
    refused(model, weights.parent, "is damaged")


@pytest.mark.parametrize("folder", ["mine", "audio/my audio", "take[2]/a,b"])
def test_any_folder_can_be_named_in_a_view(folder):
    member = f"owner/model[adapter={folder}]"
    assert split_view(member) == ("owner/model", f"[adapter={folder}]") and not names_function(member)
    assert name_members(["owner/model", member]) == ["model", f"model[adapter={folder.rpartition('/')[2]}]"]
