"""`--criterion ensemble_distillation`."""

import math
import shutil
import sys

import pytest
import torch
from fairseq import checkpoint_utils, options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.training.distillation import Teachers, TeacherTargets, distillation_loss

from helpers import (
    MEMBERS,
    SPEECH,
    TINY,
    TRANSFORMER,
    TRANSLATION,
    generate,
    joined,
    train,
    words_of,
)
from ranks import on_two_ranks

DISTILLING = "--criterion ensemble_distillation --label-smoothing 0.1"


@pytest.fixture(scope="module")
def teachers(text_members):
    return [text_members[name] for name in ("post_norm", "post_norm_twin", "lstm")]


@pytest.fixture(scope="module")
def student_flags(teachers):
    return (*TRANSLATION, TRANSFORMER, "--batch-size 200 --dropout 0", DISTILLING, "--teachers", [joined(teachers)])


def weights(checkpoint):
    """The decoder's. fairseq also stores placeholders and copies, which depend on more than the training."""
    state = torch.load(checkpoint, weights_only=False)["model"]
    return torch.cat([weight.flatten().float() for name, weight in state.items() if name.startswith("decoder.layers")])


def test_the_loss_of_a_worked_example():
    student = torch.tensor([[0.5, 0.25, 0.25]]).log()
    targets = TeacherTargets(torch.tensor([[1, 0]]), torch.tensor([[0.72, 0.18]]).log())  # 0.8 and 0.2 of what is kept
    assert distillation_loss(student, targets, 1).item() == pytest.approx(0.8 * math.log(4) + 0.2 * math.log(2))
    # Square roots make the teachers 2/3 and 1/3, and the student 1 : 1 : √2.
    total = 2 + math.sqrt(2)
    by_hand = 4 * (2 / 3 * math.log(total) + 1 / 3 * math.log(total / math.sqrt(2)))
    assert distillation_loss(student, targets, 2).item() == pytest.approx(by_hand)


@pytest.mark.parametrize("combiner", ["average", "geometric"])
def test_a_batchs_loss_is_that_of_the_teachers_own_forward_passes(text_data, teachers, student_flags, combiner):
    given = words_of([text_data, *student_flags, "--teacher-weight 0.75 --cpu --combiner", combiner])
    config = convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), given))
    task = tasks.setup_task(config.task)
    student, criterion = task.build_model(config.model), task.build_criterion(config.criterion)
    task.load_dataset("train")
    sample = task.dataset("train").collater([task.dataset("train")[row] for row in range(7)])

    def log_probs(model):
        return model.get_normalized_probs(model(**sample["net_input"]), log_probs=True)[is_token]

    is_token = sample["target"] != task.target_dictionary.pad()
    each = torch.stack(
        [log_probs(model.eval()) for model in checkpoint_utils.load_model_ensemble(words_of(teachers))[0]]
    )
    wanted, learned = each.exp().mean(0) if combiner == "average" else each.mean(0).softmax(1), log_probs(student)
    share = 0.1 / (learned.size(1) - 1)
    true = -(0.9 - share) * learned.gather(1, sample["target"][is_token][:, None]).sum() - share * learned.sum()
    expected = 0.25 * true - 0.75 * (wanted * learned).sum()
    assert criterion(student, sample)[0].item() == pytest.approx(expected.item(), rel=1e-4)


def test_with_weight_0_it_trains_as_label_smoothing_does(text_data, student_flags, tmp_path):
    distilled = train(text_data, tmp_path / "distilled", 3, *student_flags, "--teacher-weight 0")
    plain = (*student_flags[:-3], "--criterion label_smoothed_cross_entropy --label-smoothing 0.1")
    assert torch.equal(weights(distilled), weights(train(text_data, tmp_path / "plain", 3, *plain)))


def test_a_cache_and_a_stop_change_nothing_and_spare_the_teachers(text_data, student_flags, tmp_path, monkeypatch):
    whole = train(text_data, tmp_path / "whole", 8, *student_flags)
    cached = (text_data, tmp_path / "cached")
    train(*cached, 4, *student_flags, "--teacher-cache", tmp_path / "cache")  # one epoch
    monkeypatch.delattr(Teachers, "_outputs")
    resumed = train(*cached, 8, *student_flags, "--teacher-cache", tmp_path / "cache")
    torch.testing.assert_close(weights(resumed), weights(whole))


