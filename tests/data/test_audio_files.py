import gc
import tracemalloc
import zipfile
from pathlib import Path

import av
import numpy as np
import pytest
import soundfile
import soxr
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import correlate, resample_poly

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.recording import read_whole
from fairseq_ensemble.features import FEATURES, Audio, FeatureConfig, FrontEnd, count_frames, extract
from fairseq_ensemble.recordings.cutting import split_at_pauses

from helpers import MEMBERS, SPEECH, clip_rows, generate, write_table

_, CLIP, TEXT = clip_rows()[1]
SAMPLES = soundfile.read(CLIP, dtype="float32")[0]


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(MEMBERS)


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options"),
    [
        ("a.WAV", 16_000, 1, {"format": "WAV", "subtype": "PCM_24"}),
        ("un été à deux.wav", 44_100, 2, {"subtype": "FLOAT"}),
        ("a.wav", 48_000, 2, {"format": "WAVEX", "subtype": "PCM_32"}),
        ("a.flac", 22_050, 1, {}),
        ("a.mp3", 32_000, 2, {"compression_level": 0}),
        ("a.opus", 48_000, 1, {"format": "OGG", "subtype": "OPUS", "compression_level": 0.5}),
        ("a.sph", 16_000, 1, {"format": "NIST"}),
    ],
)
def test_formats_rates_and_channels_give_one_transcript(ensemble, tmp_path, name, rate, channels, options):
    soundfile.write(tmp_path / name, np.tile(resample_poly(SAMPLES, rate, 16_000)[:, None], channels), rate, **options)
    assert ensemble.transcribe(tmp_path / name)[0].text == ensemble.transcribe(CLIP)[0].text


def test_real_files_of_many_kinds(real_data):
    front_end, read = FrontEnd(map(FeatureConfig, FEATURES)), 0
    for path in (real_data / "audio-formats").iterdir():
        if not path.name.startswith(("LICENSE", "SOURCE")) and soundfile.info(path).duration > 0.025:
            (features,) = front_end([read_audio(str(path))])
            assert features.isfinite().all() and len(features) == pytest.approx(measure_frames(str(path)), abs=4)
            read += 1
    assert read == 10


def write_broken(kind, folder):
    path = folder / ("bad.flac" if "flac" in kind else "bad.wav")
    if kind in ("empty", "text"):
        path.write_text("" if kind == "empty" else "not audio")
    elif kind == "raw":
        path = folder / "bad.raw"
        soundfile.write(path, SAMPLES, 16_000, "PCM_16")
    elif kind == "cut m4a":
        path = Path(encode(folder / "bad.m4a", SAMPLES, 16_000, "aac", movflags="faststart"))
        path.write_bytes(path.read_bytes()[:9000])
    elif kind != "missing":
        samples = {"short": SAMPLES[:300], "nan": np.append(SAMPLES, np.nan)}.get(kind, SAMPLES)
        soundfile.write(path, samples, 16_000, "FLOAT" if kind == "nan" else None)
        if "cut" in kind:
            path.write_bytes(path.read_bytes()[:20_000])
    return path


@pytest.mark.parametrize("read", [read_audio, measure_frames])
@pytest.mark.parametrize(
    ("kind", "message"),
    [
        ("missing", "No such file"),
        ("empty", "is empty"),
        ("text", "cannot be read"),
        ("short", "shorter than one 25 ms frame"),
        ("nan", "NaN"),
        ("raw", "no header"),
        ("cut m4a", "cut short"),
        ("cut wav", "cut short"),
        ("cut flac", "cut short"),
    ],
)
def test_bad_audio_is_named(tmp_path, read, kind, message):
    with pytest.raises(EnsembleError, match=rf"bad\..*{message}"):
        read(str(write_broken(kind, tmp_path)))


