import gzip
import json

import numpy as np
import pytest
import soundfile

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.data.folder import FORMAT_KEY, DataFolder
from fairseq_ensemble.data.layouts.commands import file_and_channel

from helpers import ours

RATE = 8000
CALL = np.random.default_rng(0).integers(-9999, 9999, (4 * RATE, 2), np.int16)


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe/audio").mkdir(parents=True)
    soundfile.write(tmp_path / "recipe/audio/call.sph", CALL, RATE, format="NIST")
    soundfile.write(tmp_path / "recipe/audio/my talk.flac", CALL[:, 0], RATE)
    return tmp_path / "recipe"


def write(folder, files):
    """A file's contents are its text, or a list of records."""
    for name, content in files.items():
        text = content if isinstance(content, str) else "".join(json.dumps(record) + "\n" for record in content)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return folder


@pytest.fixture
def prepare(tmp_path):
    """Gives each subset's rows: the id, the audio's name, the text and the speaker."""

    def run(layout, source, flags=""):
        ours("prepare", layout, source, tmp_path / "out", f"--vocab-type none {flags}")
        subsets = {path.stem: DataFolder(path.parent).utterances(path.stem) for path in tmp_path.glob("out/*.tsv")}
        return {
            name: [(row.id, row.audio.rpartition("/")[2], row.text, row.speaker) for row in rows]
            for name, rows in subsets.items()
        }

    return run


@pytest.fixture
def refusal(tmp_path, capsys):
    def run(layout, source):
        assert main(["prepare", layout, str(source), str(tmp_path / "out"), "--vocab-type", "none"]) == 1
        assert not list(tmp_path.glob("out/*.tsv"))
        return capsys.readouterr().err

    return run


KALDI = {
    "wav.scp": "call-B /opt/kaldi/sph2pipe -f wav -p -c 2 audio/call.sph |\n"
    "call audio/call.sph\ntalk audio/my talk.flac\n",
    "segments": "a call-B 0.50 1.75\nb call 2 -1 0\nc talk 0.0 4.0\n",
    "text": "a  déjà   vu\r\nb\r\nc\tthree\r\n",
    "utt2spk": "a ann\nb bob\nc ann\n",
}


def test_kaldi_segments_become_spans(recipe, prepare, tmp_path):
    assert prepare("kaldi", write(recipe / "data/test", KALDI)) == {
        "test": [
            ("a", "call.sph#t=0.5,1.75&channel=2", "déjà vu", "ann"),
            ("b", "call.sph#t=2&channel=1", "", "bob"),
            ("c", "my talk.flac", "three", "ann"),
        ]
    }
    folder = DataFolder(tmp_path / "out")
    assert folder.config == {FORMAT_KEY: 2}
    np.testing.assert_array_equal(read_audio(folder.utterances("test")[0].audio).samples * 2**15, CALL[4000:14000, 1])


def test_kaldi_folders_with_only_a_wav_scp(recipe, prepare, tmp_path, caplog):
    scp = "talk flac -c -d -s 'audio/my talk.flac' |"
    data = write(recipe / "data", {"dev/wav.scp": scp, "test/wav.scp": scp, "sp/wav.scp": "a b |", "lang/oov.txt": ""})
    rows = [("talk", "my talk.flac", None, "")]
    assert prepare("kaldi", data, "--subsets dev,test") == {"dev": rows, "test": rows}
    assert "dev has no transcripts" in caplog.text and DataFolder(tmp_path / "out").config[FORMAT_KEY] == 1


def test_subsets_that_are_prepared_in_turn_share_a_folder(recipe, prepare, tmp_path):
    first = prepare("kaldi", write(recipe / "train", KALDI), "--vocab-type char")
    second = prepare("kaldi", write(recipe / "test", {"wav.scp": "talk audio/my talk.flac"}))
    assert second == first | {"test": [("talk", "my talk.flac", None, "")]}
    folder = DataFolder(tmp_path / "out")
    assert folder.config[FORMAT_KEY] == 2 and "é" in folder.vocabulary().symbols


