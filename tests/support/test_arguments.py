"""Python's arguments act as they read, or are refused with the cause."""

import inspect
import random
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch

from fairseq_ensemble import Ensemble, EnsembleError, build_combiner, save_combiner
from fairseq_ensemble.cli.main import main
from fairseq_ensemble.ensemble import Decoded, Explanation
from fairseq_ensemble.options import CompareOptions, Options, TranscribeOptions
from fairseq_ensemble.options.declaration import SWITCH
from fairseq_ensemble.transcripts import compare_files

from helpers import MEMBERS, clip_rows, joined, ours, words_of, write_table

_, CLIP, TEXT = clip_rows()[0]
SAMPLES = soundfile.read(CLIP, dtype="float32")[0]
PUBLIC = [compare_files, save_combiner, Decoded.errors, Explanation.table, Explanation.figure, Ensemble.load]
PUBLIC += [method for name, method in vars(Ensemble).items() if inspect.isfunction(method) and name[0] != "_"]


@pytest.fixture(scope="module")
def ensemble():
    return Ensemble.load(MEMBERS[:2], beam=1)


@pytest.mark.parametrize("value", ["no", "false", "0", 1])
def test_every_switch_takes_only_true_or_false(value):
    for options in (Options, TranscribeOptions, CompareOptions):
        for name in (name for name, declared in options.declared().items() if declared.kind is SWITCH):
            with pytest.raises(EnsembleError, match="must be true or false"):
                options.of({name: value})
    with pytest.raises(EnsembleError, match="--trust-checkpoints must be true or false"):
        Ensemble.load("demo", trust_checkpoints=value)


def test_every_public_call_checks_its_switches():
    samples, checked = {"combiner": build_combiner(), "recording": "a.wav"}, set()
    for call in PUBLIC:
        parameters = inspect.signature(call).parameters.values()
        required = [
            parameter
            for parameter in parameters
            if parameter.default is parameter.empty and parameter.kind is not parameter.VAR_KEYWORD
        ]
        for name in (parameter.name for parameter in parameters if parameter.annotation is bool):
            with pytest.raises(EnsembleError, match=f"{name} must be True or False, not 'no'"):
                call(*(samples.get(parameter.name, "x") for parameter in required), **{name: "no"})
            checked.add(name)
    assert checked >= {"force", "distributed", "words", "keep_heard", "everything"}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: Ensemble.load(MEMBERS[:2], combiner_weights={0: 5, 1: 1}), "must be a list of numbers"),
        (lambda _: build_combiner("weighted", weights={0: 5, 1: 1}), "weights must be a str, a list or None"),
        (lambda _: Ensemble.load(MEMBERS[:2], beam=True), "must be a whole number"),
        (lambda _: Ensemble.load(MEMBERS[:2], member_devices=0), "must be a list of names"),
        (lambda _: Ensemble.load(MEMBERS[:2], combiner=5), "combiner"),
        (lambda _: compare_files("a", "b", "c", seconds="12"), "seconds must be a list"),
        (lambda ensemble: ensemble.transcribe(SAMPLES, "16000"), "sample_rate must be a whole number"),
        (lambda ensemble: ensemble.transcribe(CLIP, 8000), "sample_rate would have no effect"),
        (lambda ensemble: ensemble.transcribe(None), "recordings must be a str, a Path"),
        (lambda ensemble: ensemble.transcribe(CLIP, beam=1), "Give it to Ensemble.load"),
        (lambda ensemble: ensemble.stream([CLIP], on_error="skip"), "on_error must be a function"),
        (lambda ensemble: ensemble.align(CLIP, ["a"]), "transcript must be a str or a Path"),
        (lambda ensemble: ensemble.align(CLIP, "t.txt"), "looks like a file's name.*give a Path"),
        (lambda ensemble: ensemble.explain(CLIP, "ref.txt"), "looks like a file's name"),
    ],
)
def test_a_wrong_argument_is_named(ensemble, call, message):
    with pytest.raises(EnsembleError, match=message):
        call(ensemble)


def test_stream_and_transcribe_read_one_input_alike(ensemble):
    (expected,) = ensemble.transcribe(CLIP)
    assert [result.text for _, result in ensemble.stream(str(CLIP))] == [expected.text]
    assert [result.text for _, result in ensemble.stream(np.stack([SAMPLES, SAMPLES]), 16_000)] == [expected.text]


def test_samples_of_any_width_give_the_same_words(ensemble):
    arrays = [(SAMPLES * 2**bits).astype(np.int32) for bits in (15, 23, 31)] + [torch.tensor(SAMPLES).bfloat16()]
    assert {result.text for result in ensemble.transcribe([CLIP, *arrays], 16_000)} == {
        ensemble.transcribe(CLIP)[0].text
    }


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--normalizer basic", "--normalizer would have no effect"),
        ("--equivalents same.txt", "--equivalents would have no effect"),
        ("--data nowhere", "no such folder"),
    ],
)
def test_a_flag_that_would_not_act_on_a_transcript_is_refused(tmp_path, monkeypatch, capsys, flags, message):
    monkeypatch.chdir(tmp_path)
    Path("same.txt").write_text("okay,OK")
    assert main(words_of(["transcribe --ensemble demo", CLIP, flags])) == 1 and message in capsys.readouterr().err


def test_explain_reads_a_references_file_and_says_when_there_is_no_speech(ensemble, tmp_path):
    (tmp_path / "ref.txt").write_text(f"{TEXT}\n")
    assert f"Reference: {TEXT}\n" in ours("explain", CLIP, "--path", MEMBERS[0], "--reference", tmp_path / "ref.txt")
    with pytest.raises(EnsembleError, match="nothing to draw: no speech was found"):
        ensemble.explain(np.zeros(16_000), sample_rate=16_000).figure()


@pytest.mark.parametrize("what", ["--combiner log_linear", "--objective wer"])
@pytest.mark.parametrize("fault", ["style", "order"])
def test_fit_refuses_references_that_do_not_match(tmp_path, capsys, what, fault):
    ids, audio, texts = zip(*clip_rows("dev"), strict=True)
    texts = [f"{text.lower()}." for text in texts] if fault == "style" else random.Random(0).sample(texts, len(texts))
    write_table(tmp_path / "dev.tsv", ("id", "audio", "tgt_text"), *zip(ids, audio, texts, strict=True))
    assert (
        main(words_of(["fit", tmp_path, "--path", [joined(MEMBERS[:2])], what, "--output", tmp_path / "a.yaml"])) == 1
    )
    assert "do not match the members' words or the audio" in capsys.readouterr().err
