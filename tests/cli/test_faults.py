"""Broken members, broken combiners and outputs that would do damage. Each stops with its cause."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path
from unittest import mock

import pytest
import torch

from fairseq_ensemble import Combiner, Ensemble, EnsembleError, build_combiner
from fairseq_ensemble.cli.main import SUBCOMMANDS, Subcommand, main
from fairseq_ensemble.combiners.state import CombinerStateFile
from fairseq_ensemble.comparison import run
from fairseq_ensemble.data.checkpoints import read_checkpoint

from helpers import (
    MEMBERS,
    SPEECH,
    STOCK_SPEECH,
    TRANSLATION,
    clip_rows,
    fairseq,
    generate,
    interactive,
    joined,
    ours,
    train,
)

CLIP = clip_rows()[0][1]
QUICK = {"beam": 1, "max_len_b": 6}


@pytest.mark.parametrize("weight", ["decoder.layer_norm.weight", "encoder.ctc_proj.weight"])
@pytest.mark.parametrize("flags", [{}, {"engine": "generic"}, {"combiner": "vote", "sampling": True}])
def test_a_member_with_nan_weights_is_named(tmp_path, weight, flags):
    state = read_checkpoint(MEMBERS[1])
    state["model"][weight] = state["model"][weight] * torch.nan
    torch.save(state, tmp_path / "broken.pt")
    ensemble = Ensemble.load([MEMBERS[0], tmp_path / "broken.pt", MEMBERS[2]], **flags)
    for call in (lambda: ensemble.transcribe(CLIP), lambda: ensemble.score(CLIP, "NO")):
        with pytest.raises(EnsembleError, match=r"broken\.pt gives NaN"):
            call()


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda profile: profile[0] * torch.nan, "gives NaN"),
        (lambda profile: profile[0] - torch.inf, "every token -inf"),
        (lambda profile: None, "must return a torch tensor of log-scores, not NoneType"),
        (lambda profile: profile[0].numpy(), "not ndarray"),
        (lambda profile: profile.exp().mean(0), "returns probabilities.* must return log-scores"),
        (lambda profile: profile.exp().sum(0), "returns probabilities"),
        (lambda profile: profile.exp().amax(0), "returns probabilities"),
    ],
)
def test_a_combiner_that_breaks_the_contract_is_named(rule, message):
    class Mine(Combiner):
        def forward(self, log_probs):
            return rule(log_probs)

    with pytest.raises(EnsembleError, match=f"Mine.*{message}"):
        Ensemble.load(MEMBERS[:2], combiner=Mine()).transcribe(CLIP)


def test_compare_takes_built_combiners(few_clips, tmp_path):
    ensemble, first = Ensemble.load(MEMBERS[:2], few_clips, **QUICK), build_combiner(weights=[1, 0])
    built = [first, build_combiner("log_linear", options={"shrinkage": 1})]
    (test,) = ensemble.compare("dev", "test", tmp_path, combiners=built).tests
    assert test.row("average#1").scores == test.row("mel").scores
    assert test.row("log_linear[shrinkage=1.0]#2").kind == "fitted" and not built[1].has_state
    assert build_combiner(state=tmp_path / "states" / "average_1.safetensors").weights.tolist() == [1, 0]


def test_compare_does_not_resume_across_an_edit_and_removes_its_old_files(few_clips, tmp_path):
    source = "from fairseq_ensemble import Combiner\nclass Pick(Combiner):\n    def forward(self, p): return p[0]{}\n"
    (tmp_path / "pick.py").write_text(source.format(".flip(1)"))
    report = tmp_path / "report"
    command = [
        "compare",
        str(few_clips),
        "--path",
        joined(MEMBERS[:2]),
        "--beam=1",
        "--max-len-b=6",
        f"--output={report}",
    ]
    assert main([*command, "--combiners=bks", "--gen-subset=dev"]) == 0
    (report / "states" / "mine.safetensors").touch()
    command.append(f"--combiners={tmp_path}/pick.py:Pick")
    with mock.patch.object(run, "write_report", side_effect=KeyboardInterrupt):
        assert main(command) == 130
    (tmp_path / "pick.py").write_text(source.format(""))
    subprocess.run([sys.executable, "-m", "fairseq_ensemble", *command], check=True, capture_output=True)
    rows = [json.loads(line)["hypotheses"] for line in (report / "hypotheses" / "test.jsonl").read_text().splitlines()]
    assert [row["pick.py:Pick"] for row in rows] == [row["mel"] for row in rows]
    assert [path.name for path in report.rglob("*") if "dev" in path.name] == []
    assert (report / "states" / "mine.safetensors").exists()


@pytest.mark.parametrize("command", ["decode", "fit --combiner bks", "boost"])
@pytest.mark.parametrize("name", ["test.tsv", "dict.txt", "config.yaml"])
def test_an_input_is_never_overwritten(speech_data, capsys, command, name):
    before = (speech_data / name).read_bytes()
    assert main([*command.split(), str(speech_data), f"--path={MEMBERS[0]}", f"--output={speech_data / name}"]) == 1
    assert "is also an input" in capsys.readouterr().err and (speech_data / name).read_bytes() == before


@pytest.mark.skipif(sys.platform != "linux", reason="needs a folder that even root cannot write to")
@pytest.mark.parametrize("command", ["decode", "compare", "fit --combiner bks"])
def test_an_unwritable_output_is_refused(few_clips, capsys, command):
    assert main([*command.split(), str(few_clips), "--path", joined(MEMBERS[:2]), "--output=/proc/none/out"]) == 1
    assert "/proc is not a writable folder" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command", [["fairseq-ensemble", "transcribe", CLIP], ["fairseq-generate", CLIP.parent, *SPEECH]]
)
def test_a_closed_pipe_ends_quietly(command):
    reading, writing = os.pipe()
    os.close(reading)
    words = [Path(sys.executable).with_name(command[0]), *command[1:], "--path", MEMBERS[0], "--beam", "1"]
    done = subprocess.run(words, stdout=writing, stderr=subprocess.PIPE, text=True, check=False)
    os.close(writing)
    assert done.returncode != 0 and "Traceback" not in done.stderr and "BrokenPipe" not in done.stderr


def test_a_stopped_average_leaves_nothing_and_a_killed_ones_scratch_goes(tmp_path):
    command = ["average", str(MEMBERS[0]), "--output", str(tmp_path / "a.pt")]
    with mock.patch("torch.save", lambda *_: signal.raise_signal(signal.SIGTERM)), pytest.raises(SystemExit):
        main(command)
    assert not [*tmp_path.glob("*.pt"), *tmp_path.glob("*.tmp")]
    (tmp_path / ".a.pt.new.tmp").touch()
    assert main(command) == 0 and (tmp_path / "a.pt").exists() and not list(tmp_path.glob("*.tmp"))


def test_a_fitted_state_names_no_folder(few_clips, tmp_path):
    Ensemble.load(MEMBERS[:2], few_clips).fit("dev", "log_linear", output=tmp_path / "state")
    assert CombinerStateFile.read(tmp_path / "state").provenance.member_names == ["mel.pt", "mfcc.pt"]
    assert str(few_clips.parent).encode() not in (tmp_path / "state").read_bytes()


def test_messages_name_the_flag_and_the_line(text_data, text_members, stock_speech_members, tmp_path):
    for member in (text_members["lstm"], stock_speech_members[0]):
        with pytest.raises(EnsembleError, match=r"holds no dictionar.* as --data"):
            Ensemble.load(member)
    with pytest.raises(EnsembleError, match=r"Cannot find the dictionaries .*dict\.src\.txt"):
        Ensemble.load(text_members["lstm"], tmp_path, source_lang="src", target_lang="tgt")
    with pytest.raises(EnsembleError, match="Line 3 has 2001 source"):
        interactive(text_data, [text_members["post_norm"]], ["a", "b", "c " * 2000], tmp_path, *TRANSLATION)


def test_lines_with_unknown_tokens_are_named(text_data, text_members, tiny, tmp_path, caplog):
    (tmp_path / "in.txt").write_text("a b\n你 好\na 好\n")
    for flags in (("--path", text_members["lstm"], "--data", text_data), ("--path", tiny("t5"), "-s en -t de")):
        caplog.clear()
        ours("translate --max-len-b 3", *flags, tmp_path / "in.txt")
        warnings = [message for message in caplog.messages if "cannot read" in message]
        assert [(message.split(", ")[1][:6], message.rpartition(": ")[2]) for message in warnings] == [
            ("line 2", "你 好"),
            ("line 3", "好"),
        ]


def test_speech_without_the_right_tag_is_refused_as_in_stock(speech_data, tmp_path):
    data = shutil.copytree(speech_data, tmp_path / "data", ignore=shutil.ignore_patterns("feature-cache"))
    for name, extra in (("config.yaml", "prepend_tgt_lang_tag: true\n"), ("dict.txt", "<lang:en> 1\n<lang:de> 1\n")):
        (data / name).write_text((data / name).read_text() + extra)
    for path in data.glob("*.tsv"):
        header, *rows = path.read_text().splitlines()
        path.write_text(f"{header}\ttgt_lang\n" + "".join(f"{row}\tde\n" for row in rows))
    flags = "--valid-subset dev --batch-size 4 --criterion label_smoothed_cross_entropy --ignore-prefix-size 1"
    member = train(data, tmp_path / "run", 2, "--task speech_to_text", flags, STOCK_SPEECH)
    with pytest.raises(EnsembleError, match=r"sets prepend_tgt_lang_tag.*--prefix-size 1"):
        generate(data, [member], *SPEECH)
    stock = generate(data, [member], "--task speech_to_text --prefix-size 1 --max-len-b 4 --batch-size 1")
    for flags in ("--prefix-size 1", "--language de"):
        generate(data, [member], *SPEECH, flags, "--max-len-b 4").assert_equals(stock)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_line():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "fairseq_ensemble", "user-dir"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True, check=False)
    assert (done.returncode, done.stderr) == (1, "error: Cannot write the output: No space left on device.\n")


@pytest.mark.parametrize("argument", ["input", "--output-dir", "--path"])
def test_a_link_to_itself_is_named(tmp_path, capsys, argument):
    (link := tmp_path / "self.wav").symlink_to(link)
    words = {"input": CLIP, "--output-dir": tmp_path / "out", "--path": MEMBERS[0]} | {argument: link}
    assert main(["transcribe", str(words.pop("input")), *(f"{flag}={path}" for flag, path in words.items())]) == 1
    assert "self.wav" in capsys.readouterr().err


def test_standard_output_is_utf8_in_any_locale(monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "latin-1"))
    monkeypatch.setitem(SUBCOMMANDS, "user-dir", Subcommand(lambda _: print("é 字")))
    assert main(["user-dir"]) == 0 and sys.stdout.buffer.getvalue().decode() == "é 字\n"


def test_the_version_is_printed_and_engines_only_on_request(capsys, caplog):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == f"fairseq-ensemble {version('fairseq-ensemble')}\n"
    for flags in ("", "--verbose"):
        ours("transcribe --beam 1 --path", MEMBERS[0], CLIP, flags)
        assert ("stacked engine" in caplog.text) == bool(flags)


def test_every_sentence_of_a_line_is_translated(tiny, tmp_path):
    flags = {"source_prefix": "translate English to German: ", "beam": 2, "nbest": 2, "max_len_b": 4, "min_len": 2}
    ensemble, sentences = Ensemble.load(tiny("t5"), **flags), ["The cat sat.", "A dog ran!"]
    whole, *parts = ensemble.translate([" ".join(sentences), *sentences])
    assert whole.text == whole.nbest[0].text == " ".join(part.text for part in parts)
    summarizer = Ensemble.load(tiny("t5"), **flags | {"source_prefix": "summarize: "})
    assert summarizer.engine.corpus.sentences_in(" ".join(sentences)) == [" ".join(sentences)]


def test_languages_that_would_not_reach_a_t5_are_refused(tiny, tmp_path):
    config = (folder := shutil.copytree(tiny("t5"), tmp_path / "t5")) / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"task_specific_params": None}))
    with pytest.raises(EnsembleError, match=r"states no prefix.*--source-prefix"):
        Ensemble.load(folder, source_lang="en", target_lang="de")
    assert Ensemble.load(folder, source_lang="en", target_lang="de", source_prefix="", max_len_b=2).translate("a")


def test_a_language_model_with_other_words_is_refused(tmp_path):
    (tmp_path / "train").write_text("HAUS KATZE HUND\n" * 20)
    fairseq(
        "preprocess",
        "--only-source --trainpref",
        tmp_path / "train",
        "--validpref",
        tmp_path / "train",
        "--destdir",
        tmp_path / "data",
    )
    flags = "--task language_modeling --arch lstm_lm --decoder-embed-dim 8 --decoder-hidden-size 8"
    flags += " --decoder-out-embed-dim 8"
    model = train(
        tmp_path / "data", tmp_path / "lm", 1, flags, "--batch-size 4 --tokens-per-sample 8 --adaptive-softmax-cutoff 5"
    )
    with pytest.raises(EnsembleError, match="shares no word"):
        Ensemble.load(MEMBERS[0], lm_path=model, lm_weight=0.3)
