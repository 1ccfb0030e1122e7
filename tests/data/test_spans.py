import base64
import io
import math
import shutil
from itertools import pairwise

import av
import numpy as np
import pytest
import soundfile
import soxr

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.analysis.references import References
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.comparison import differences
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.locations import join_location, split_location
from fairseq_ensemble.data.timeline import Timeline

from helpers import MEMBERS, SPEECH, TINY, clip_rows, generate, joined, ours, train, write_table
from media_files import RATE, write_video

ROWS = clip_rows()[:8]
CLIPS = [read_audio(str(audio)).at_rate(RATE).numpy() for _, audio, _ in ROWS]
SPEECH_12_SECONDS = np.resize(np.concatenate(CLIPS), 12 * RATE)
STEREO = np.stack([SPEECH_12_SECONDS, SPEECH_12_SECONDS[::-1]], axis=1)
SOUNDFILE_OPTIONS = {
    "a.wav": {},
    "float.wav": {"subtype": "FLOAT"},
    "adpcm.wav": {"subtype": "IMA_ADPCM"},
    "a.flac": {},
    "a.sph": {"format": "NIST"},
    "ulaw.sph": {"format": "NIST", "subtype": "ULAW"},
    "a.mp3": {},
    "a.opus": {"format": "OGG", "subtype": "OPUS"},
}


def write(path):
    if path.name in SOUNDFILE_OPTIONS:
        soundfile.write(path, SPEECH_12_SECONDS, RATE, **SOUNDFILE_OPTIONS[path.name])
        return path
    with av.open(path, "w") as container:  # AAC's noise substitution is random, so it would differ after a seek
        stream = container.add_stream("aac", rate=RATE, layout="mono", options={"aac_pns": "0"})
        frame = av.AudioFrame.from_ndarray(SPEECH_12_SECONDS[None], format="fltp", layout="mono")
        frame.rate, frame.pts = RATE, 0
        container.mux([*stream.encode(frame), *stream.encode(None)])
    return path


def samples_at(location):
    return read_audio(str(location)).samples.numpy()


@pytest.mark.parametrize("span", [None, (0, 2), (1.5, 3.25), (10, math.inf), (0.000062, 3600.123456)])
@pytest.mark.parametrize("channel", [None, 2])
def test_a_location_splits_into_what_was_joined(span, channel):
    assert split_location(join_location("take #1.wav", span, channel)) == ("take #1.wav", span, channel)


def test_a_file_that_is_named_like_a_span_is_read_whole(tmp_path):
    whole = write(tmp_path / "a.wav")
    assert len(samples_at(f"{whole}#t=1,2")) == RATE
    assert len(samples_at(shutil.copy(whole, f"{whole}#t=1,2"))) == 12 * RATE


@pytest.mark.parametrize("name", [*SOUNDFILE_OPTIONS, "a.m4a"])
def test_a_span_equals_that_slice_of_the_whole(tmp_path, name):
    whole = read_audio(str(path := write(tmp_path / name)))
    for start, end in [(0, 0.5), (0.3, 2), (1.001, 2), (1.05, 2), (2.01, 3), (7.654321, 9.87), (10.5, math.inf)]:
        expected = whole.samples.numpy()[round(start * whole.sample_rate) : round(min(end, 99) * whole.sample_rate)]
        np.testing.assert_allclose(samples_at(join_location(str(path), (start, end))), expected, atol=1e-4)


@pytest.mark.parametrize("name", ["a.wav", "float.wav", "a.flac", "a.sph", "a.mp3", "a.opus", "a.m4a"])
def test_a_late_span_is_not_decoded_from_the_start(tmp_path, monkeypatch, name):
    times, add_frame = [], Timeline.add_frame
    monkeypatch.setattr(Timeline, "add_frame", lambda self, frame: (times.append(frame.time), add_frame(self, frame)))
    samples_at(f"{write(tmp_path / name)}#t=8,8.5")
    assert min(times) > 5 and max(times) < 11


def test_a_span_of_a_video_is_on_its_clock(tmp_path):
    video = write_video(tmp_path / "late.mkv", [(3, SPEECH_12_SECONDS)])
    np.testing.assert_allclose(samples_at(f"{video}#t=2,4"), np.pad(SPEECH_12_SECONDS[:RATE], (RATE, 0)), atol=1e-3)
    np.testing.assert_allclose(samples_at(f"{video}#t=9,10"), SPEECH_12_SECONDS[6 * RATE : 7 * RATE], atol=1e-3)