@pytest.mark.parametrize("share", [0.5, 0.95])
@pytest.mark.parametrize("kind", ["MP3", "OGG VORBIS", "OGG OPUS", "NIST", "NIST ULAW", "AIFF", "AU", "RF64"])
def test_a_cut_file_is_not_read_as_a_shorter_one(tmp_path, kind, share):
    path, (container, _, coding) = tmp_path / "clip", kind.partition(" ")
    soundfile.write(path, np.tile(SAMPLES, 3), 16_000, coding or None, format=container)
    assert len(read_audio(str(path), 16_000).samples) == 3 * len(SAMPLES)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(EnsembleError, match="clip is cut short: it has"):
        measure_frames(str(path))


def test_bad_audio_in_a_manifest_stops_the_run_before_decoding(tmp_path):
    write_table(tmp_path / "test.tsv", ("id", "audio"), ("a", CLIP), ("b", write_broken("cut flac", tmp_path)))
    with pytest.raises(EnsembleError, match=r"test.tsv, line 3: .*bad.flac"):
        generate(tmp_path, MEMBERS[:1], *SPEECH)


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("level", [0, 0.3, np.random.default_rng(0).integers(-1, 2, 44_100) / 32_768])
def test_silence_and_a_constant_give_no_words(ensemble, tmp_path, rate, level):
    soundfile.write(tmp_path / "flat.wav", (np.zeros(44_100) + level)[:rate], rate)
    silent, speech = ensemble.transcribe([tmp_path / "flat.wav", CLIP])
    assert (silent.text, silent.words) == ("", ()) and speech.text == ensemble.transcribe(CLIP)[0].text


def test_very_quiet_speech_is_not_silence(ensemble):
    assert ensemble.transcribe(SAMPLES / 1000, 16_000)[0].text == ensemble.transcribe(CLIP)[0].text


def test_opposed_channels_give_the_louder_and_others_their_mean(tmp_path):
    for other, expected in ((-0.9 * SAMPLES, SAMPLES), (0 * SAMPLES, SAMPLES / 2)):
        soundfile.write(tmp_path / "a.wav", np.stack([other, SAMPLES], axis=1), 16_000, "FLOAT")
        assert np.array_equal(read_audio(str(tmp_path / "a.wav")).samples, expected)
        assert np.array_equal(read_whole(np.stack([other, SAMPLES]), 16_000, 0, 16_000).samples, expected)


@pytest.fixture(scope="module", autouse=True)
def free_the_encoders():
    """Their threads would hang a later test's forked process."""
    yield
    gc.collect()


def encode(path, samples, rate, codec, channels=1, with_picture=False, **options):
    """By FFmpeg, which writes what libsndfile cannot."""
    with av.open(path, "w", options=options) as container:
        if with_picture:
            picture = container.add_stream("mpeg4", rate=1, width=16, height=16)
        stream = container.add_stream(codec, rate=rate, layout="mono" if channels == 1 else "stereo")
        resampled = np.tile(resample_poly(samples, rate, 16_000).astype(np.float32), (channels, 1))
        frame = av.AudioFrame.from_ndarray(resampled, format="fltp", layout=stream.layout.name)
        frame.rate, frame.pts = rate, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
        if with_picture:
            container.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
    return str(path)


def likeness(audio, samples):
    """The best correlation at any delay, since lossy encoders add one."""
    decoded = audio.at_rate(16_000).numpy()
    return correlate(decoded, samples).max() / np.linalg.norm(decoded) / np.linalg.norm(samples)


@pytest.mark.parametrize(
    ("name", "rate", "codec", "options"),
    [
        ("phone.m4a", 44_100, "aac", {}),
        ("talk.mp4", 48_000, "aac", {"channels": 2, "with_picture": True}),
        ("meeting.webm", 48_000, "libopus", {}),
    ],
)
def test_what_phones_and_meeting_tools_save(tmp_path, name, rate, codec, options):
    path = encode(tmp_path / name, SAMPLES, rate, codec, **options)
    assert likeness(read_audio(path), SAMPLES) > 0.98
    assert measure_frames(path) == pytest.approx(len(SAMPLES) / 160, abs=8)


