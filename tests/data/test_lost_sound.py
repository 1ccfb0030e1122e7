"""No sound is lost without a warning, and no whole file is refused."""

import gc
import io
import re

import av
import numpy as np
import pytest
import soundfile
from scipy.signal import resample_poly

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.recording import read_whole

from helpers import MEMBERS, clip_rows

RATE = 16_000
CLIPS = [soundfile.read(audio, dtype="float32")[0] for _, audio, _ in clip_rows()[:6]]
SPEECH = np.concatenate(CLIPS)[: 14 * RATE]
BY_FFMPEG = {"ipod": "aac", "adts": "aac", "mpegts": "aac", "webm": "libopus", "ac3": "ac3", "flv": "aac", "avi": "mp3"}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """The bytes of the speech in each format."""
    files, path = {}, tmp_path_factory.mktemp("formats") / "speech"
    for kind in ("WAV", "W64", "CAF", "AIFF", "FLAC", "MP3", "OGG", "OGG OPUS"):
        soundfile.write(path, SPEECH, RATE, kind[4:] or None, format=kind[:4].strip())
        files[kind] = path.read_bytes()
    samples = resample_poly(SPEECH, 3, 1).astype(np.float32)[None]
    for kind, codec in BY_FFMPEG.items():
        with av.open(path, "w", kind, options={"movflags": "faststart"} if kind == "ipod" else {}) as container:
            stream = container.add_stream(codec, rate=3 * RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(samples, format="fltp", layout="mono")
            frame.rate, frame.pts = 3 * RATE, 0
            container.mux([*stream.encode(frame), *stream.encode(None)])
        files[kind] = path.read_bytes()
    del container, stream
    gc.collect()  # the encoders' threads would hang a later test's forked process
    return files


def seconds_of(content):
    audio = read_whole(io.BytesIO(content), None, 0, RATE)
    return len(audio.samples) / audio.sample_rate


def test_a_whole_file_gets_no_warning(saved, caplog):
    assert [seconds_of(content) for content in saved.values()] == pytest.approx([14] * len(saved), abs=0.1)
    assert caplog.messages == []


@pytest.mark.parametrize("stale", [(4, 40), (4,)])
def test_a_wav_whose_recorder_died_is_read_to_its_end(saved, stale):
    content = bytearray(saved["WAV"])
    for position in stale:
        content[position : position + 4] = (4 * 2 * RATE + 40 - position).to_bytes(4, "little")
    assert seconds_of(content) == 14


@pytest.mark.parametrize("kind", ["WAV", "W64", "AIFF", "ipod"])
def test_files_that_were_joined_and_cannot_be_read_as_one_are_named(saved, kind):
    with pytest.raises(EnsembleError, match=r"several files joined: its sound cannot be read at 14\.0. to 28"):
        seconds_of(saved[kind] * 2)


@pytest.mark.parametrize("kind", ["W64", "CAF", "flv"])
def test_a_cut_file_is_named(saved, kind):
    with pytest.raises(EnsembleError, match="is cut short"):
        seconds_of(saved[kind][: len(saved[kind]) // 8192 * 4096])


@pytest.mark.parametrize("zeroed", [(1 / 2, 1), (1 / 3, 2 / 3)])
@pytest.mark.parametrize("kind", ["MP3", "OGG", "OGG OPUS", "FLAC", *sorted(BY_FFMPEG.keys() - {"mpegts"})])
def test_an_unfinished_download_is_named(saved, kind, zeroed):
    start, stop = (int(share * len(saved[kind])) for share in zeroed)
    with pytest.raises(EnsembleError, match=r"is damaged|cut short"):
        seconds_of(saved[kind][:start] + bytes(stop - start) + saved[kind][stop:])


@pytest.mark.parametrize("kind", ["ipod", "adts", "mpegts", "OGG", "OGG OPUS"])
def test_a_few_bad_bytes_cost_only_their_frames_and_those_are_named(saved, caplog, kind):
    random = np.random.default_rng(0)
    for share in random.uniform(0.2, 0.8, 5):
        start = int(share * len(saved[kind]))
        damaged = saved[kind][:start] + random.bytes(100) + saved[kind][start + 100 :]
        assert seconds_of(damaged) == pytest.approx(14, abs=0.3)  # what follows keeps its time
    lost = [float(end) - float(start) for start, end in re.findall(r"([\d.]+) to ([\d.]+) s", caplog.text)]
    assert lost and max(lost) < (1.1 if "OGG" in kind else 0.3)


def test_whole_files_with_odd_headers_or_ends_are_read(saved, tmp_path):
    wav = saved["WAV"]
    assert seconds_of(wav[:4] + (len(wav) + 192).to_bytes(4, "little") + wav[8:]) == 14
    assert seconds_of(wav[:4] + b"\xff" * 4 + wav[8:40] + b"\xff" * 4 + wav[44 : 44 + 2 * 4096] + b"\1") == 0.256
    assert seconds_of(wav + b"ID3" + bytes(range(256)) * 40) == seconds_of(wav + bytes(9000)) == 14
    assert seconds_of(saved["adts"][:-50]) == pytest.approx(14, abs=0.1)  # which states no length
    soundfile.write(tmp_path / "a.aiff", SPEECH[:24_000], 8000, "GSM610")
    assert seconds_of((tmp_path / "a.aiff").read_bytes()) == pytest.approx(3, abs=0.05)


def test_two_flacs_that_were_joined_measure_as_they_decode(saved, tmp_path):
    (tmp_path / "a.flac").write_bytes(saved["FLAC"] * 2)
    assert len(read_audio(str(tmp_path / "a.flac")).samples) == 28 * RATE
    assert measure_frames(str(tmp_path / "a.flac")) == pytest.approx(2800, abs=3)


def test_a_microphone_wired_in_reverse_cancels_no_speaker(tmp_path):
    gains = [(1, 1), (1, -1), (1, 1), (1, -1), (1, -1), (0, 1)]
    turns = [np.pad(clip, 8000)[:, None] * gain for clip, gain in zip(CLIPS, gains, strict=True)]
    soundfile.write(tmp_path / "a.wav", np.concatenate(turns), RATE)
    ensemble = Ensemble.load(MEMBERS[0], beam=1)
    (result,) = ensemble.transcribe(tmp_path / "a.wav", playback=True, channels="mix")
    edges = np.cumsum(list(map(len, turns)))[:-1]
    for sound in (read_audio(str(tmp_path / "a.wav")).samples.numpy(), soundfile.read(io.BytesIO(result.playback))[0]):
        levels = [
            np.linalg.norm(turn) / np.linalg.norm(clip)
            for turn, clip in zip(np.split(sound, edges), CLIPS, strict=True)
        ]
        assert levels == pytest.approx([1, 1, 1, 1, 1, 0.5], abs=0.1)
    assert len(set(np.searchsorted(edges / RATE, [word.start for word in result.words]))) == len(turns)