def test_another_combiner_does_not_read_the_cache(text_data, student_flags, tmp_path):
    flags = (*student_flags, "--teacher-cache", tmp_path / "cache", "--combiner")
    first, second = (train(text_data, tmp_path / name, 2, *flags, name) for name in ("average", "max"))
    assert len(list((tmp_path / "cache").glob("*.sqlite"))) == 2 and not torch.equal(weights(first), weights(second))


def test_a_student_decodes_without_its_teachers(text_data, teachers, student_flags, tmp_path):
    copies = [shutil.copy(path, tmp_path / f"{index}.pt") for index, path in enumerate(teachers[:2])]
    (tmp_path / "pair.yaml").write_text("format: 1\nmembers: [0.pt, 1.pt]\ncombiner: geometric\n")
    student = train(text_data, tmp_path / "student", 2, *student_flags[:-1], tmp_path / "pair.yaml")
    assert student.stat().st_size < 1.1 * teachers[0].stat().st_size
    for copy in copies:
        copy.unlink()
    found = generate(text_data, [student], *TRANSLATION, "--max-len-b 5").best
    assert Ensemble.load([student], text_data, max_len_b=5).decode("test").hypotheses["ensemble"] == found


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback interface")
@pytest.mark.slow
def test_two_ranks_share_a_cache_and_train_as_one_does(text_data, student_flags, tmp_path):
    flags = (*student_flags, "--optimizer sgd --lr 0.1")
    alone = train(text_data, tmp_path / "alone", 2, *flags, "--update-freq 2")
    finished = on_two_ranks(
        *("fairseq_cli.train", text_data, *flags, "--teacher-cache", tmp_path / "cache"),
        *("--save-dir", tmp_path / "ranks", "--max-update 2 --cpu --disable-validation --num-workers 0"),
        "--distributed-backend gloo --distributed-world-size 2 --ddp-backend legacy_ddp",
    )
    assert finished.returncode == 0, finished.stderr[-2000:]
    torch.testing.assert_close(weights(tmp_path / "ranks/checkpoint_last.pt"), weights(alone))


def test_each_speech_teacher_reads_its_own_feature(speech_data, asr_transformer_member, stock_speech_members, tmp_path):
    """They read 40 CQT bins at 8 kHz and a stock filter bank, and the student MFCCs."""
    flags = (*TINY, "--feature mfcc --speed-perturb 0.9,1.1 --ctc-weight 1", DISTILLING, "--teachers")
    pair = train(speech_data, tmp_path / "pair", 2, *flags, [joined([asr_transformer_member, stock_speech_members[0]])])
    one = train(speech_data, tmp_path / "one", 2, *flags, asr_transformer_member, "--teacher-cache", tmp_path / "cache")
    assert weights(pair).isfinite().all() and not torch.equal(weights(pair), weights(one))
    assert len(generate(speech_data, [pair], *SPEECH, "--max-len-b 4").best) == 5


def test_teachers_with_other_tokens_are_pointed_to_label(speech_data, text_data, tiny, tmp_path):
    with pytest.raises(EnsembleError, match=r"other tokens.*fairseq-ensemble label"):
        train(speech_data, tmp_path, 1, *TINY, DISTILLING, "--teachers", MEMBERS[0])
    with pytest.raises(EnsembleError, match=r"other tokens.*fairseq-ensemble label"):
        train(text_data, tmp_path, 1, *TRANSLATION, TRANSFORMER, "--batch-size 9", DISTILLING, "--teachers", tiny("t5"))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--teacher-weight 1.5", "share from 0 to 1"),
        ("--distillation-temperature 0", "above 0"),
        ("--teacher-top-k 0", "at least 1"),
        ("--ctc-weight 1", "for speech"),
        ("--selector mbr", "selector"),
    ],
)
def test_bad_settings_are_refused(text_data, student_flags, tmp_path, flags, cause):
    with pytest.raises(EnsembleError, match=cause):
        train(text_data, tmp_path, 1, *student_flags, flags)
