"""The clock, the tracks and the channels of the files that people bring."""

import gc
import io
import json
import os
import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import soundfile
import srt
import torch
import webvtt
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import correlate, fftconvolve

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.locations import audio_files
from fairseq_ensemble.data.recording import open_recording
from fairseq_ensemble.features.voice import FRAME, run_silero
from fairseq_ensemble.recordings.channels import SoundChoice

from helpers import MEMBERS, clip_rows, joined, ours, write_table
from media_files import CONTAINERS, RATE, write_video

_, FILES, _ = zip(*clip_rows()[:8], strict=True)
CLIPS = [soundfile.read(file, dtype="float32")[0] for file in FILES]
PAIR = ("--path", [joined(MEMBERS[:2])])
containers = st.sampled_from(sorted(CONTAINERS))
two_clips = st.permutations(CLIPS).map(lambda clips: clips[:2])


@pytest.fixture(scope="module")
def ensemble():
    yield Ensemble.load(MEMBERS[:2])
    gc.collect()  # the encoders' threads would hang a later test's forked process


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("videos")


def read_channels(source, **choice):
    """The samples of each channel that is transcribed apart."""
    with open_recording(source, RATE, 0) as recording:
        by_channel = SoundChoice(**choice).read(recording, RATE)
        return {channel: torch.cat([block.samples for block in blocks]).numpy() for channel, blocks in by_channel}


def find(clip, samples):
    """When the clip starts, or None if it is not there."""
    match = correlate(np.pad(samples, RATE), clip, "valid") / np.square(clip).sum()
    return match.argmax() / RATE - 1 if match.max() > 0.4 else None


def side_by_side(*channels):
    """From each channel's start in seconds, and its samples."""
    padded = [np.pad(samples, (round(start * RATE), 0)) for start, samples in channels]
    return np.stack([np.pad(samples, (0, max(map(len, padded)) - len(samples))) for samples in padded], 1)


@settings(max_examples=20)
@given(containers, two_clips, st.sampled_from([0, 0.4, 4, 12.5]), st.sampled_from([0.6, 6, 31]))
def test_sound_is_where_the_container_has_it(folder, suffix, clips, start, gap):
    starts = [start, start + len(clips[0]) / RATE + gap]
    (samples,) = read_channels(write_video(folder / f"a.{suffix}", list(zip(starts, clips, strict=True)))).values()
    assert [find(clip, samples) for clip in clips] == pytest.approx(starts, abs=0.1)


@settings(max_examples=15)
@given(containers, two_clips, st.integers(0, 2), st.integers(0, 2))
def test_the_default_track_is_read_unless_it_has_no_speech(folder, suffix, clips, default, silent):
    sounds = [*clips[:silent], np.zeros(RATE, np.float32), *clips[silent:]]
    path = write_video(folder / f"a.{suffix}", *([(0, sound)] for sound in sounds), default=default)
    default = 0 if suffix == "ts" else default  # which has no such flag
    assert find(clips[0] if default == silent else sounds[default], read_channels(path)[None]) is not None
    last = 2 if silent != 2 else 1
    assert find(clips[1], read_channels(path, track=last + 1)[None]) is not None


@settings(max_examples=20)
@given(containers, two_clips, st.sampled_from([0, 1, 7]), st.sampled_from([0.3, 1]))
def test_different_speech_is_kept_apart(folder, suffix, clips, start, gain):
    call = side_by_side((0, clips[0]), (start, gain * clips[1]))
    by_channel = read_channels(write_video(folder / f"a.{suffix}", [(0, call)]))
    assert list(by_channel) == [1, 2]
    assert [find(clips[0], by_channel[1]), find(gain * clips[1], by_channel[2])] == pytest.approx([0, start], abs=0.1)
    assert find(clips[0], by_channel[2]) is None


