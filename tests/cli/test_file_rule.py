"""Every command replaces only what it wrote and nobody has changed since."""

import json
import os
import random
import shutil
import threading
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import build_parser, main
from fairseq_ensemble.recordings.transcript_folder import JOURNAL, TranscriptFolder
from fairseq_ensemble.support.files import OutputFile, OutputFolder

from helpers import MEMBERS, clip_rows, joined, ours, words_of, write_table

ROWS = clip_rows()[:8]
QUICK = ("--path", [joined(MEMBERS[:2])], "--beam 1 --max-len-b 6")


def visible_files(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in sorted(files) if "/." not in f"/{path.relative_to(folder)}"}


@pytest.fixture
def commands(few_clips, text_data, text_members, tmp_path):
    """Each writes only in `out`."""
    out, one = tmp_path / "out", ("--path", MEMBERS[0], "--beam 1 --max-len-b 6")
    splits = ("train", "dev") * 4
    table = write_table(
        tmp_path / "all.tsv", ("audio", "text", "split"), *((*row[1:], s) for row, s in zip(ROWS, splits, strict=True))
    )
    (lines := tmp_path / "lines.txt").write_text("a b\nc d\nb d\n")
    text = ("--path", text_members["lstm"], "--data", text_data, lines)
    return {
        "average": ("average --strip", MEMBERS[0], "--output", out / "a.pt"),
        "boost": ("boost", few_clips, *one, "--train-subset dev --output", out / "round.json"),
        "compare": ("compare", few_clips, *QUICK, "--combiners weighted --no-member-selection --output", out),
        "compare files": ("compare --references", lines, "--hypotheses", lines, lines, "--names a b --output", out),
        "decode": ("decode", few_clips, *one, "--output", out / "test.jsonl"),
        "fit": ("fit", few_clips, *QUICK, "--combiner weighted,bks --output", out),
        "fit a selector": ("fit", few_clips, *QUICK, "--selector rescore --output", out / "a.json"),
        "fit for errors": ("fit", few_clips, *QUICK, "--objective wer --selector rescore --output", out / "a.yaml"),
        "align": ("align", ROWS[0][1], write_table(tmp_path / "said.txt", [ROWS[0][2]]), *one, "--output-dir", out),
        "explain": ("explain", ROWS[0][1], *one, "--output", out / "why.json"),
        "label": ("label", *(row[1] for row in ROWS[:3]), *one, "--vocab-type char --output", out),
        "label text": ("label", *text, "--output", out),
        "prepare": ("prepare table", table, out),
        "transcribe": ("transcribe", *(row[1] for row in ROWS[:2]), *one, "--format srt --output-dir", out),
        "translate": ("translate", *text, "--output", out / "a.txt"),
    }


NAMES = ["average", "boost", "compare", "compare files", "decode", "fit", "fit a selector", "fit for errors"]
NAMES += ["align", "explain", "label", "label text", "prepare", "transcribe", "translate"]


def test_every_command_with_an_output_is_covered():
    parsers = build_parser()._actions[-1].choices
    forcing = {name for name, parser in parsers.items() if "--force" in parser.format_help()}
    writing = {name for name, parser in parsers.items() if "--output" in parser.format_help()} | {"prepare"}
    # demo calls compare, and test_adapt.py has the data that adapt needs.
    assert forcing == writing == {name.split()[0] for name in NAMES} | {"demo", "adapt"}


@pytest.mark.parametrize("name", NAMES)
def test_an_edited_or_foreign_file_stops_the_run_before_its_work(commands, tmp_path, capsys, name):
    out, command = tmp_path / "out", words_of(commands[name])
    assert main(command) == 0
    results = [path for path in visible_files(out) if not {"clips", "labels"} & set(path.relative_to(out).parts)]
    goes_on = name in ("transcribe", "align")  # these keep a corrected file, and do the other recordings
    for path in random.Random(0).sample(results, 0 if goes_on else min(4, len(results))):
        written = path.read_bytes()
        path.write_bytes(written + b" corrected")
        before = visible_files(out)
        with mock.patch("fairseq_ensemble.engine.engine.Engine.encode", side_effect=AssertionError):
            assert main(command) == 1
        assert f"{path} was changed" in (error := capsys.readouterr().err) and "--force" in error
        assert visible_files(out) == before
        path.write_bytes(written)
    assert main(command) == 0
    for record in out.glob(".*.jsonl"):
        record.unlink()
    results[0].write_text("mine")
    assert main(command) == 1 and "did not write it" in capsys.readouterr().err and results[0].read_text() == "mine"
    assert main([*command, "--force"]) == 0 and results[0].read_bytes() != b"mine"


@given(st.lists(st.tuples(st.sampled_from(["fit", "decode", "edit", "delete", "force"]), st.sampled_from("ab"))))
def test_no_order_of_runs_and_edits_loses_an_edit(tmp_path_factory, steps):
    folder, owners, contents = tmp_path_factory.mktemp("rule"), {}, {}
    for number, (step, name) in enumerate(steps):
        if step == "delete":
            (folder / name).unlink(missing_ok=True)
            owners.pop(name, None), contents.pop(name, None)
            continue
        command = "fit" if step == "force" else step
        if step == "edit":
            (folder / name).write_text(str(number))
        elif step == "force" or owners.get(name, command) == command:
            OutputFile(folder / name, command, step == "force").write(str(number))
        else:
            with pytest.raises(EnsembleError, match="--force"):
                OutputFile(folder / name, command)
            continue
        owners[name], contents[name] = command, str(number).encode()
    assert visible_files(folder) == {folder / name: content for name, content in contents.items()}


