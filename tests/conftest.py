import functools
import gc
import os
import random
import re
from pathlib import Path
from unittest import mock

import huggingface_hub
import hypothesis
import pytest
import soundfile
import torch
from filelock import FileLock
from matplotlib.figure import Figure

from fairseq_ensemble.cli.demo import DEMO_DATA
from fairseq_ensemble.comparison.report import figures
from fairseq_ensemble.search import drafts
from fairseq_ensemble.support.hub import HubModel

from helpers import SPEECH, STOCK_SPEECH, TEXT_ARCHITECTURES, clip_rows, fairseq, ours, train, write_table
from quick_loading import shortcuts

# The models here are so small that more threads only get in each other's way.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"
hypothesis.settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    # After torch.export, autograd starts threads, and a forked process can no longer train.
    items.sort(key=lambda item: item.path.name == "test_own_kind.py")
    for item in items:
        if {"downloaded", "english", "real_data"} & set(item.fixturenames):
            item.add_marker(pytest.mark.published)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """Where EXPECTED_SKIPS is set, a skip whose reason it does not match is a failure."""
    report, expected = (yield), os.environ.get("EXPECTED_SKIPS")
    if expected and report.skipped and not re.search(expected, reason := report.longrepr[2]):
        report.outcome, report.longrepr = "failed", f"An unexpected skip: {reason}"
    return report


@pytest.fixture(scope="session", autouse=True)
def frozen_imports():
    """fairseq's config handling makes many objects, and each collection would walk all that torch has imported."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session", autouse=True)
def loading_shortcuts(run_folder):
    with shortcuts(DEMO_DATA, run_folder / "text"):
        yield


class BlankFigure(Figure):
    def savefig(self, image, **_):
        image.write(b'<svg xmlns="http://www.w3.org/2000/svg"/>')


@pytest.fixture(scope="session", autouse=True)
def blank_figures():
    """Laying out a report's figures takes seconds. They are still drawn, and `real_figures` also saves them."""
    with mock.patch.object(figures, "Figure", BlankFigure):
        yield


@pytest.fixture
def real_figures(monkeypatch):
    monkeypatch.setattr(figures, "Figure", Figure)


@pytest.fixture
def short_drafts():
    """An untrained member never stops by itself."""
    with mock.patch.dict(drafts._MAX_TOKENS_PER_SOURCE, speech=0):
        yield


@pytest.fixture(scope="session")
def real_data():
    """The corpora of docs/results.md, with audio-formats/ (twelve files) and old-checkpoint/ (with its data-bin/)."""
    if not os.environ.get("FAIRSEQ_ENSEMBLE_DATA"):
        pytest.skip("FAIRSEQ_ENSEMBLE_DATA is not set")
    return Path(os.environ["FAIRSEQ_ENSEMBLE_DATA"])


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory, worker_id):
    """One for all the workers of a run, so that they can share what is slow to make."""
    base = tmp_path_factory.getbasetemp()
    return base if worker_id == "master" else base.parent


def made_once(folder, make):
    with FileLock(f"{folder}.lock"):
        if not folder.exists():
            folder.mkdir()
            make(folder)
    return folder


def write_text_data(folder):
    """Spell each letter in capitals, and "e" twice."""
    choose = random.Random(0)
    for split, size in (("train", 800), ("valid", 60), ("test", 21)):
        words = [choose.choices("abcdefghijklmn", k=choose.randint(2, 7)) for _ in range(size)]
        (folder / f"{split}.src").write_text("".join(" ".join(word) + "\n" for word in words))
        (folder / f"{split}.tgt").write_text(
            "".join(" ".join(word).replace("e", "e e").upper() + "\n" for word in words)
        )
    splits = [item for split in ("train", "valid", "test") for item in (f"--{split}pref", folder / split)]
    fairseq("preprocess", "-s src -t tgt --destdir", folder / "data", *splits)


@pytest.fixture(scope="session")
def text_data(run_folder):
    return made_once(run_folder / "text", write_text_data) / "data"


@pytest.fixture(scope="session")
def text_members(text_data):
    """Trained by stock fairseq, only so far that they still disagree."""
    members = {}
    for name, flags in TEXT_ARCHITECTURES.items():
        folder = made_once(
            text_data.parent / name, lambda path, flags=flags: train(text_data, path, 120, "--batch-size 32", flags)
        )
        members[name] = folder / "checkpoint_last.pt"
    return members


@pytest.fixture(scope="session")
def small_an4(tmp_path_factory):
    """A few demo clips in AN4's layout."""
    root = tmp_path_factory.mktemp("an4")
    (root / "etc").mkdir()
    for part, rows, markers in (("train", clip_rows()[:18], ("<s> ", " </s>")), ("test", clip_rows()[18:23], ("", ""))):
        ids = [f"{part}/speaker{index % 3}/{name}" for index, (name, *_) in enumerate(rows)]
        for file_id, (_, audio, _) in zip(ids, rows, strict=True):
            (root / "wav" / file_id).parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(root / "wav" / f"{file_id}.wav", *soundfile.read(audio))
        (root / "etc" / f"an4_{part}.fileids").write_text("\n".join(ids))
        lines = [f"{markers[0]}{text}{markers[1]} ({name})\n" for name, _, text in rows]
        (root / "etc" / f"an4_{part}.transcription").write_text("".join(lines))
    return root


@pytest.fixture(scope="session")
def speech_data(small_an4):
    ours("prepare an4", small_an4, small_an4 / "data")
    return small_an4 / "data"


@pytest.fixture(scope="session")
def stock_speech_members(speech_data):
    """Two with one shape, and one wider with a CTC head."""
    variants = ("--seed 1", "--seed 2", "--encoder-embed-dim 48 --criterion label_smoothed_cross_entropy_with_ctc")
    common = ("--task speech_to_text --valid-subset dev --batch-size 4", STOCK_SPEECH)
    return [train(speech_data, speech_data.parent / f"stock{i}", 30, *common, args) for i, args in enumerate(variants)]


@pytest.fixture(scope="session")
def asr_transformer_member(speech_data):
    """Unlike the stock members in feature, width, sample rate and frame rate."""
    return train(
        *(speech_data, speech_data.parent / "own", 30, *SPEECH, "--valid-subset dev --batch-size 4"),
        "--arch asr_transformer_tiny --encoder-layers 1 --conv-layers 3 --feature cqt --feature-bins 40",
        "--sample-rate 8000 --speed-perturb 0.9,1.1 --criterion label_smoothed_cross_entropy_with_ctc",
        "--joint-ctc-weight 0.3",
    )


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A function from a name in tiny_models.py to that model's folder."""
    import tiny_models

    root = tmp_path_factory.mktemp("tiny")
    return functools.cache(lambda name: tiny_models.save(name, root / name))


@pytest.fixture(scope="session")
def few_clips(tmp_path_factory):
    """A folder that holds only manifests."""
    folder = tmp_path_factory.mktemp("few-clips")
    for subset, count in (("dev", 6), ("test", 4)):
        write_table(folder / f"{subset}.tsv", ("id", "audio", "tgt_text"), *clip_rows(subset)[:count])
    return folder


@pytest.fixture(scope="session")
def downloaded():
    """A function that returns a hub name once its model is in the cache. It skips if the hub's own client fails."""

    def fetch(name):
        try:
            if not huggingface_hub.try_to_load_from_cache(name, "config.json"):
                huggingface_hub.hf_hub_download(name, "config.json")
        except (OSError, huggingface_hub.errors.HfHubHTTPError) as error:
            pytest.skip(f"The hub does not give {name}: {error}")
        HubModel(name).fetch_weights()
        return name

    return fetch