@given(
    st.sampled_from(CLIPS), st.integers(0, 99), st.sampled_from([0.03, 0.5, -1]), st.integers(0, 3000), st.booleans()
)
def test_one_speech_from_two_microphones_is_mixed(clip, seed, gain, delay, in_a_hall):
    random = np.random.default_rng(seed)

    def at_a_microphone():
        echoes = 0.04 * random.standard_normal(8000) * np.logspace(0, -3, 8000) * in_a_hall
        sound = np.pad(clip, (0, 7999)) + fftconvolve(clip, echoes)
        return sound + 0.2 * sound.std() * random.standard_normal(len(sound))

    assert list(read_channels(side_by_side((0, at_a_microphone()), (delay / RATE, gain * at_a_microphone())))) == [None]


@pytest.mark.parametrize(("leak", "delay"), [(0.01, 0), (0.05, 0.2)])
def test_what_leaks_between_channels_is_not_transcribed_twice(ensemble, leak, delay):
    call = side_by_side((0, CLIPS[0]), (len(CLIPS[0]) / RATE + 1, CLIPS[1]))
    leaking = call + leak * np.roll(call[:, ::-1], round(delay * RATE), 0)
    clean, found = ensemble.transcribe([call, leaking], RATE)
    assert [(word.channel, word.text) for word in found.words] == [(word.channel, word.text) for word in clean.words]


def test_every_format_carries_the_channel(tmp_path):
    soundfile.write(call := tmp_path / "call.wav", side_by_side((0.5, CLIPS[0]), (0, CLIPS[1])), RATE)
    record = json.loads(ours("transcribe", call, *PAIR, "--json"))
    for channel in (1, 2):
        alone = json.loads(ours("transcribe", call, *PAIR, f"--json --channels {channel}"))
        assert (
            alone["text"] == " ".join(part["text"] for part in record["segments"] if part["channel"] == channel) != ""
        )
        assert alone["text"].split() == [word["text"] for word in record["words"] if word["channel"] == channel]
    cues = srt.parse(ours("transcribe", call, *PAIR, "--format srt"))
    assert {cue.content[:11] for cue in cues} == {"[Channel 1]", "[Channel 2]"}
    assert {cue.voice for cue in webvtt.from_string(ours("transcribe", call, *PAIR, "--format vtt"))} == {
        "Channel 1",
        "Channel 2",
    }
    assert {line.split()[1] for line in ours("transcribe", call, *PAIR, "--format ctm").splitlines()} == {"1", "2"}
    mixed = json.loads(ours("transcribe", call, *PAIR, "--json --channels mix"))
    assert {word["channel"] for word in mixed["words"]} == {None}


def test_labels_are_cut_from_their_own_channels(tmp_path):
    soundfile.write(call := tmp_path / "call.wav", side_by_side((0, CLIPS[0]), (0, CLIPS[1])), RATE)
    ours("label", call, *PAIR, "--min-agreement 0 --vocab-type char --output", tmp_path / "out")
    saved = [soundfile.read(path)[0] for path in tmp_path.glob("out/clips/*/*.flac")]
    holds = sorted([find(clip[: 2 * RATE], samples) is not None for clip in CLIPS[:2]] for samples in saved)
    assert holds == [[False, True], [True, False]]


def test_subtitles_follow_the_clock_and_other_tracks_are_named(tmp_path, caplog):
    path = write_video(tmp_path / "talk.ts", [(10, np.zeros(RATE, np.float32))], [(10, CLIPS[0])])
    late, plain = (next(srt.parse(ours("transcribe", file, *PAIR, "--format srt"))) for file in (path, FILES[0]))
    assert (late.start - plain.start).total_seconds() == pytest.approx(10, abs=0.15)
    assert "reading track 2, because the default has no speech. Give --track for another: 1." in caplog.text


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"track": 2}, "no track 2"),
        ({"channels": 2}, "no channel 2"),
        ({"track": 0}, "at least 1"),
        ({"channels": "left"}, "auto, mix"),
    ],
)
def test_a_track_or_channel_that_is_not_there_is_refused(ensemble, choice, message):
    with pytest.raises(EnsembleError, match=message):
        ensemble.transcribe(FILES[0], **choice)


