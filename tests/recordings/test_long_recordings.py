"""Cutting, word times and output files, with the demo's members and clips."""

import json
import shutil
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.features import Audio
from fairseq_ensemble.recordings.cutting import Lengths, cut_into_chunks
from fairseq_ensemble.recordings.hallucinations import HallucinationEvidence, outside_loops
from fairseq_ensemble.recordings.word_times import attention_times, ctc_times

from helpers import MEMBERS, clip_rows, joined, ours, words_of, write_table

RATE = 16_000
_, FILES, TEXTS = zip(*clip_rows()[:12], strict=True)
PAIR = ("--path", [joined(MEMBERS[:2])])


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(MEMBERS[:3])


@pytest.fixture(scope="module")
def clips():
    return [soundfile.read(file, dtype="float32")[0] for file in FILES]


def hiss(seconds, level=1e-4):
    return level * np.random.default_rng(0).standard_normal(round(seconds * RATE), np.float32)


def in_turn(clips, pause=1.0):
    """The samples, and each clip's span."""
    parts = [part for clip in clips for part in (hiss(pause), clip)]
    return np.concatenate(parts), np.cumsum(list(map(len, parts))).reshape(-1, 2) / RATE


def times(result):
    return np.array([(word.start, word.end) for word in result.words])


def test_joined_clips_read_as_they_do_alone_with_each_word_inside_its_clip(ensemble, clips):
    samples, spans = in_turn(clips)
    (whole,), alone = ensemble.transcribe(samples, RATE), ensemble.transcribe(clips, RATE)
    errors = count_errors([" ".join(TEXTS)] * 2, [whole.text, " ".join(result.text for result in alone)]).errors
    assert errors[0] <= errors[1] + 2
    assert all(any(start - 0.04 <= first <= last <= end + 0.04 for start, end in spans) for first, last in times(whole))
    assert all(earlier.end <= later.start for earlier, later in pairwise(whole.words))
    assert " ".join(segment.text for segment in whole.segments) == whole.text


@pytest.mark.parametrize("aligner", ["auto", "attention"])
def test_moving_the_audio_moves_the_times(ensemble, clips, aligner):
    samples, _ = in_turn(clips[:5])
    plain, moved = ensemble.transcribe([samples, np.concatenate([hiss(1.23), samples])], RATE, aligner=aligner)
    assert plain.text == moved.text
    assert np.abs(times(moved) - times(plain) - 1.23).max() <= 0.04


def test_silence_and_noise_have_no_words_and_quiet_speech_has(ensemble, clips):
    interrupted, spans = in_turn([clips[0], hiss(60, 0.05), clips[1]])
    found = ensemble.transcribe([np.zeros(5 * RATE), hiss(5, 0.1), interrupted, clips[0] / 100, clips[0]], RATE)
    assert found[0].text == found[1].text == ""
    assert len(found[2].segments) == 2 and not any(spans[1, 0] < word.start < spans[1, 1] for word in found[2].words)
    assert len(found[3].words) == len(found[4].words) > 0