def test_an_edit_during_the_run_is_kept(tmp_path):
    output = OutputFile(tmp_path / "a", "decode")
    output.path.write_text("mine")
    with pytest.raises(EnsembleError, match="did not write it"):
        output.write("theirs")
    assert visible_files(tmp_path) == {output.path: b"mine"}


def test_links_are_written_through_and_devices_never_replaced(tmp_path):
    (tmp_path / "link").symlink_to("target")
    OutputFile(tmp_path / "link", "decode").write("text")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "target").read_text() == "text"
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "self").symlink_to("self")
    for name, message in (("pipe", "a device or a pipe"), ("self", "symbolic links")):
        with pytest.raises(EnsembleError, match=message):
            OutputFile(tmp_path / name, "decode", force=True)


def test_a_rows_audio_is_not_an_output(tmp_path, capsys):
    audio = Path(shutil.copy(ROWS[0][1], tmp_path / "a.ogg"))
    write_table(tmp_path / "test.tsv", ("audio",), ("a.ogg",))
    assert main(words_of(["decode", tmp_path, *QUICK, "--output", audio])) == 1
    assert "--force" in capsys.readouterr().err and audio.read_bytes() == ROWS[0][1].read_bytes()


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project" / "in").mkdir(parents=True)
    for name, (_, audio, _) in zip("ab", ROWS, strict=False):
        shutil.copy(audio, tmp_path / "project" / "in" / f"{name}.ogg")
    return tmp_path / "project"


def transcribe(project, *flags, inputs="in", output="out"):
    ours("transcribe", project / inputs, *QUICK, "--output-dir", project / output, *flags)
    return {path.name: content for path, content in visible_files(project / output).items()}


def test_a_correction_outlives_touch_until_it_is_forced(project):
    first = transcribe(project)
    (project / "out" / "a.txt").write_text("corrected")
    os.utime(project / "in" / "a.ogg", (0, 0))
    assert transcribe(project) == first | {"a.txt": b"corrected"}
    assert transcribe(project, "--force") == first


def test_nothing_is_redone_after_a_move_or_a_copy(project):
    first = transcribe(project)
    with mock.patch.object(TranscriptFolder, "write", side_effect=AssertionError):
        assert transcribe(moved := project.rename(project.with_name("moved"))) == first
        assert transcribe(shutil.copytree(moved, project, copy_function=shutil.copy)) == first
        (project / "in").rename(project / "audio")
        assert transcribe(project, inputs="audio") == first


def test_runs_that_share_a_folder_keep_each_others_transcripts(tmp_path):
    files, barrier = [str(tmp_path / str(number) / "meeting.ogg") for number in range(4)], threading.Barrier(4)

    def open_folder(some):
        output = OutputFolder(tmp_path / "out", "transcribe")
        return TranscriptFolder(output, dict.fromkeys(some, "meeting.ogg"), [".txt"], "")

    def run(file):
        Path(file).parent.mkdir()
        Path(file).write_text(file)
        folder = open_folder([file])
        barrier.wait()
        folder.write(file, {".txt": file}, {".txt": "settings"}, ())

    threads = [threading.Thread(target=run, args=[file]) for file in files]
    for step in (threading.Thread.start, threading.Thread.join):
        list(map(step, threads))
    assert sorted(visible_files(tmp_path / "out").values()) == [file.encode() for file in files]
    assert not any(open_folder(files).unfinished(file, {".txt": "settings"}) for file in files)


def test_a_second_training_in_one_folder_is_refused(speech_data, tmp_path, capsys):
    with OutputFolder(tmp_path, "train").locked():
        assert main(["train", str(speech_data), "--save-dir", str(tmp_path)]) == 1
    assert "Another run is writing" in capsys.readouterr().err


def test_a_folder_of_format_1_resumes_and_keeps_its_corrections(project, capsys):
    (project / "out").mkdir()
    status = (source := project / "in" / "a.ogg").stat()
    note = {"format": 1, "source": str(source), "name": "in-a", "suffix": ".txt"}
    notes = [note | {"stamp": stamp} for stamp in (None, f"0123456789abcdef {status.st_size} {status.st_mtime_ns}")]
    (project / "out" / JOURNAL).write_text("".join(f"\n{json.dumps(note)}" for note in notes))
    (project / "out" / "in-a.txt").write_text("corrected")
    found = transcribe(project.rename(project.with_name("moved")))
    assert sorted(found) == ["b.txt", "in-a.txt"] and found["in-a.txt"] == b"corrected"
    assert "earlier release" in capsys.readouterr().err


def test_python_follows_the_rule(few_clips, tmp_path):
    ensemble, path = Ensemble.load(MEMBERS[:2], few_clips, beam=1), tmp_path / "mine"
    path.write_text("mine")
    with pytest.raises(EnsembleError, match="did not write it"):
        ensemble.fit("dev", "weighted", output=path)
    ensemble.fit("dev", "weighted", output=path, force=True)
    assert Ensemble.load(MEMBERS[:2], combiner_state=path).combiner.name == "weighted"