def test_a_span_a_little_past_the_end_is_named_and_kept(recipe, prepare, caplog):
    data = write(recipe / "test", {"wav.scp": KALDI["wav.scp"], "segments": "a talk 3 4.3\nb talk 3 4.01"})
    assert len(prepare("kaldi", data)["test"]) == 2
    assert "segments, line 1: the span goes 0.30 s past" in caplog.text and "line 2" not in caplog.text


@pytest.mark.parametrize(
    ("name", "old", "new", "place", "cause"),
    [
        ("segments", "1.75", "4.75", "segments, line 1", "past its recording's end, at 4.00 s"),
        ("segments", "1.75", "0.25", "segments, line 1", "no span from 0.5 to 0.25"),
        ("segments", "1.75", "1,75", "segments, line 1", "a start and an end"),
        ("segments", "-1 0", "-1 2", "segments, line 2", "no channel 3"),
        ("segments", "c talk", "c walk", "segments, line 3", "no recording 'walk'"),
        ("text", "b\r\n", "", "segments, line 2", "'b' is not in"),
        ("text", "b\r\n", "b\nd four\n", "text, line 3", "'d' has no audio"),
        ("utt2spk", "c ann", "a ann", "utt2spk, line 3", "already used"),
        ("wav.scp", "my talk", "gone", "wav.scp, line 3", "no file"),
    ],
)
def test_a_bad_kaldi_line_is_named(recipe, refusal, name, old, new, place, cause):
    message = refusal("kaldi", write(recipe / "test", KALDI | {name: KALDI[name].replace(old, new)}))
    assert place in message and cause in message


def test_a_command_is_refused_and_not_run(recipe, refusal):
    message = refusal("kaldi", write(recipe / "test", {"wav.scp": f"\na touch {recipe}/ran |"}))
    assert "wav.scp, line 2: commands are never run" in message and not (recipe / "ran").exists()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("flac -cds a.flac|", ("a.flac", None)),
        ('/usr/bin/flac --decode --stdout "a b.flac" --silent |', ("a b.flac", None)),
        ("sph2pipe -f wav a.wv1 |", ("a.wv1", None)),
        ("sph2pipe a.sph -f wav -c 2 -p |", ("a.sph", 2)),
        ("sph2pipe -f wav -p -c 1 a.sph | sox -t wav - -r 16000 -t wav - |", ("a.sph", 1)),
        ("sox a.mp3 -t wav -r 16k -b 16 -e signed -c 1 - |", ("a.mp3", None)),
        ("sox -c 1 -t wavpcm -e signed-integer a.wav -t wavpcm - |", ("a.wav", None)),
        ("sox a.wav -t wav - remix 12 rate -v 16k |", ("a.wav", 12)),
    ],
)
def test_the_usual_commands_are_read(command, expected):
    assert file_and_channel(command) == expected


@pytest.mark.parametrize(
    "command",
    [
        *(f"sox a.wav -t wav - {effect} |" for effect in ("speed 0.9", "trim 1 2", "vol 2", "remix 1,2", "remix 1 2")),
        "sox -r 8000 a.wav -t wav - |",
        "sox -v 0.5 a.wav -t wav - |",
        "sox a.wav b.wav -t wav - |",
        "sox a.wav -t gsm - | sox -t gsm - -t wav - |",
        "flac -cds a.flac | sox --vol 1.3 -t wav - -t wav - |",
        "flac -cds a.flac | sox b.wav -t wav - |",
        "flac -cds --skip=100 a.flac |",
        "sph2pipe -f wav -t 1:2 a.sph |",
        "ffmpeg -i a.mp3 -f wav - |",
        "|",
    ],
)
def test_commands_that_do_more_are_refused(command):
    with pytest.raises(EnsembleError, match="never run"):
        file_and_channel(command)


