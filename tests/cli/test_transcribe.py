"""`transcribe`, and the Python calls behind it."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.engine.words import rate_words
from fairseq_ensemble.recordings.cutting import split_at_pauses

from helpers import MEMBERS, TRANSLATION, clip_rows, generate, ours, run_installed

_, AUDIO, TEXTS = zip(*clip_rows(), strict=True)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(MEMBERS)


def test_a_folder_is_finished_despite_a_bad_file(ensemble, tmp_path, capsys):
    (tmp_path / "deeper").mkdir()
    good = [shutil.copy(AUDIO[0], tmp_path / "a b.OGG"), shutil.copy(AUDIO[1], tmp_path / "deeper" / "c.ogg")]
    (tmp_path / "broken.wav").write_text("RIFF")
    (tmp_path / "notes.txt").write_text("")
    assert main(["transcribe", "--ensemble", "demo", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        f"{path}\t{r.text}" for path, r in zip(good, ensemble.transcribe(good), strict=True)
    ]
    assert all(text in printed.err for text in ("broken.wav", "1 of 3 files"))


def test_json_rates_each_word(ensemble):
    record = json.loads(ours("transcribe --ensemble demo --json", AUDIO[0]))
    (profile,) = ensemble.profiles(AUDIO[0], record["text"])
    drafts = [Ensemble.load(member, beam=1).transcribe(AUDIO[0])[0].text.split() for member in MEMBERS]
    assert [word["text"] for word in record["words"]] == record["text"].split()
    for step, word in enumerate(record["words"]):
        token = ensemble.tokens.index(f"▁{word['text']}")
        assert word["confidence"] == pytest.approx(float(profile[:, step, token].exp().mean()), abs=1e-4)
        assert word["agreement"] == pytest.approx(np.mean([word["text"] in draft for draft in drafts]))


def test_pieces_are_gathered_into_words():
    pieces = ["▁", "H", "I", "▁YO", "U", ""]

    def detokenize(tokens):
        return "".join(pieces[token] for token in tokens).replace("▁", " ")

    words = rate_words(torch.arange(6), np.log([0.5, 0.5, 1, 0.9, 1, 0.1]), [1, 1, 0.4, 1, 0.5, 0], detokenize)
    assert [word.text for word in words] == ["HI", "YOU"]
    assert [value for word in words for value in (word.confidence, word.agreement)] == pytest.approx(
        [0.25, 0.8, 0.9, 0.75]
    )


def test_without_vad_a_long_recording_is_split_where_it_is_quietest(ensemble, tmp_path):
    """No two of these clips fit in one piece, so the only right cuts are the pauses between them."""
    clips = [samples for path in AUDIO if 3.3 < len(samples := soundfile.read(path)[0]) / 16_000 < 4.7]
    pause = np.zeros(3200)
    soundfile.write(
        tmp_path / "long.wav", np.concatenate([part for clip in clips for part in (pause, clip)]), 16_000, "FLOAT"
    )
    pieces = [piece.samples.numpy() for piece in split_at_pauses(read_audio(str(tmp_path / "long.wav")), [], 5.2, 5.2)]
    assert len(clips) > 5
    for piece, clip in zip(pieces, clips, strict=True):
        assert np.array_equal(np.trim_zeros(piece), np.trim_zeros(clip).astype(np.float32))
    (heard,) = ensemble.transcribe(tmp_path / "long.wav", max_seconds=5.2, vad=False)
    assert heard.text == " ".join(result.text for result in ensemble.transcribe(pieces, 16_000, vad=False))


def test_a_folder_lists_what_it_skips_and_odd_names_keep_one_line(tmp_path):
    samples = soundfile.read(AUDIO[0])
    for name in ("a.caf", "b.w64", "c.htk"):
        soundfile.write(tmp_path / name, *samples)
    for name in ("tab\there.ogg", "two\nlines.ogg", os.fsdecode(b"\xe9t\xe9.ogg")):
        shutil.copy(AUDIO[0], tmp_path / name)
    done = run_installed("fairseq-ensemble", "transcribe --path", MEMBERS[0], tmp_path)
    names, texts = zip(*(line.split("\t") for line in done.stdout.splitlines()), strict=True)
    assert [Path(name).name for name in names] == [
        "a.caf",
        "b.w64",
        r"tab\there.ogg",
        r"two\nlines.ogg",
        r"\udce9t\udce9.ogg",
    ]
    assert (
        len(set(texts)) == 1 and f"Skipped 1 files that are not named as audio, such as {tmp_path}/c.htk" in done.stderr
    )


def test_arrays_equal_files(ensemble):
    samples = soundfile.read(AUDIO[0])[0]
    arrays = [samples, torch.tensor(samples), np.stack([samples, samples]), (samples[:, None] * 2**31).astype(np.int32)]
    (expected,) = ensemble.transcribe(AUDIO[0])
    for result in ensemble.transcribe(arrays, sample_rate=16_000):
        assert result.text == expected.text and result.score == pytest.approx(expected.score, abs=1e-3)
    assert ensemble.transcribe([]) == []


def test_score_equals_the_search_and_prefers_the_truth(ensemble):
    (heard,) = ensemble.transcribe(AUDIO[0])
    same, other = ensemble.score([AUDIO[0]] * 2, [heard.text, TEXTS[1]])
    assert same.score == pytest.approx(heard.score, abs=1e-4) and other.score < same.score - 1


def test_translate_equals_generate(text_data, text_members):
    paths, sources = [text_members["lstm"], text_members["post_norm"]], (text_data.parent / "test.src").read_text()
    results = Ensemble.load(paths, text_data, combiner="geometric", beam=2).translate(sources.splitlines())
    assert [result.text for result in results] == generate(
        text_data, paths, *TRANSLATION, "--combiner geometric --beam 2"
    ).best


def test_a_sentence_that_is_too_long_is_named(text_data, text_members):
    with pytest.raises(EnsembleError, match=r"Sentence 2 has 2001 source .* the limits are 1024"):
        Ensemble.load(text_members["post_norm"], text_data).translate(["a", "b " * 2000])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ensemble: ensemble.translate("a"), "use transcribe"),
        (lambda ensemble: ensemble.transcribe(np.zeros(1000)), "sample_rate must be given"),
        (lambda ensemble: ensemble.score(AUDIO[:2], ["A"]), "1 texts for 2 inputs"),
        (lambda ensemble: ensemble.fit("dev", "bks"), "data="),
        (lambda _: Ensemble.load(MEMBERS, bean=1), "'bean' is not a flag"),
        (lambda _: Ensemble.load(MEMBERS[0], score_reference=True).transcribe(AUDIO[0]), "call Ensemble.score"),
        (lambda _: Ensemble.load(MEMBERS[0], beam=0).transcribe(AUDIO[0]), "--beam must be at least 1"),
        (lambda _: Ensemble.load(MEMBERS[0], max_tokens=10).transcribe(AUDIO[0]), "count frames"),
    ],
)
def test_wrong_calls_are_named(ensemble, call, message):
    with pytest.raises(EnsembleError, match=message):
        call(ensemble)
