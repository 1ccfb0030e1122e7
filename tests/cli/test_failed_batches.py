"""A failure costs only the recording at fault, and a rerun gives what a clean run does."""

import errno
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import soundfile

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.recordings import transcriber

from helpers import MEMBERS, clip_rows, ours, words_of

FILES = [audio for _, audio, _ in clip_rows()]
CLIPS = [soundfile.read(file, dtype="float32")[0] for file in FILES]
QUICK = ("--path", MEMBERS[0], "--beam 1")


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    """So that a long recording lies in several, beside short ones."""
    monkeypatch.setattr(transcriber, "_FRAMES_AT_ONCE", 1000)


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recordings")
    for name, clips in zip("abcde", (CLIPS[:1], CLIPS[1:6], CLIPS[6:7], CLIPS[7:12], CLIPS[12:13]), strict=True):
        soundfile.write(folder / f"{name}.flac", np.concatenate([np.pad(clip, 8000) for clip in clips]), 16_000)
    return folder


def transcripts(folder):
    return {path.name: path.read_text() for path in folder.glob("[!.]*")}


def failing(module, name, fails, fail):
    """Patches a function so that it calls `fail` first, if `fails(number of the call, arguments)`."""
    real, calls = getattr(module, name), itertools.count()

    def patched(*arguments, **options):
        if fails(next(calls), arguments):
            fail()
        return real(*arguments, **options)

    return mock.patch.object(module, name, patched)


def give_nan():
    raise EnsembleError("The combiner gives NaN.")


def fill_the_disk():
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_batch_that_fails_once_costs_nothing(recordings):
    ensemble, files = Ensemble.load(MEMBERS[0], beam=1), sorted(recordings.iterdir())
    expected = [result.text for result in ensemble.transcribe(files)]
    with failing(transcriber, "decode_chunks", lambda call, _: call == 0, give_nan):
        assert [result.text for _, result in ensemble.stream(files, on_error=pytest.fail)] == expected


def test_only_the_recording_at_fault_goes_without_a_result_and_it_is_named(recordings):
    ensemble, files, errors = Ensemble.load(MEMBERS[0], beam=1), sorted(recordings.iterdir()), []
    expected = {file: result.text for file, result in ensemble.stream(files) if file.stem != "b"}

    def holds_the_end_of_b(_, arguments):
        return any(name.endswith("b.flac") and chunk.start > 15 for name, chunk in arguments[2])

    with failing(transcriber, "decode_chunks", holds_the_end_of_b, give_nan):
        assert {file: result.text for file, result in ensemble.stream(files, on_error=errors.append)} == expected
        with pytest.raises(EnsembleError, match=r"b\.flac: The combiner"):
            ensemble.transcribe(files)
    assert list(map(str, errors)) == [f"{recordings / 'b.flac'}: The combiner gives NaN."]


@pytest.mark.skipif(sys.platform != "linux", reason="forks the test process")
def test_after_any_failure_a_rerun_equals_a_clean_run(recordings, tmp_path):
    def command(name, *flags):
        return words_of(["transcribe", recordings, *QUICK, "--format text,srt --output-dir", tmp_path / name, *flags])

    def run(name, flags, module, function, first, count, fail):
        with failing(module, function, lambda call, _: first <= call < first + count, fail):
            sys.exit(main(command(name, *flags)))

    def kill():
        os.kill(os.getpid(), signal.SIGKILL)

    assert main(command("clean")) == 0 and all(len(text) > 9 for text in transcripts(tmp_path / "clean").values())
    batch, flush, rename = (transcriber, "decode_chunks", 5), (os, "fsync", 20), (Path, "replace", 10)
    kinds = [(batch, give_nan), (batch, kill), (flush, fill_the_disk), (flush, kill), (rename, kill)]
    choose, statuses = random.Random(0), set()
    for number, ((module, function, calls), fail) in enumerate(2 * kinds):
        name, flags = str(number), []
        if number >= len(kinds):  # the failure comes while a finished folder is redone with other settings
            shutil.copytree(tmp_path / "clean", tmp_path / name)
            flags = ["--max-len-b 2"]
        fault = module, function, choose.randrange(calls), choose.randint(1, 3), fail
        (process := multiprocessing.get_context("fork").Process(target=run, args=(name, flags, *fault))).start()
        process.join()
        statuses.add(process.exitcode)
        assert main(command(name)) == 0
        assert transcripts(tmp_path / name) == transcripts(tmp_path / "clean"), fault
    assert statuses >= {1, -signal.SIGKILL}


def test_an_empty_transcript_comes_with_its_reason_on_every_run(tmp_path, caplog):
    soundfile.write(tmp_path / "quiet.wav", np.zeros(16_000), 16_000)
    for _ in range(2):
        caplog.clear()
        ours("transcribe", tmp_path / "quiet.wav", *QUICK, "--output-dir", tmp_path)
        assert "quiet.wav: no speech was found" in caplog.text and "--no-vad" in caplog.text


@pytest.mark.parametrize("left", ["", "\n"])
def test_an_empty_transcript_that_passes_for_finished_is_made_again(tmp_path, left):
    command = ("transcribe", FILES[0], *QUICK, "--output-dir", tmp_path)
    with ExitStack() as patches:
        if left:  # as the last release wrote it after a failed batch
            empty = transcriber.Result("", 0)
            patches.enter_context(mock.patch.object(transcriber.Transcriber, "_result", return_value=empty))
        ours(*command)
    (path := tmp_path / f"{FILES[0].stem}.txt").write_text(left)
    ours(*command)
    assert path.read_text() == ours("transcribe", FILES[0], *QUICK).partition("\t")[2] != "\n"


def test_one_huge_sample_does_not_silence_the_speech(tmp_path):
    ensemble, spiked = Ensemble.load(MEMBERS[0], beam=1), np.append(CLIPS[0], np.zeros(16_000, np.float32))
    spiked[-100] = 1e5
    soundfile.write(tmp_path / "a.wav", spiked, 16_000, "FLOAT")
    clean, *others = ensemble.transcribe([np.where(spiked > 1, 0, spiked), spiked, tmp_path / "a.wav"], 16_000)
    assert {result.text for result in others} == {clean.text} != {""}


def test_the_longest_names_are_written(tmp_path):
    stems = ["a" * 245, "\u8a9e" * 82, "c" * 251]
    files = [shutil.copy(FILES[0], tmp_path / f"{stem}.ogg") for stem in stems]
    ours("transcribe", files, *QUICK, "--format text,json --output-dir", tmp_path / "out")
    assert {path.stem for path in tmp_path.glob("out/[!.]*.json")} == {*stems[:2], "c" * 240 + "-2"}