def test_nemo(recipe, prepare, tmp_path):
    talk = {"audio_filepath": "../audio/my talk.flac"}
    dev = [
        talk | {"duration": 3.98, "text": "whole", "speaker": 7},
        talk | {"offset": 1.1, "duration": 2.2, "text": "a\tpart", "lang": "en"},
        {"audio_filepath": "audio/call.sph", "duration": 1, "text_filepath": "one.txt"},
    ]
    test = [{"audio_filename": str(recipe / "audio/call.sph"), "offset": 3, "duration": None, "id": 5}]
    assert prepare("nemo", write(recipe / "lists", {"dev.json": dev, "test.jsonl": test, "one.txt": "one\n"})) == {
        "dev": [
            ("../audio/my talk.flac", "my talk.flac", "whole", "7"),
            ("../audio/my talk.flac#t=1.1,3.3", "my talk.flac#t=1.1,3.3", "a part", ""),
            ("audio/call.sph", "call.sph#t=0,1", "one", ""),
        ],
        "test": [("5", "call.sph#t=3", None, "")],
    }
    assert [row.columns["lang"] for row in DataFolder(tmp_path / "out").utterances("dev")] == ["", "en", ""]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"text": "a"}', "'audio_filepath' is missing"),
        ('{"audio_filepath": "gone.wav"}', "line 2: there is no file"),
        ('{"audio_filepath": "audio/call.sph", "offset": "1,5"}', "'1,5'"),
        ('{"audio_filepath": "audio/call.sph", "offset": 1}', "has no transcript"),
        ('{"audio_filepath": "audio/call.sph", "text": "a"}', "already used"),
        ('{"audio_filepath": "audio/ca', "cut short"),
    ],
)
def test_a_bad_nemo_line_is_named(recipe, refusal, line, cause):
    write(recipe, {"dev.json": '{"audio_filepath": "audio/call.sph", "text": "a"}\n' + line})
    message = refusal("nemo", recipe / "dev.json")
    assert "dev.json, line 2" in message and cause in message


def recording(kind="file", source="audio/call.sph", channels=(0, 1), **more):
    sources = [{"type": kind, "channels": channels, "source": source}]
    return {"id": "call", "sources": sources, "sampling_rate": RATE, "num_samples": 4 * RATE, "duration": 4.0} | more


def supervision(name, start, duration, channel=1):
    fields = {"id": name, "recording_id": "call", "start": start, "duration": duration, "channel": channel}
    return fields | {"text": f"text {name}", "speaker": "ann", "custom": {"accent": "Scottish"}}


def cut(start, *supervisions, **more):
    fields = {"id": f"cut{start}", "start": start, "duration": 2.0, "channel": 1, "supervisions": supervisions}
    return fields | {"recording": recording(), "type": "MonoCut"} | more


LHOTSE_ROWS = [("a", "call.sph#t=0.5,2.5&channel=2", "text a", "ann"), ("b", "call.sph#t=3,4", "text b", "ann")]


def test_lhotse_supervisions_are_relative_to_their_cuts(recipe, prepare, tmp_path):
    cuts = [cut(0, supervision("a", 0.5, 2)), cut(2, supervision("a", -1.5, 2), supervision("b", 1, 1, [0, 1]))]
    files = {"ami_cuts_dev-a.jsonl.gz": cuts, "cuts.jsonl": [cut(1)], "ami_supervisions_dev-a.jsonl": ""}
    assert prepare("lhotse", write(recipe / "raw", files)) == {
        "dev-a": LHOTSE_ROWS,
        "raw": [("cut1", "call.sph#t=1,3&channel=2", None, "")],
    }
    assert DataFolder(tmp_path / "out").utterances("dev-a")[0].columns == {"accent": "Scottish"}