@pytest.mark.parametrize("block_seconds", [1, 7, 100])
def test_speech_without_pauses_is_covered_once_by_short_chunks(clips, block_seconds):
    samples = torch.from_numpy(np.concatenate([clip[RATE // 2 : -RATE // 2] for clip in clips]))
    blocks = (Audio(block, RATE) for block in samples.split(block_seconds * RATE))
    chunks = list(cut_into_chunks(blocks, Lengths(whole=2, chunk=2, pause=1)))
    assert any(chunk.overlaps for chunk in chunks) and all(len(chunk.audio.samples) <= 2 * RATE for chunk in chunks)
    assert all(earlier.span[1] <= later.span[0] + 1e-3 for earlier, later in pairwise(chunks))
    assert sum(chunk.span[1] - chunk.span[0] for chunk in chunks) > 0.97 * len(samples) / RATE


@pytest.mark.parametrize(
    ("evidence", "is_hallucination"),
    [
        (HallucinationEvidence("thank you", -0.9, 0.99, no_speech=0.9), True),
        (HallucinationEvidence("thank you", -0.1, 0.6, no_speech=0.9), False),
        (HallucinationEvidence("thank you", -0.1, 0.6, ctc_text=""), True),
        (HallucinationEvidence("thank you", -0.9, 0.99, ctc_text=""), False),
        (HallucinationEvidence("ha ha ha ha", -0.9, 0.6, ctc_text="well then"), True),
        (HallucinationEvidence("ugh", -1.2, 0.75, ctc_text="oh"), True),
        (HallucinationEvidence("oh", -1.2, 0.75, ctc_text="oh"), False),
        (HallucinationEvidence("1843", -0.1, 0.6, ctc_text="eighteen forty three"), False),
        (HallucinationEvidence("do not", -0.1, 0.6, ctc_text="do not", is_unshared=True), True),
        (HallucinationEvidence("yeah", -0.1, 0.8, ctc_text="yeah", is_unshared=True), False),
        (HallucinationEvidence("woof woof", -0.1, 0.6, is_only_a_loop=True), True),
        (HallucinationEvidence("no no", -0.1, 0.6, ctc_text="no no", is_only_a_loop=True), False),
    ],
)
def test_it_takes_two_signs_to_drop_a_text(evidence, is_hallucination):
    assert evidence.is_hallucination == is_hallucination


def test_a_loop_is_cut_to_one_round_and_a_short_repeat_stays():
    assert outside_loops([9, *[1, 2, 3] * 10, 8]) == [0, 1, 2, 3, 31]
    assert outside_loops([5, 5, 5, 5, 6]) == [0, 1, 2, 3, 4]


def test_attention_gives_each_word_the_stretch_that_it_looks_at():
    attention = torch.zeros(4, 20)
    for token, (start, end) in enumerate([(0, 4), (4, 10), (10, 17), (17, 20)]):
        attention[token, start:end] = 1 / (end - start)
    assert attention_times(attention, [[0, 1], [2]], 0.1) == pytest.approx(np.array([[0, 1], [1, 1.7]]), abs=0.101)


def test_ctc_gives_a_word_that_it_cannot_spell_the_frames_between_its_neighbours():
    path = torch.tensor([0] * 5 + [4] * 5 + [0] * 10 + [6] * 10 + [0] * 10 + [5] * 5 + [0] * 5)
    (first, number, last), _ = ctc_times((9 * torch.eye(7)[path]).softmax(1), [[4], [], [5]], 1.0, [b"a"] * 7)
    assert first[0] < 0.15 < first[1] and number[0] < 0.5 < number[1] and last[0] < 0.85 < last[1]
    assert first[0] < number[0] < last[0]


def test_a_word_ends_with_its_letters_though_its_stop_fires_late():
    path = torch.tensor([0] * 5 + [4] + [0] * 34 + [6] + [0] * 4 + [5] + [0] * 4)
    (first, second), _ = ctc_times((9 * torch.eye(7)[path]).softmax(1), [[4, 6], [5]], 1.0, [b"a"] * 6 + [b"."])
    assert first[1] < 0.3 and second[0] > 0.8


def test_a_folder_keeps_equal_stems_apart_and_resumes(tmp_path, capsys):
    for index, name in enumerate(("a/talk.ogg", "b/talk.ogg")):
        (tmp_path / "in" / name).parent.mkdir(parents=True)
        shutil.copy(FILES[index], tmp_path / "in" / name)
    command = ("transcribe", tmp_path / "in", *PAIR, "--format srt --output-dir", tmp_path / "out")
    ours(*command)
    written = {path: path.read_text() for path in sorted(tmp_path.glob("out/*.srt"))}
    assert len(set(written.values())) == 2
    min(written).unlink()
    ours(*command)
    assert "1 of 2 files are transcribed already" in capsys.readouterr().err
    assert {path: path.read_text() for path in written} == written


def test_a_file_that_it_did_not_write_is_not_replaced(tmp_path, capsys):
    audio, notes = shutil.copy(FILES[0], tmp_path / "talk.ogg"), tmp_path / "talk.txt"
    notes.write_text("mine")
    assert main(words_of(["transcribe", audio, *PAIR, "--output-dir", tmp_path])) == 1
    assert "did not write it" in capsys.readouterr().err and notes.read_text() == "mine"


def test_compare_reads_the_ctm(tmp_path):
    (tmp_path / "timed.ctm").write_text(ours("transcribe", *FILES[:3], *PAIR, "--format ctm"))
    records = list(map(json.loads, ours("transcribe", *FILES[:3], *PAIR, "--json").splitlines()))
    rows = [(name, record["text"]) for (name, *_), record in zip(clip_rows(), records, strict=False)]
    write_table(tmp_path / "texts.tsv", ("id", "text"), *rows)
    ours(
        "compare --references",
        tmp_path / "texts.tsv",
        "--hypotheses",
        tmp_path / "timed.ctm",
        tmp_path / "texts.tsv",
        "--output",
        tmp_path / "r",
    )
    assert json.loads((tmp_path / "r/results.json").read_text())["tests"][0]["rows"][0]["scores"]["wer"] == 0


def test_a_silent_video_and_a_damaged_file_are_named_and_the_rest_finish(clips, tmp_path, capsys):
    with av.open(tmp_path / "mute.mp4", "w") as video:
        stream = video.add_stream("mpeg4", width=32, height=32)
        video.mux([*stream.encode(av.VideoFrame(32, 32, "yuv420p")), *stream.encode()])
    soundfile.write(tmp_path / "cut.flac", np.concatenate(clips), RATE)
    whole = (tmp_path / "cut.flac").read_bytes()
    (tmp_path / "cut.flac").write_bytes(whole[: len(whole) // 2] + bytes(len(whole) // 2))
    shutil.copy(FILES[0], tmp_path / "good.ogg")
    assert main(words_of(["transcribe", tmp_path, *PAIR, "--output-dir", tmp_path / "out"])) == 1
    error = capsys.readouterr().err
    assert all(text in error for text in ("mute.mp4", "cut.flac", "2 of 3 files"))
    assert [path.name for path in tmp_path.glob("out/*.txt")] == ["good.txt"]