@pytest.mark.parametrize("share", [0.5, 0.97])
@pytest.mark.parametrize("suffix", ["mkv", "webm"])
def test_a_cut_matroska_file_is_named(tmp_path, suffix, share):
    path = write_video(tmp_path / f"a.{suffix}", [(0, np.concatenate(CLIPS[:3]))])
    assert measure_frames(str(path)) > 0
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(EnsembleError, match="is cut short: it has"):
        read_audio(str(path))


@pytest.mark.parametrize("scale", [2**15, 2**31])
def test_floats_at_an_integers_scale_are_brought_back(tmp_path, scale):
    samples = np.pad(0.9 * CLIPS[0] / abs(CLIPS[0]).max(), (3 * RATE, 0))
    soundfile.write(tmp_path / "a.wav", scale * samples, RATE, "FLOAT")
    for source in (tmp_path / "a.wav", scale * samples):
        assert np.array_equal(read_channels(source)[None], samples)


def test_file_objects_and_pipes_read_as_files_do(ensemble, tmp_path):
    video = write_video(tmp_path / "a.mp4", [(0, CLIPS[0])])
    os.mkfifo(pipe := tmp_path / "pipe")
    (writer := threading.Thread(target=pipe.write_bytes, args=[video.read_bytes()])).start()
    with video.open("rb") as file:
        found = ensemble.transcribe([video, file, io.BytesIO(video.read_bytes()), pipe])
    writer.join()
    assert {result.text for result in found} == {ensemble.transcribe(io.BytesIO(video.read_bytes()))[0].text} != {""}
    with video.open() as file, pytest.raises(EnsembleError, match=r"a\.mp4 was opened as text"):
        ensemble.transcribe(file)


def test_standard_input_never_takes_an_earlier_transcripts_name(tmp_path, monkeypatch):
    for file in FILES[:2]:
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(file.read_bytes())))
        ours("transcribe -", *PAIR, "--output-dir", tmp_path)
    texts = [line.split("\t")[1] + "\n" for line in ours("transcribe", *FILES[:2], *PAIR).splitlines()]
    assert [(tmp_path / name).read_text() for name in ("stdin.txt", "stdin-2.txt")] == texts


def test_linked_folders_are_followed_once_and_bins_are_not(tmp_path):
    for name in ("in/a.wav", "in/.Trash/b.wav", "in/$RECYCLE.BIN/c.wav", "elsewhere/d.ts", "outside.wav"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    for name, target in (("link", "elsewhere"), ("loop", "in"), ("up", "."), ("self.wav", "in/self.wav")):
        (tmp_path / "in" / name).symlink_to(tmp_path / target)
    found = audio_files(str(tmp_path / "in"))
    assert found == [str(tmp_path / "in" / name) for name in ("a.wav", "link/d.ts", "self.wav")]


def test_a_row_that_is_too_long_is_refused_in_little_memory(tmp_path):
    soundfile.write(tmp_path / "long.flac", np.zeros(1200 * RATE, np.int16), RATE)
    write_table(tmp_path / "test.tsv", ("audio",), ("long.flac",))
    ensemble = Ensemble.load(MEMBERS[0], tmp_path)
    tracemalloc.start()
    with pytest.raises(EnsembleError, match="6000"):
        ensemble.decode("test")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1200 * RATE  # a quarter of its samples


def test_the_detector_equals_sileros_own(tmp_path):
    frames = torch.from_numpy(np.concatenate(CLIPS)[: 600 * FRAME]).view(-1, FRAME)
    np.save(tmp_path / "frames.npy", frames)
    script = (
        "import sys, numpy, torch, silero_vad; frames = torch.from_numpy(numpy.load(sys.argv[1]))\n"
        "numpy.save(sys.argv[1], silero_vad.load_silero_vad().audio_forward(frames.flatten(), 16000)[0])"
    )
    if not hasattr(torch.jit, "load"):
        pytest.skip("Silero's own model needs TorchScript")
    subprocess.run([sys.executable, "-c", script, tmp_path / "frames.npy"], check=True, capture_output=True)
    assert run_silero(frames).numpy() == pytest.approx(np.load(tmp_path / "frames.npy"), abs=1e-3)
