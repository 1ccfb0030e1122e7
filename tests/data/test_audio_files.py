import zipfile

import numpy as np
import pytest
import soundfile
import torch
from scipy.signal import resample_poly

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.pauses import split_at_pauses
from fairseq_ensemble.features import FEATURES, Audio, FeatureConfig, FrontEnd, extract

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
    assert len(read_audio(str(path)).samples) == 3 * len(SAMPLES)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(EnsembleError, match="clip is cut short: it has"):
        measure_frames(str(path))


def test_bad_audio_in_a_manifest_stops_the_run_before_decoding(tmp_path):
    write_table(tmp_path / "test.tsv", ("id", "audio"), ("a", CLIP), ("b", write_broken("cut flac", tmp_path)))
    with pytest.raises(EnsembleError, match=r"test.tsv, line 3: .*bad.flac"):
        generate(tmp_path, MEMBERS[:1], *SPEECH)


def test_silence_ends_at_once(ensemble):
    (result,) = ensemble.transcribe(np.zeros(48_000), sample_rate=16_000)
    assert np.isfinite(result.score) and len(result.text.split()) < 20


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
    pieces = [piece.samples for piece in split_at_pauses(first, rest, limit_seconds=10, piece_seconds=6)]
    assert torch.equal(torch.cat(pieces), whole) and max(map(len, pieces)) <= 6000
    assert all(piece[-1] == 0 for piece in pieces)
    assert len(list(split_at_pauses(first, rest, limit_seconds=40, piece_seconds=6))) == 1