@pytest.mark.parametrize("coding", ["GSM610", "G721_32", "IMA_ADPCM", "ULAW"])
def test_telephone_codecs(tmp_path, coding):
    narrow = resample_poly(SAMPLES, 1, 2)
    soundfile.write(tmp_path / "call.wav", narrow, 8000, coding)
    assert likeness(read_audio(str(tmp_path / "call.wav")), resample_poly(narrow, 2, 1)) > 0.95


def test_mp3s_without_a_true_length_are_read_whole(tmp_path):
    uneven = np.concatenate([np.random.default_rng(0).uniform(-0.5, 0.5, 16_000), np.zeros(48_000), SAMPLES])
    for samples in (uneven, uneven[::-1]):  # a guess from the first frames is too short, and then too long
        soundfile.write(tmp_path / "a.mp3", samples, 16_000, bitrate_mode="VARIABLE", compression_level=0)
        whole = (tmp_path / "a.mp3").read_bytes()
        other_rate = Path(encode(tmp_path / "b.mp3", samples, 44_100, "mp3", channels=2)).read_bytes()
        for content, copies in ((whole.replace(b"Xing", b"\0" * 4), 1), (whole * 2, 2), (whole + other_rate, 2)):
            (tmp_path / "c.mp3").write_bytes(content)
            assert len(read_audio(str(tmp_path / "c.mp3")).samples) == pytest.approx(copies * len(samples), abs=3000)
            assert measure_frames(str(tmp_path / "c.mp3")) == pytest.approx(copies * len(samples) / 160, abs=20)


@pytest.mark.parametrize(
    ("name", "unstate"),
    [
        ("a.flac", lambda raw: raw[:22] + bytes(4) + raw[26:]),
        ("a.wav", lambda raw: raw[:4] + b"\xff" * 4 + raw[8:40] + b"\xff" * 4 + raw[44:]),
    ],
)
def test_a_file_that_was_written_to_a_pipe(tmp_path, name, unstate):
    path = tmp_path / name
    soundfile.write(path, SAMPLES, 16_000)
    expected = read_audio(str(path)).samples, measure_frames(str(path))
    assert np.array_equal(expected[0], soundfile.read(path, dtype="float32")[0])
    path.write_bytes(unstate(path.read_bytes()))
    assert torch.equal(read_audio(str(path)).samples, expected[0]) and measure_frames(str(path)) == expected[1]


@given(
    st.integers(4000, 96_000),
    st.integers(1, 10),
    st.sampled_from(["WAV PCM_16", "WAV FLOAT", "W64 PCM_24", "AIFF PCM_16", "CAF PCM_32", "AU ULAW", "FLAC PCM_16"]),
)
def test_a_tone_survives_any_rate_channels_and_codec(tmp_path_factory, rate, channels, kind):
    def tone(sample_rate):
        return 0.5 * np.sin(2 * np.pi * 440 * np.arange(int(1.2 * sample_rate)) / sample_rate)

    path, (container, coding) = tmp_path_factory.getbasetemp() / "tone", kind.split()
    if container == "FLAC":  # its own limits
        rate, channels = min(rate, 65_535), min(channels, 8)
    soundfile.write(path, np.tile(tone(rate)[:, None], channels), rate, coding, format=container)
    resampled = read_audio(str(path), 16_000).at_rate(16_000).numpy()
    assert abs(len(resampled) - 19_200) <= 4 and measure_frames(str(path)) == count_frames(len(tone(rate)), rate)
    # µ-law's own noise is in the file, so libsndfile's reading of that is the truth.
    truth = (
        soxr.resample(soundfile.read(path, always_2d=True)[0][:, 0], rate, 16_000) if coding == "ULAW" else tone(16_000)
    )
    assert np.abs(resampled[400:18_800] - truth[400:18_800]).max() < 1e-3


