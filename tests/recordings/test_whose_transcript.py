"""An output belongs to the speech and the settings that made it, and not to a path."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.recordings.transcript_folder import JOURNAL, distinct_names
from fairseq_ensemble.support import registry
from fairseq_ensemble.support.files import checksum_of
from fairseq_ensemble.transcripts import compare_files

from helpers import MEMBERS, clip_rows, joined, ours, words_of

_, FILES, _ = zip(*clip_rows(), strict=True)
CLIPS = [np.pad(samples := soundfile.read(file)[0], (0, 6 * 16_000 - len(samples))) for file in FILES[:3]]
QUICK = ("--path", MEMBERS[0], "--beam 1")


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def record(name, samples):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(name, samples, 16_000)
    os.utime(name, (0, 0))  # as from a recorder with no clock


def transcribe(*arguments):
    ours("transcribe", *arguments, *QUICK, "--output-dir out")
    return {path.name: path.read_text() for path in Path("out").glob("[!.]*.*")}


def wer(references, hypotheses, output="report"):
    return compare_files(references, hypotheses, output).tests[0].rows[0].scores["wer"]


def test_other_speech_of_the_same_path_size_and_time_replaces_nothing(capsys):
    record("card/R1.wav", CLIPS[0])
    first = transcribe("card --format text,srt")
    record("card/R1.wav", CLIPS[1])
    both = transcribe("card")
    assert both.items() > first.items() and both["card-R1.txt"] != first["R1.txt"]
    assert "card/R1.wav is named card-R1" in capsys.readouterr().err
    record("card/R1.wav", CLIPS[0])
    assert transcribe("card") == both and "1 of 1 files are transcribed already" in capsys.readouterr().err


def test_a_copy_that_failed_leaves_its_name_to_the_whole_one():
    record("a.wav", CLIPS[0])
    Path("a.wav").write_bytes(Path("a.wav").read_bytes()[:50_000])
    assert main(words_of(["transcribe a.wav", *QUICK, "--output-dir out"])) == 1
    record("a.wav", CLIPS[0])
    assert list(transcribe("a.wav")) == ["a.txt"]


def test_each_chosen_channel_has_its_own_transcript():
    record("call.wav", np.stack(CLIPS[:2], 1))
    first = transcribe("call.wav --channels 1")
    both = transcribe("call.wav --channels 2")
    assert both["call.txt"] == first["call.txt"] != both["call-channel2.txt"]
    assert transcribe("call.wav --channels 1") == both


def test_an_edited_combiner_is_a_changed_setting(monkeypatch):
    record("a.wav", CLIPS[0])
    source = "from fairseq_ensemble import Combiner\nclass C(Combiner):\n    def forward(self, p): return p[0]{}\n"
    texts = []
    for ending in ("", ".roll(1, 1)"):
        Path("edited.py").write_text(source.format(ending))
        registry._import_file.cache_clear()  # as in a new process
        monkeypatch.delitem(sys.modules, "edited", raising=False)
        texts.append(transcribe("a.wav --combiner edited.py:C --max-len-b 5")["a.txt"])
    assert texts[0] != texts[1]


def test_corrected_files_are_kept_and_named_while_the_rest_is_done(capsys):
    for name, clip in zip("ab", CLIPS, strict=False):
        record(f"in/{name}.wav", clip)
    before = transcribe("in --format text,srt")
    for name in "ab":
        Path(f"out/{name}.txt").write_text("corrected")
    record("in/c.wav", CLIPS[2])
    after, notes = transcribe("in --format text,srt --max-len-b 2"), capsys.readouterr().err
    assert after["a.txt"] == after["b.txt"] == "corrected" and after["c.txt"] and after["a.srt"] != before["a.srt"]
    assert "out/a.txt was changed" in notes and "out/b.txt was changed" in notes


@pytest.fixture
def two_days():
    """Two recordings with one stem and a third, and their transcripts as `in` lays them out."""
    for name, clip in zip(("mon/x", "tue/x", "sub/c"), CLIPS, strict=True):
        record(f"in/{name}.wav", clip)
        Path(f"typed/{name}").parent.mkdir(parents=True)
        Path(f"typed/{name}.txt").write_text(ours("transcribe", f"in/{name}.wav", *QUICK).partition("\t")[2])
    assert set(transcribe("in")) == {"x.txt", "tue-x.txt", "c.txt"}


@pytest.mark.parametrize("audio", ["in", "in/tue"])
def test_align_pairs_by_the_folders_record(two_days, audio):
    for line in map(json.loads, ours("align", audio, "out", *QUICK).splitlines()):
        assert line["text"].split() == Path("typed" + line["file"][2:]).with_suffix(".txt").read_text().split()


def test_align_refuses_the_transcript_of_another_recording(two_days, capsys):
    record("new/x.wav", CLIPS[0] / 2)
    assert main(words_of(["align new out", *QUICK])) == 1
    assert "out/x.txt was not made from new/x.wav" in capsys.readouterr().err


def test_compare_pairs_by_the_folders_record_and_leaves_out_its_own_report(two_days):
    ours("transcribe in/tue in/sub in/mon", *QUICK, "--output-dir swapped")
    assert Path("swapped/x.txt").read_text() != Path("out/x.txt").read_text()
    assert [wer(references, "out", "out/report") for references in ("typed", "swapped", "out")] == [0, 0, 0]


@pytest.mark.parametrize("formats", ["text,json", "text,srt,html"])
def test_compare_takes_the_corrected_file_or_says_that_it_cannot_tell(formats):
    record("a.wav", CLIPS[0])
    words = transcribe("a.wav --format", formats)["a.txt"].split()
    shutil.copytree("out", "fixed")
    Path("fixed/a.txt").write_text(" ".join(["WRONG", *words[1:]]))
    assert wer("fixed", "out") == pytest.approx(100 / len(words))
    for hidden in Path("fixed").glob(".*"):
        hidden.unlink()
    with pytest.raises(EnsembleError, match=r"a\.txt have different words"):
        wer("fixed", "out")


def test_a_new_report_keeps_what_users_decode_with_and_names_what_goes(few_clips, caplog):
    flags = "--beam 1 --max-len-b 3 --combiners log_linear --no-member-selection --output r"
    ours("compare", few_clips, "--path", [joined(MEMBERS[:2])], flags)
    Path("a.txt").write_text("one two")
    ours("compare --references a.txt --hypotheses a.txt --output r")
    assert Path("r/ensemble.yaml").is_file() and Path("r/states/log_linear.safetensors").is_file()
    assert not Path("r/tables/test.md").exists() and "Removed r/tables/test.md" in caplog.text


def test_one_file_by_two_paths_is_refused(tmp_path, capsys):
    assert main(words_of(["explain", FILES[0], *QUICK, f"--output x.svg --figure ../{tmp_path.name}/x.svg"])) == 1
    assert "name the same file" in capsys.readouterr().err


def test_names_that_macos_takes_for_one_are_kept_apart():
    assert list(distinct_names(["a/caf\u00e9.wav", "b/CAFE\u0301.wav"]).values()) == ["caf\u00e9", "b-CAFE\u0301"]


def test_a_folder_of_format_2_keeps_its_names_and_pairs_by_them(capsys):
    record("in/tue/x.wav", CLIPS[0])
    transcribe("in")
    settings = json.loads(Path("out", JOURNAL).read_text().splitlines()[-1])["settings"]
    note = {"format": 2, "source": "../in/tue/x.wav", "name": "tue-x", "suffix": ".txt", "modified": 0}
    note |= {"size": Path("in/tue/x.wav").stat().st_size, "checksum": checksum_of(Path("in/tue/x.wav"))}
    Path("out", JOURNAL).write_text("\n" + json.dumps(note | {"settings": settings}))
    text = Path("out/x.txt").rename("out/tue-x.txt").read_text()
    assert json.loads(ours("align in out", *QUICK))["text"].split() == text.split()
    assert transcribe("in") == {"tue-x.txt": text} and "transcribed already" in capsys.readouterr().err