def test_a_channel_is_picked_and_then_resampled(tmp_path):
    soundfile.write(path := tmp_path / "call.wav", STEREO, RATE, "FLOAT")
    np.testing.assert_array_equal(samples_at(f"{path}#channel=2"), STEREO[:, 1])
    assert measure_frames(f"{path}#channel=2") == measure_frames(str(path))
    halved = read_audio(f"{path}#t=3,5&channel=1", RATE // 2).samples
    np.testing.assert_allclose(halved, soxr.resample(STEREO[3 * RATE : 5 * RATE, 0], RATE, RATE // 2), atol=1e-5)


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.sph", "a.mp3", "a.opus", "a.m4a"])
def test_a_span_past_the_end_is_refused_unless_it_is_close(tmp_path, name):
    path = write(tmp_path / name)
    assert measure_frames(f"{path}#t=11,12.3") == pytest.approx(98, abs=4)
    for times in ("11,13", "12.2,12.4", "500,501", "500", "9" * 30):
        with pytest.raises(EnsembleError, match=f"#t={times} goes past its recording's end"):
            measure_frames(f"{path}#t={times}")


@pytest.mark.parametrize(
    ("fragment", "cause"),
    [
        ("t=3,1", "no span from 3 to 1"),
        ("channel=0", "counted from 1"),
        ("channel=2", "no channel 2"),
        ("t=1,1.01", "25 ms"),
    ],
)
def test_an_impossible_part_is_refused(tmp_path, fragment, cause):
    with pytest.raises(EnsembleError, match=cause):
        measure_frames(f"{write(tmp_path / 'a.wav')}#{fragment}")


def test_stored_features_have_no_spans(tmp_path):
    np.save(tmp_path / "a.npy", np.ones((300, 80)))
    with pytest.raises(EnsembleError, match="no spans"):
        measure_frames(f"{tmp_path}/a.npy#t=1,2")


@pytest.fixture
def folders(tmp_path):
    """The same clips as files, and as spans of the second channel of one recording."""
    (files := tmp_path / "files").mkdir()
    (spans := tmp_path / "spans").mkdir()
    speech, edges = np.concatenate(CLIPS), np.cumsum([0, *map(len, CLIPS)]) / RATE
    soundfile.write(spans / "talk.wav", np.stack([speech[::-1], speech], axis=1), RATE)
    for index, clip in enumerate(CLIPS):
        soundfile.write(files / f"{index}.wav", clip, RATE)
    parts = [join_location("talk.wav", span, 2) for span in pairwise(edges)]
    for folder, audio in ((files, [f"{index}.wav" for index in range(len(CLIPS))]), (spans, parts)):
        rows = [(name, location, text) for (name, _, text), location in zip(ROWS, audio, strict=True)]
        write_table(folder / "test.tsv", ("id", "audio", "tgt_text"), *rows)
    return files, spans


def test_spans_decode_as_their_clips_do(folders):
    for folder in folders:
        ours("decode", folder, "--path", MEMBERS[0], "--beam 1 --output", folder / "out.jsonl")
    of_files, of_spans = ((folder / "out.jsonl").read_text() for folder in folders)
    assert of_spans == of_files and len(of_spans.splitlines()) == len(ROWS)


def test_fairseq_generate_reads_spans(folders):
    of_files, of_spans = (generate(folder, MEMBERS[:1], *SPEECH, "--beam 1") for folder in folders)
    assert of_spans.texts == of_files.texts


def test_each_span_has_its_own_cached_features(folders, tmp_path):
    rows = [line.split("\t") for line in (folders[1] / "test.tsv").read_text().splitlines()]
    subsets = ["subset", *["train"] * 6, "dev", "dev"]
    table = write_table(folders[1] / "all.tsv", *((*row, name) for row, name in zip(rows, subsets, strict=True)))
    ours("prepare table", table, data := tmp_path / "data")
    train(data, tmp_path / "member", 1, *TINY)
    assert len(list(data.rglob("*.npz"))) >= 6


def test_decode_names_a_span_past_the_end_and_writes_nothing(folders, tmp_path, capsys):
    with (folders[1] / "test.tsv").open("a") as manifest:
        manifest.write("late\ttalk.wav#t=1,999\tONE\n")
    assert (
        main(["decode", str(folders[1]), "--path", joined(MEMBERS[:1]), "--output", str(tmp_path / "out.jsonl")]) == 1
    )
    assert "test.tsv, line 10" in capsys.readouterr().err and not (tmp_path / "out.jsonl").exists()


def test_label_cuts_clips_from_a_span_and_keeps_them_private(folders, tmp_path):
    (talk := folders[1] / "talk.wav").chmod(0o600)
    spans = [f"{folders[1]}/{line.split()[1]}" for line in (folders[1] / "test.tsv").read_text().splitlines()[1:4]]
    ours("label", spans, "--path", [joined(MEMBERS[:2])], "--beam 1 --min-agreement 0 --output", tmp_path / "labelled")
    clips = list(tmp_path.glob("labelled/clips/*/*.flac"))
    assert len(clips) >= 3 and {clip.stat().st_mode for clip in clips} == {talk.stat().st_mode}


def test_a_report_plays_only_the_span(tmp_path, monkeypatch):
    monkeypatch.setattr(differences, "_MAX_SECONDS", 2)
    audio = [f"{write(tmp_path / 'a.wav')}#t={times}" for times in ("3,4.5", "6,8")]
    references = References(ids=["a", "b"], texts=["", ""], columns={}, audio=audio)
    embedded, linked = differences._sounds_of(references, [0, 1], tmp_path).values()
    mp3 = base64.b64decode(embedded["src"].partition(",")[2])
    assert soundfile.info(io.BytesIO(mp3)).duration == pytest.approx(1.5, abs=0.15)
    assert linked == {"src": "a.wav", "offset": -6, "start": 0, "end": 2}
