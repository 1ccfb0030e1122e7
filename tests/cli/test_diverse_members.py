"""Bagging, subspaces, boosting and checkpoint averaging."""

import math

import numpy as np
import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.data.checkpoints import MemberFile, read_checkpoint
from fairseq_ensemble.features import FeatureConfig, FrontEnd
from fairseq_ensemble.training.resampling import Boosting, draw_rows

from helpers import CLIPS, MEMBERS, TINY, TRANSFORMER, TRANSLATION, clip_rows, ours, train


def test_a_bag_leaves_out_about_a_third():
    first, second = draw_rows(20_000, seed=1), draw_rows(20_000, seed=2)
    assert len(first) == 20_000 and not np.array_equal(first, second)
    assert 1 - len(set(first)) / 20_000 == pytest.approx(0.368, abs=0.01)


def test_an_adaboost_round():
    after, error = Boosting.start("abcd").after_round("abcd", np.array([0, 0, 0, 1.7]))
    assert error == 0.25 and after.member_weights == pytest.approx([math.log(3)])
    assert after.weights_of("dabc") == pytest.approx([1 / 2, 1 / 6, 1 / 6, 1 / 6])
    useless, perfect = (after.after_round("abcd", np.array(losses))[0] for losses in ([0.1, 0, 0, 1], [0, 0, 0, 0]))
    assert useless.finished and useless.member_weights[-1] == 0
    assert perfect.finished and perfect.member_weights == [0, 1]
    with pytest.raises(EnsembleError, match="another training set"):
        after.weights_of("abc")


def test_boost_weighs_the_utterances_that_a_member_got_wrong(tmp_path):
    ours("boost", CLIPS, "--train-subset test --path", MEMBERS[0], "--output", tmp_path / "round.json")
    decoded = Ensemble.load(MEMBERS[0], CLIPS).decode("test")
    weights, is_wrong = (
        Boosting.read(tmp_path / "round.json").weights_of(decoded.ids),
        decoded.errors("ensemble").errors > 0,
    )
    assert weights[is_wrong].min() > weights[~is_wrong].max()


def test_training_draws_by_the_boosting_weights(text_data, tmp_path, caplog):
    (tmp_path / "round.json").write_text(Boosting([1.0], {str(row): float(row < 8) for row in range(800)}).as_json())
    with caplog.at_level("INFO"):
        train(
            text_data,
            tmp_path,
            1,
            *TRANSLATION,
            TRANSFORMER,
            "--batch-size 8 --boosting-weights",
            tmp_path / "round.json",
        )
    assert "drew 800 rows with replacement; 99.0% stay out" in caplog.text


def test_a_bagged_subspace_member_decodes_beside_a_whole_one(speech_data, asr_transformer_member, tmp_path, caplog):
    with caplog.at_level("INFO"):
        member = train(speech_data, tmp_path, 2, *TINY, "--bagging --subspace-bins 20")
    feature, audio = MemberFile(member).settings.feature, read_audio(str(clip_rows()[0][1]))
    assert "drew 12 rows" in caplog.text and len(set(feature.subspace)) == 20
    (both,) = FrontEnd([feature, FeatureConfig("mel")])([audio])
    torch.testing.assert_close(both[:, :20], both[:, 20:][:, feature.subspace])
    assert len(Ensemble.load([member, asr_transformer_member], speech_data, max_len_b=3).decode("test").ids) == 5


def test_averaging_the_last_checkpoints(tmp_path, capsys):
    state, name = read_checkpoint(MEMBERS[0]), "encoder.layer_norm.bias"
    for epoch in (1, 9, 10):
        state["model"][name] = torch.full((96,), float(epoch))
        torch.save(state, tmp_path / f"checkpoint{epoch}.pt")
    ours("average", tmp_path, "--last 2 --joint-ctc-weight 0.25 --output", tmp_path / "mean.pt")
    assert set(read_checkpoint(tmp_path / "mean.pt")["model"][name].tolist()) == {9.5}
    assert Ensemble.load(tmp_path / "mean.pt").engine.members[0].ctc_weight == 0.25
    assert main(["average", *map(str, MEMBERS[:2]), "--output", str(tmp_path / "no.pt")]) == 1
    assert "differ in architecture, feature or dictionary" in capsys.readouterr().err
