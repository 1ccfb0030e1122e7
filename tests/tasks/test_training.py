import os
import shutil
from unittest import mock

import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data import feature_source
from fairseq_ensemble.data.checkpoints import MemberFile, read_checkpoint
from fairseq_ensemble.data.feature_source import FeatureCache
from fairseq_ensemble.data.folder import DataFolder

from helpers import SPEECH, STOCK_SPEECH, TINY, TRANSFORMER, TRANSLATION, fairseq, generate, ours, train


def test_prepare_holds_dev_speakers_out(speech_data):
    train_set, dev_set, test_set = map(DataFolder(speech_data).utterances, ("train", "dev", "test"))
    assert (len(train_set), len(dev_set), len(test_set)) == (12, 6, 5)
    assert not {u.speaker for u in train_set} & {u.speaker for u in dev_set}
    vocabulary = DataFolder(speech_data).vocabulary()
    assert all(vocabulary.decode(vocabulary.encode(u.text).tolist()) == u.text for u in train_set)
    assert not any("<s>" in u.text for u in train_set)


def test_prepare_the_real_an4(real_data, tmp_path):
    ours("prepare an4", real_data / "an4", tmp_path, "--vocab-type char")
    subsets = {name: DataFolder(tmp_path).utterances(name) for name in ("train", "dev", "test")}
    assert len(subsets["train"]) + len(subsets["dev"]) == 948
    assert sum(len(u.text.split()) for u in subsets["test"]) == 773


def test_features_are_computed_once_however_many_epochs(speech_data, tmp_path):
    with mock.patch.object(feature_source, "read_audio", wraps=feature_source.read_audio) as reads:
        train(speech_data, tmp_path, 8, *TINY, "--feature-cache", tmp_path / "cache")
    paths = [call.args[0] for call in reads.call_args_list]
    assert len(paths) == len(set(paths)) >= 12


def test_the_cache_notices_new_audio_and_settings_and_damage(tmp_path):
    audio, compute = tmp_path / "a.wav", mock.Mock(return_value=torch.ones(3, 2))
    audio.write_text("one")

    def computes(settings="mel", speed=1.0):
        compute.reset_mock()
        assert FeatureCache(tmp_path / "cache", settings).get(str(audio), speed, compute).tolist() == [[1, 1]] * 3
        return compute.called

    assert computes() and not computes()
    assert computes("cqt") and computes(speed=1.1)
    os.utime(audio, (0, 0))
    assert computes() and not computes()
    for entry in (tmp_path / "cache").rglob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:-3])
    assert computes()


def test_training_resumes_but_not_as_another_feature(speech_data, tmp_path):
    train(speech_data, tmp_path, 2, *TINY)
    member = train(speech_data, tmp_path, 4, *TINY)
    assert [run["num_updates"] for run in read_checkpoint(member)["optimizer_history"]] == [2, 4]
    assert not MemberFile(member).has_ctc_head
    with pytest.raises(EnsembleError, match="its own --save-dir"):
        train(speech_data, tmp_path, 6, *TINY, "--feature mfcc")
    with pytest.raises(EnsembleError, match="no member has a CTC head"):
        Ensemble.load(member, joint_ctc_weight=0.5)


def test_a_stock_architecture_can_read_any_feature(speech_data, tmp_path):
    flags = (*SPEECH, STOCK_SPEECH, "--valid-subset dev --batch-size 6 --feature group_delay --feature-bins 24")
    member = train(speech_data, tmp_path, 2, *flags)
    assert read_checkpoint(member)["model"]["encoder.subsample.conv_layers.0.weight"].size(1) == 24
    assert len(generate(speech_data, [member], *SPEECH, "--max-len-b 3").best) == 5


def test_validate_reads_the_feature_from_the_checkpoint(speech_data, asr_transformer_member, tmp_path, caplog):
    shutil.copy(speech_data / "dev.tsv", tmp_path)
    (tmp_path / "config.yaml").write_text(f"audio_root: {speech_data.parent}")
    with caplog.at_level("INFO"), mock.patch("fairseq_cli.validate.reset_logging"):
        fairseq(
            "validate",
            tmp_path,
            *SPEECH,
            "--path",
            asr_transformer_member,
            "--valid-subset dev --batch-size 4 --num-workers 0",
        )
    assert "ctc_loss" in caplog.records[-1].getMessage()


def test_a_checkpoint_with_validation_bleu_loads_safely(text_data, tmp_path):
    fairseq(
        *("train", text_data, *TRANSLATION, TRANSFORMER, "--save-dir", tmp_path, "--max-update 2 --batch-size 64"),
        *('--optimizer adam --eval-bleu --eval-bleu-args {"beam":1,"max_len_b":5} --num-workers 0',),
    )
    assert len(Ensemble.load(tmp_path / "checkpoint_last.pt", max_len_b=3).translate(["a b"])) == 1