def test_reading_leaves_no_threads_for_a_forked_loader_to_wait_on():
    gc.collect()
    gc.disable()
    try:
        before = len(list(Path("/proc/self/task").glob("*")))
        read_audio(str(CLIP))
        assert len(list(Path("/proc/self/task").glob("*"))) <= before
    finally:
        gc.enable()


def test_a_high_rate_costs_no_more_memory(tmp_path):
    peaks = []
    for rate in (16_000, 47_999):
        soundfile.write(tmp_path / "a.wav", np.zeros(29 * rate), rate)
        tracemalloc.start()
        read_audio(str(tmp_path / "a.wav"), 16_000)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(("rate", "channels", "message"), [(500, 1, "500 samples a second"), (8000, 65, "65 channels")])
def test_rates_and_channels_beyond_the_limits(tmp_path, rate, channels, message):
    soundfile.write(tmp_path / "a.wav", np.zeros((rate, channels)), rate)
    for read in (
        lambda: read_audio(str(tmp_path / "a.wav")),
        lambda: read_whole(np.zeros((rate, channels)), rate, 0, 16_000),
    ):
        with pytest.raises(EnsembleError, match=message):
            read()


def test_a_playlist_does_not_open_other_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    soundfile.write("other.wav", SAMPLES, 16_000)
    Path("list.wav").write_text("ffconcat version 1.0\nfile other.wav\n")
    with pytest.raises(EnsembleError, match="cannot be read"):
        read_audio("list.wav")


def test_zip_slices_and_stored_features(tmp_path, speech_data, stock_speech_members):
    np.save(tmp_path / "a.npy", extract("fbank", torch.from_numpy(SAMPLES)[None])[0].numpy())
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.write(CLIP, "a.ogg")
        archive.write(tmp_path / "a.npy", "a.npy")
    slices = [f"{tmp_path}/all.zip:{i.header_offset + 30 + len(i.filename)}:{i.file_size}" for i in archive.infolist()]
    stock = Ensemble.load(stock_speech_members, speech_data, max_len_b=5)
    scores = [result.score for result in stock.transcribe([CLIP, tmp_path / "a.npy", *slices])]
    assert scores == pytest.approx([scores[0]] * 4, abs=1e-4)
    with pytest.raises(EnsembleError, match=r"holds 80 bins of fbank, but .*mel.pt reads 80 bins of mel"):
        Ensemble.load(MEMBERS[:1]).transcribe(slices[1])
    for bad in (f"{tmp_path}/all.zip:3:100", f"{tmp_path}/all.zip:99999999:100"):
        with pytest.raises(EnsembleError, match=r"all\.zip:\d+:100"):
            read_audio(bad)


def test_a_long_recording_is_cut_in_its_pauses_and_loses_nothing():
    burst = torch.cat([torch.rand(2300) + 0.1, torch.zeros(300)])
    whole = burst.repeat(12)
    first, *rest = (Audio(block, 1000) for block in whole.split(4000))
    chunks = [chunk.samples for chunk in split_at_pauses(first, rest, limit_seconds=10, chunk_seconds=6)]
    assert torch.equal(torch.cat(chunks), whole) and max(map(len, chunks)) <= 6000
    assert all(chunk[-1] == 0 for chunk in chunks)
    assert len(list(split_at_pauses(first, rest, limit_seconds=40, chunk_seconds=6))) == 1


def test_a_path_that_the_system_refuses_is_named(tmp_path):
    with pytest.raises(EnsembleError, match=r"Cannot open .*x\.wav"):
        read_whole(tmp_path / f"{'x' * 300}.wav", None, 0, 16_000)


def test_tags_need_not_be_utf8(tmp_path):
    with soundfile.SoundFile(path := tmp_path / "tagged.wav", "w", 16_000, 1) as file:
        file.title = "cafXX"
        file.write(np.zeros(1600))
    path.write_bytes(path.read_bytes().replace(b"cafXX", b"caf\xe9\xe9"))
    assert len(read_audio(str(path)).samples) == 1600