@pytest.mark.parametrize("given", ["", "ami_supervisions_test.jsonl.gz", "ami_recordings_test.jsonl.gz"])
def test_lhotse_supervisions_beside_recordings(recipe, prepare, given):
    supervisions = [supervision("a", 0.5, 2), supervision("b", 3, 1, [0, 1])]
    write(recipe, {"ami_supervisions_test.jsonl.gz": supervisions, "ami_recordings_test.jsonl.gz": [recording()]})
    assert prepare("lhotse", recipe / given) == {"test": LHOTSE_ROWS}


def test_a_lhotse_command_names_the_channel(recipe, prepare):
    source = recording("command", "sph2pipe -f wav -p -c 2 audio/call.sph", [0])
    write(recipe, {"cuts_dev.jsonl": [cut(0, supervision("a", 0.5, 2, 0), recording=source)]})
    assert prepare("lhotse", recipe) == {"dev": LHOTSE_ROWS[:1]}


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (cut(0, recording=recording(transforms=[{"name": "Speed", "kwargs": {"factor": 1.1}}])), "transform Speed"),
        (cut(0, recording=recording("url", "bucket/call.sph")), "type 'url'"),
        (cut(0, recording=recording("command", "cat audio/call.sph")), "never run"),
        (cut(0, recording=recording(channels=[0, 1, 2]), channel=[0, 1]), "channels [0, 1]"),
        ({"id": "mix", "tracks": [{"cut": cut(0)}], "type": "MixedCut"}, "MixedCut"),
        (cut(0, supervision("a", "soon", 1)), "wrong type"),
        (supervision("a", 0, 1), "no manifest of recordings"),
    ],
)
def test_lhotse_records_that_a_row_cannot_hold_are_named(recipe, refusal, record, cause):
    message = refusal("lhotse", write(recipe, {"cuts_dev.jsonl": [cut(1), record]}))
    assert "cuts_dev.jsonl, line 2" in message and cause in message


def test_a_gzip_file_that_is_cut_short_is_named(recipe, refusal):
    (recipe / "cuts.jsonl.gz").write_bytes(gzip.compress(json.dumps(cut(1)).encode())[:-20])
    assert "cuts.jsonl.gz is cut short" in refusal("lhotse", recipe)


def test_an_accent_is_found_however_it_is_composed(recipe, prepare):
    (recipe / "audio/call.sph").rename(recipe / "caf\u00e9.sph")
    assert prepare("kaldi", write(recipe, {"wav.scp": "a cafe\u0301.sph"}))["recipe"]


@pytest.mark.parametrize(
    "files",
    [
        {"metadata.csv": 'file_name,transcription\ndata/train/a.wav,"one, two"\ndata/test/b.wav,three\n'},
        {
            "data/train/metadata.csv": 'sentence,file_name\n"one, two",a.wav\n',
            "data/test/metadata.jsonl": [{"file_name": "b.wav", "text": "three"}],
        },
    ],
)
def test_audiofolder_splits(tmp_path, prepare, files):
    for name in ("data/train/a.wav", "data/test/b.wav"):
        (tmp_path / "set" / name).parent.mkdir(parents=True)
        soundfile.write(tmp_path / "set" / name, CALL, RATE)
    assert prepare("audiofolder", write(tmp_path / "set", files)) == {
        "train": [("data/train/a.wav", "a.wav", "one, two", "")],
        "test": [("data/test/b.wav", "b.wav", "three", "")],
    }


def test_an_audiofolder_without_splits_is_named_after_its_folder(recipe, prepare):
    write(recipe, {"metadata.csv": "file_name,text,speaker_id\naudio/call.sph,one,7\n"})
    assert prepare("audiofolder", recipe) == {"recipe": [("audio/call.sph", "call.sph", "one", "7")]}


@pytest.mark.parametrize(
    ("layout", "wanted"),
    [("kaldi", "wav.scp"), ("nemo", "*.json"), ("lhotse", "cuts"), ("audiofolder", "metadata.csv")],
)
def test_a_folder_in_another_layout_is_refused(recipe, refusal, layout, wanted):
    assert wanted in refusal(layout, recipe)
