"""`transcribe`, and the Python calls behind it."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.analysis import count_errors
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.ensemble.words import rate_words

from helpers import MEMBERS, TRANSLATION, clip_rows, generate, ours

_, AUDIO, TEXTS = zip(*clip_rows(), strict=True)


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(MEMBERS)


def test_a_folder_is_finished_despite_a_bad_file(ensemble, tmp_path, capsys):
    (tmp_path / "deeper").mkdir()
    good = [shutil.copy(AUDIO[0], tmp_path / "a b.OGG"), shutil.copy(AUDIO[1], tmp_path / "deeper" / "c.ogg")]
    (tmp_path / "broken.wav").write_text("RIFF")
    (tmp_path / "notes.txt").write_text("")
    assert main(["transcribe", str(tmp_path)]) == 1
    printed = capsys.readouterr()
    assert printed.out.splitlines() == [
        f"{path}\t{r.text}" for path, r in zip(good, ensemble.transcribe(good), strict=True)
    ]
    assert all(text in printed.err for text in ("know only", "broken.wav", "1 of 3 files"))


def test_json_rates_each_word(ensemble):
    record = json.loads(ours("transcribe --json", AUDIO[0]))
    (profile,) = ensemble.profiles(AUDIO[0], record["text"])
    assert [word["text"] for word in record["words"]] == record["text"].split()
    for step, word in enumerate(record["words"]):
        token = ensemble.tokens.index(f"▁{word['text']}")
        assert word["confidence"] == pytest.approx(float(profile[:, step, token].exp().mean()), abs=1e-4)
        assert word["agreement"] == pytest.approx(float((profile[:, step].argmax(1) == token).float().mean()))


def test_pieces_are_gathered_into_words():
    pieces = ["▁", "H", "I", "▁YO", "U", ""]

    def detokenize(tokens):
        return "".join(pieces[token] for token in tokens).replace("▁", " ")

    words = rate_words(torch.arange(6), np.log([0.5, 0.5, 1, 0.9, 1, 0.1]), [1, 1, 0.4, 1, 0.5, 0], detokenize)
    assert [word.text for word in words] == ["HI", "YOU"]
    assert [value for word in words for value in (word.confidence, word.agreement)] == pytest.approx(
        [0.25, 0.8, 0.9, 0.75]
    )


def test_a_long_recording_is_split_at_its_pauses(ensemble, tmp_path):
    clips = [np.pad(soundfile.read(path)[0], 2000, mode="wrap") for path in AUDIO]
    soundfile.write(tmp_path / "long.flac", np.concatenate(clips), 16_000)
    assert soundfile.info(tmp_path / "long.flac").duration > 61
    heard = ours("transcribe", tmp_path / "long.flac").split("\t")[1]
    one_by_one = " ".join(result.text for result in ensemble.transcribe(AUDIO))
    assert count_errors([" ".join(TEXTS)], [heard]).rate < count_errors([" ".join(TEXTS)], [one_by_one]).rate + 0.2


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
