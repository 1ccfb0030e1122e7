"""`label`: an ensemble writes a student's data."""

import shutil

import pytest

from fairseq_ensemble import Ensemble
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.engine.words import agreement_between
from fairseq_ensemble.training import labelling

from helpers import MEMBERS, TINY, TRANSFORMER, clip_rows, joined, ours, train, words_of

SPEAKERS = ("--path", [joined(MEMBERS[:3])], "--vocab-type word")


@pytest.fixture
def recordings(tmp_path):
    (tmp_path / "audio").mkdir()
    for _, audio, _ in clip_rows()[:8]:
        shutil.copy(audio, tmp_path / "audio")
    return tmp_path / "audio"


def rows_of(folder):
    return {row.id: row for subset in ("train", "dev") for row in DataFolder(folder).utterances(subset)}


def test_agreement_is_one_minus_the_members_error_rate():
    assert agreement_between("a b c d", ["A, b c d.", "a x c"], str) == pytest.approx(1 - (0 + 2) / 2 / 4)
    assert agreement_between("a", ["x y z"], str) == 0


def test_recordings_become_a_folder_that_trains(recordings, tmp_path, monkeypatch):
    ours("label", recordings, "--output", tmp_path / "data", *SPEAKERS, "--min-agreement 0")
    every = rows_of(tmp_path / "data")
    results = Ensemble.load(MEMBERS[:3]).transcribe(sorted(recordings.iterdir()))
    assert sorted(row.text for row in every.values()) == sorted(
        part.text for result in results for part in result.segments
    )
    assert train(tmp_path / "data", tmp_path / "student", 1, *TINY).is_file()

    monkeypatch.delattr(labelling, "_clips")  # another threshold decodes nothing
    ours("label", recordings, "--output", tmp_path / "data", *SPEAKERS, "--min-agreement 1")
    agreed = {name for name, row in every.items() if float(row.columns["agreement"]) == 1}
    assert set(rows_of(tmp_path / "data")) == agreed != set(every)


def test_shards_add_up_and_a_bad_file_is_named(recordings, tmp_path, capsys):
    flags = (*SPEAKERS, "--min-agreement 0")
    ours("label", recordings, "--output", tmp_path / "whole", *flags)
    (recordings / "broken.wav").write_text("RIFF")
    sharded = ("label", recordings, "--output", tmp_path / "shards", *flags, "--num-shards 2 --shard-id")
    assert main(words_of([*sharded, 0])) == 1 and "broken.wav" in capsys.readouterr().err
    assert not (tmp_path / "shards/train.tsv").exists()
    ours(*sharded, 1)
    whole, shards = ({name: row.text for name, row in rows_of(tmp_path / run).items()} for run in ("whole", "shards"))
    assert shards == whole


def test_sentences_become_a_folder_that_stock_fairseq_trains_on(text_data, text_members, tmp_path):
    members, source = [text_members["post_norm"], text_members["post_norm_twin"]], text_data.parent / "valid.src"
    ours("label", source, "--output", tmp_path / "data", "--path", [joined(members)], "--data", text_data)
    sources, labels = (
        [
            line
            for subset in ("train", "valid")
            for line in (tmp_path / f"data/{subset}.{side}").read_text().splitlines()
        ]
        for side in ("src", "tgt")
    )
    assert 1 < len(sources) < 60
    for alone in members:
        found = Ensemble.load([alone], text_data, beam=1).translate(sources)
        assert [result.text for result in found] == labels
    assert train(tmp_path / "data", tmp_path / "student", 1, TRANSFORMER, "--batch-size 8").is_file()


def test_a_pretrained_teachers_labels_get_subwords_of_their_own(tiny, tmp_path):
    (tmp_path / "new.txt").write_text("".join(f"{text.lower()}\n" for *_, text in clip_rows()))
    ours(
        "label", tmp_path / "new.txt", "--output", tmp_path / "data", "--path", tiny("t5"), "-s en -t de --max-len-b 6"
    )
    assert (tmp_path / "data/sentencepiece.model").is_file()
    assert train(tmp_path / "data", tmp_path / "student", 1, TRANSFORMER, "--batch-size 8").is_file()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [("--shard-id 1", "below --num-shards"), ("--min-agreement 2", "from 0 to 1")],
)
def test_bad_flags_are_refused(recordings, tmp_path, capsys, flags, cause):
    assert main(words_of(["label", recordings, "--output", tmp_path / "data", *SPEAKERS, flags])) == 1
    assert cause in capsys.readouterr().err


def test_clips_are_not_written_among_the_inputs(recordings, capsys):
    before = sorted(recordings.iterdir())
    assert main(words_of(["label", recordings, "--output", recordings, *SPEAKERS])) == 1
    assert "would be labelled again" in capsys.readouterr().err and sorted(recordings.iterdir()) == before
