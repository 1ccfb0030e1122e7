"""The recipes from end to end, on a few clips, with fewer and smaller members and a moment's training."""

import importlib
import itertools
import json
import multiprocessing
import random
import re
import runpy
import shutil
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
from matplotlib.figure import Figure

from fairseq_ensemble.search.beam import search as beam

import an4
import an4_corruption
import an4_diversity
import cmudict
import distillation
import librispeech
import mismatch_experiment
import overfit
import text_followers
import training_jobs
from helpers import MEMBERS, ROOT, clip_rows, fairseq, words_of, write_table

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="forks the test process")]


class ForkedCommand(multiprocessing.get_context("fork").Process):
    """Stands in for `Popen`. A fork has torch and fairseq loaded already, which saves ten seconds."""

    def __init__(self, words, stdout, **_):
        super().__init__()
        self._words, self._log = words, stdout
        self.start()

    def run(self):
        sys.argv, sys.stdout, sys.stderr = self._words, self._log, self._log
        name = Path(self._words[0]).name.removeprefix("fairseq-").replace("-", "_")
        importlib.import_module(f"fairseq_cli.{name}").cli_main()

    def poll(self):
        self.returncode = self.exitcode
        return self.returncode


@pytest.fixture
def run_example(monkeypatch, capsys, short_drafts):
    save_figure = Figure.savefig
    monkeypatch.setattr(training_jobs, "subprocess", SimpleNamespace(Popen=ForkedCommand))
    monkeypatch.setattr(
        training_jobs, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: time.sleep(0.1))
    )
    # An untrained member never stops by itself, and the report's figures take seconds.
    monkeypatch.setattr(beam, "length_limits", lambda _, sources: sources.lengths.clamp_max(10))
    monkeypatch.setattr(Figure, "savefig", lambda _, target, **options: save_figure(Figure(), target, **options))

    def run(module, *arguments, **constants):
        for name, value in constants.items():
            monkeypatch.setattr(module, name, value)
        monkeypatch.setattr(sys, "argv", [module.__name__, *words_of(arguments)])
        module.main()
        return capsys.readouterr().out

    return run


def brief(*words):
    training_jobs.command(*words, *["--combiners", "max"] * (words[0] == "compare"))


def systems_in(report):
    return {row["system"] for row in json.loads((report / "results.json").read_text())["tests"][0]["rows"]}


def test_an4(run_example, small_an4, tmp_path):
    printed = run_example(
        an4, small_an4, tmp_path, "--updates 2", FEATURES=("mel", "cqt"), CTC_SHARES=[0.7], command=brief
    )
    assert "Joint CTC weight 0.7" in printed and systems_in(tmp_path / "report") >= {"mel", "cqt", "max"}


def test_an4_corruption(tmp_path, capsys):
    shutil.copytree(MEMBERS[0].parent, tmp_path / "members")
    (tmp_path / "data").mkdir()
    write_table(tmp_path / "data" / "dev.tsv", ("id", "audio", "tgt_text"), *clip_rows()[:6])
    an4_corruption.main(tmp_path, "dev", "mel,cqt")
    clean, damaged = re.search(r"Wrong talker \| `product` \| (\S+) \| (\S+)", capsys.readouterr().out).groups()
    assert float(damaged) > float(clean)


def test_an4_diversity(run_example, small_an4, tmp_path):
    printed = run_example(an4_diversity, small_an4, tmp_path, "--updates 2", SEEDS=(1, 2))
    assert re.findall(r"^\| (\w+) \|", printed, re.MULTILINE) == ["seed", "feature", "bagging", "subspace"]


def test_spelling_with_characters_and_subwords(run_example, tmp_path, monkeypatch):
    choose = random.Random(0)
    words = {"".join(choose.choices("abcdef", k=4)) for _ in range(200)}
    (tmp_path / "words.dict").write_text("".join(f"{word} {' '.join(word.upper())}\n" for word in sorted(words)))
    monkeypatch.setattr(
        text_followers, "subprocess", SimpleNamespace(run=lambda command, **_: fairseq("preprocess", command[1:]))
    )
    monkeypatch.setitem(text_followers.VOCABULARIES["subwords"], "vocab_size", 20)
    printed = run_example(text_followers, "spelling", tmp_path / "words.dict", tmp_path, "--rows 3 --updates 2")
    assert re.findall(r"Led by (\w+)", printed) == ["characters", "subwords"] and printed.count("| rescore |") == 2


