"""`fairseq-ensemble train`. tests/test_readme.py runs it whole."""

import shlex

import pytest
from fairseq import options

from fairseq_ensemble.cli.main import main

from helpers import ours, words_of


def calls(*arguments):
    """As fairseq-train parses the printed commands."""
    lines = ours("train", *arguments, "--dry-run").splitlines()
    return [options.parse_args_and_arch(options.get_training_parser(), shlex.split(line)[1:]) for line in lines]


@pytest.mark.parametrize("preset", ["tiny", "base"])
def test_fairseq_accepts_every_preset(text_data, speech_data, tmp_path, preset):
    for data, task in ((text_data, "ensemble_translation"), (speech_data, "ensemble_speech_to_text")):
        (call,) = calls(data, "--save-dir", tmp_path / "a b", "--preset", preset, "--lr 0.5 --max-update=7")
        assert (call.task, call.lr, call.max_update, call.save_dir) == (task, [0.5], 7, str(tmp_path / "a b"))
    assert not any(tmp_path.iterdir())


def test_members_differ_as_asked(speech_data, tmp_path):
    by_feature = calls(speech_data, "--save-dir", tmp_path, "--features mel,cqt")
    assert [(call.feature, call.save_dir) for call in by_feature] == [
        (name, str(tmp_path / name)) for name in ("mel", "cqt")
    ]
    bagged = calls(speech_data, "--save-dir", tmp_path, "--members 3 --vary bagging")
    assert [(call.seed, call.bagging) for call in bagged] == [(1, True), (2, True), (3, True)]


def test_teachers_make_it_a_distillation(text_data, tmp_path):
    (call,) = calls(text_data, "--save-dir", tmp_path, "--teachers a.pt:b.pt --arch lstm")
    assert (call.criterion, call.label_smoothing, call.arch) == ("ensemble_distillation", 0.1, "lstm")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--features mel,mle", "Unknown feature 'mle'"),
        ("--vary bagging", "no effect"),
        ("--members 2 --seed 3", "alike"),
        ("--members -1", "at least 1"),
    ],
)
def test_bad_flags_are_refused_before_any_training(speech_data, tmp_path, capsys, flags, cause):
    assert main(words_of(["train", speech_data, "--save-dir", tmp_path, flags])) == 1
    assert cause in capsys.readouterr().err and not any(tmp_path.iterdir())