def test_librispeech(run_example, tmp_path):
    for subset, rows in (("train-x", clip_rows()[:6]), ("dev-x", clip_rows()[6:9])):
        chapter = tmp_path / subset / "1" / "2"
        chapter.mkdir(parents=True)
        for name, audio, _ in rows:
            soundfile.write(chapter / f"{name}.flac", *soundfile.read(audio))
        (chapter / "2.trans.txt").write_text("".join(f"{name} {text}\n" for name, _, text in rows))
    features = ("mfcc", "cqt")
    run_example(
        *(librispeech, tmp_path, tmp_path / "run", "--train train-x --fit dev-x --test dev-x --updates 2 --average 2"),
        "+model.encoder_layers=1 +model.decoder_layers=1 +model.conv_channels=64 dataset.num_workers=0",
        "+model.encoder_embed_dim=32",
        FEATURES=features,
        EXPERIMENTS={"characters": ("char", features, "borda")},
    )
    assert len(list(tmp_path.glob("run/members/*/*.pt"))) == 4 and (tmp_path / "run" / "training-curves.png").is_file()
    assert list(librispeech.logged_losses(tmp_path / "run/training/unigram/cqt/output.log", "dev-x")) == [1, 2]
    assert systems_in(tmp_path / "run" / "reports" / "characters") >= {*features, "borda"}


def test_a_member_can_overfit(run_example, speech_data, tmp_path):
    printed = run_example(overfit, speech_data, "train", tmp_path, "--arch asr_transformer_tiny --updates 80")
    assert "train: 4 utterances, WER 0.00" in printed


def test_cmudict(run_example, tmp_path):
    words = map("".join, itertools.product("abcde", repeat=3))
    (tmp_path / "words.dict").write_text("".join(f"{word} {' '.join(word.upper())}\n" for word in words))
    sizes = {"GOOD": ("lstm", "fconv"), "SMALL": ("small_transformer",), "USELESS": ()}
    members = {
        group: {name: (25, getattr(cmudict, group)[name][1]) for name in names} for group, names in sizes.items()
    }
    printed = run_example(
        *(cmudict, tmp_path / "words.dict", tmp_path),
        **members,
        combiner_names=lambda: ["geometric"],
        VARIANTS=cmudict.VARIANTS[:1],
    )
    assert "| Combiner | Greedy | Beam 5 |" in printed and "log_linear" in systems_in(tmp_path / "report-useless")


def test_distillation(run_example, tmp_path):
    words = map("".join, itertools.product("abcde", repeat=3))
    (tmp_path / "words.dict").write_text("".join(f"{word} {' '.join(word.upper())}\n" for word in words))
    teachers = dict(list(distillation.TEACHERS.items())[:2])
    # A fork logs to pytest, and not to the file that gives the times.
    constants = {"TEACHERS": teachers, "UPDATES": 2, "later_epoch_seconds": lambda _: 1}
    printed = run_example(distillation, tmp_path / "words.dict", tmp_path, **constants)
    assert re.findall(r"^\| (\S+) \| \d", printed, re.MULTILINE)[2:] == [
        "untaught",
        "token-level",
        "sequence-level",
        "both",
    ]


def test_a_failed_training_stops_the_recipe_and_a_finished_one_is_skipped(tmp_path):
    def job(name, code):
        return training_jobs.Job(tmp_path / name, [sys.executable, "-c", code], updates=1)

    with pytest.raises(SystemExit, match="Training failed: no luck"):
        training_jobs.train([job("good", "print('ran')"), job("bad", "raise SystemExit('no luck')")], at_once=1)
    training_jobs.train([job("good", "print('ran again')")])
    assert (tmp_path / "good" / "output.log").read_text() == "ran\n"


def test_the_mismatch_experiment_draws_its_plot(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(mismatch_experiment, "DOMAINS", (1, 2))
    mismatch_experiment.main(tmp_path / "plot.png")
    assert "\n| 2 |" in capsys.readouterr().out and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_the_scikit_learn_example(capsys):
    runpy.run_path(str(ROOT / "examples" / "sklearn_ensemble.py"))
    errors = {name: float(rate) for name, rate in re.findall(r"(\w+) +([\d.]+)% errors", capsys.readouterr().out)}
    assert errors["stacking"] < errors["GaussianNB"] / 2
