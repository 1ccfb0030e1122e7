import csv
import hashlib
import json
import re
import shlex
from pathlib import Path
from unittest import mock

import pytest

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis import read_results
from fairseq_ensemble.comparison import fit_set
from fairseq_ensemble.comparison.run import ComparisonRun
from fairseq_ensemble.engine.engine import Engine

from helpers import (
    CLIPS,
    MEMBERS,
    SPEECH,
    TRANSLATION,
    Generated,
    clip_rows,
    fairseq,
    generate,
    joined,
    ours,
    write_table,
)

THREE = MEMBERS[:3]
COMBINERS = "geometric,power_mean[exponent=2],weighted,decision_template[similarity=euclidean,top_k=8]"
RECALL = """
import torch
from fairseq_ensemble import Combiner
class Recall(Combiner):
    def __init__(self):
        super().__init__()
        self.register_buffer("unseen", torch.ones(60))
    def forward(self, log_probs):
        return log_probs.mean(0)
    def fit(self, data):
        self.unseen[data.samples.utterances] = 0
"""
FOLLOW = """
import torch
from fairseq_ensemble import Combiner

class Follow(Combiner):
    def fit(self, data):
        self.remember(member=torch.tensor(1))

    def forward(self, log_probs):
        return log_probs[self.member]
"""
HOSTILE = '=HYPERLINK("x") <script>alert(1)</script> $\\frac$'


def hypotheses(folder, subset="test"):
    records = [json.loads(line) for line in (folder / "hypotheses" / f"{subset}.jsonl").read_text().splitlines()]
    return {system: [record["hypotheses"][system] for record in records] for system in records[0]["hypotheses"]}


def rows_of(folder):
    return {row["system"]: row for row in json.loads((folder / "results.json").read_text())["tests"][0]["rows"]}


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    printed = ours("compare", CLIPS, "--path", joined(THREE), "--beam 3 --combiners", COMBINERS, "--output", folder)
    return folder, printed


@pytest.mark.parametrize(
    ("system", "paths", "flags"),
    [
        ("mfcc", THREE[1:2], ""),
        ("mel+gammatone", THREE[::2], ""),
        ("average", THREE, ""),
        ("power_mean[exponent=2]", THREE, "--combiner power_mean --combiner-options exponent=2"),
        ("weighted", THREE, "--combiner-state {}/states/weighted.safetensors"),
    ],
)
def test_each_row_equals_generate(report, system, paths, flags):
    found = generate(CLIPS, paths, *SPEECH, "--beam 3 --scoring wer", flags.format(report[0]))
    assert hypotheses(report[0])[system] == found.best
    assert found.summary.endswith("WER: {wer:.2f} CER: {cer:.2f}".format(**rows_of(report[0])[system]["scores"]))


def test_transcribe_equals_compare(report):
    state = report[0] / "states" / "weighted.safetensors"
    printed = ours(
        "transcribe --beam 3 --path", joined(THREE), "--combiner-state", state, *(row[1] for row in clip_rows())
    )
    assert [line.split("\t")[1] for line in printed.splitlines()] == hypotheses(report[0])["weighted"]


def test_the_recommended_command_gives_its_row(report):
    results = json.loads((report[0] / "results.json").read_text())
    chosen = results["recommendation"]
    assert chosen["command"].partition(" --combiner")[2] in report[1]
    words = shlex.split(chosen["command"].replace('"$(fairseq-ensemble user-dir)"', ours("user-dir").strip()))
    assert Generated.parse(fairseq("generate", *words[1:])).best == hypotheses(report[0])[chosen["system"]]
    candidates = [row["system"] for row in results["tests"][0]["rows"] if row["kind"] not in ("baseline", "selection")]
    assert results["fit_scores"][chosen["system"]] == min(results["fit_scores"][system] for system in candidates)


def test_the_recommended_ensemble_file_gives_its_row_wherever_the_report_is(report, monkeypatch):
    chosen = json.loads((report[0] / "results.json").read_text())["recommendation"]
    monkeypatch.chdir(CLIPS)
    decoded = Ensemble.load(report[0] / Path(chosen["ensemble_file"]).name, CLIPS).decode("test")
    assert decoded.hypotheses["ensemble"] == hypotheses(report[0])[chosen["system"]]
    assert "data:audio/mpeg" in (report[0] / "report.html").read_text()


def test_the_reports_own_command_and_advice_run_as_printed(few_clips, tmp_path, monkeypatch):
    """A user's fitted combiner is made the winner."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "follow.py").write_text(FOLLOW)
    (tmp_path / "same.txt").write_text("one,won\n")
    flags = (
        "--beam 1 --combiners follow.py:Follow --no-member-selection --equivalents same.txt --names A B average=mean"
    )
    with mock.patch.object(ComparisonRun, "_best_on_fit_set", lambda _, systems: list(systems)[-1]):
        printed = ours("compare", few_clips, "--path", joined(THREE[:2]), flags)
        first = read_results("report/results.json")
        ours(shlex.split(first.command)[1:])
    (test,), (again,) = first.tests, read_results("report/results.json").tests
    assert [row.scores for row in again.rows] == [row.scores for row in test.rows]
    assert (
        first.checksums["follow.py"] == hashlib.sha256(FOLLOW.encode()).hexdigest() and "subset dev" in first.checksums
    )
    assert "| System | WER on dev | WER | CER | Against " in (table := (tmp_path / "report/tables/test.md").read_text())
    assert "Against mean |" in table and "| A |" in table

    advice = shlex.split(re.search("Give any subcommand (.*), or run", printed)[1])
    expected = "WER {wer:.2f}".format(**test.row("follow.py:Follow").scores)
    for words in (advice, [*advice[:-1], f"{tmp_path}/follow.py:Follow"], [*advice[:-1], "follow:Follow"]):
        assert expected in ours("decode", few_clips, words, "--output out.jsonl")


def test_an_ensemble_files_own_weights_get_a_row_that_can_be_run_again(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = {"members": list(map(str, THREE[:2])), "combiner": "geometric", "combiner_weights": [1, 9], "beam": 1}
    (tmp_path / "mine.yaml").write_text(json.dumps({"format": 1, **settings}))
    expected = Ensemble.load("mine.yaml", CLIPS).decode("test").hypotheses["ensemble"]
    with mock.patch.object(
        ComparisonRun, "_best_on_fit_set", lambda _, names: max(names, key=lambda name: ":" in name)
    ):
        ours("compare", CLIPS, "--ensemble mine.yaml --combiners geometric --no-member-selection")
        first = read_results("report/results.json")
        ours(shlex.split(first.command)[1:])
    texts = hypotheses(tmp_path / "report")
    assert texts["given:geometric"] == expected != texts["geometric"]
    assert first.recommendation.system == "given:geometric"
    assert Ensemble.load("report/ensemble.yaml", CLIPS).decode("test").hypotheses["ensemble"] == expected


def test_noise_adds_a_section(few_clips, tmp_path, real_figures):
    flags = {"combiners": "reliable", "selectors": "mbr", "select_members": False}
    found = Ensemble.load(THREE[:2], few_clips, beam=1).compare("dev", "test", tmp_path, noise="-10,30", **flags)
    noise, members = found.robustness, list(found.members)
    assert noise.decibels == [30, -10] and set(noise.scores) == {*members, "average", "reliable", "select:mbr"}
    assert all(wers[0] == found.tests[0].row(name).scores["wer"] < wers[2] for name, wers in noise.scores.items())
    assert noise.losses("average", members)[2] == noise.scores["average"][2] - min(noise.scores[m][2] for m in members)
    assert "Worst loss" in (tmp_path / "report.html").read_text() and (tmp_path / "figures/test-noise.pdf").exists()


def test_baselines_selection_and_files(report):
    results, rows = json.loads((report[0] / "results.json").read_text()), rows_of(report[0])
    assert rows["oracle"]["scores"]["wer"] <= min(rows[path.stem]["scores"]["wer"] for path in THREE)
    assert [len(members) for _, members in results["selection"]["best_of_size"]] == [1, 2, 3]
    assert results["selection"]["without"]["mfcc"] == "mel+gammatone"
    assert sum(results["tests"][0]["diversity"]["histogram"]) == sum(len(row[2].split()) + 1 for row in clip_rows())
    assert len(list((report[0] / "figures").iterdir())) == 12 and not (report[0] / ".progress").exists()
    with (report[0] / "results.csv").open() as file:
        assert {row["system"] for row in csv.DictReader(file)} == set(rows) >= {"ROVER"}


def test_fitted_rules_are_scored_on_utterances_they_did_not_see(text_data, text_members, tmp_path):
    ensemble = Ensemble.load([text_members["fconv"], text_members["post_norm"]], text_data, beam=1)
    (tmp_path / "recall.py").write_text(RECALL)
    with mock.patch.object(fit_set, "run_pass", wraps=fit_set.run_pass) as run_pass:
        options = {"combiners": f"{tmp_path}/recall.py:Recall", "metric": "wer", "select_members": False}
        found = ensemble.compare("valid", "valid", tmp_path / "report", **options)
    folds = [(call.args[2], call.args[4].tolist()) for call in run_pass.call_args_list if len(call.args) > 4]
    assert sorted(row for _, rows in folds for row in rows) == list(range(60)) and len(folds) == fit_set.FOLDS
    for systems, rows in folds:
        assert [system.combiner.unseen.nonzero().flatten().tolist() for system in systems.values()] == [rows]
    assert "flatter" in found.notes[0]


def test_translation_rows_equal_generate(text_data, text_members, tmp_path):
    paths = [text_members["lstm"], text_members["pre_norm"]]
    ours("compare", text_data, "--path", joined(paths), "--combiners log_linear --output", tmp_path)
    flags = (*TRANSLATION, "--combiner-state", tmp_path / "states" / "log_linear.safetensors", "--scoring")
    scores = rows_of(tmp_path)["log_linear"]["scores"]
    assert f"BLEU = {scores['bleu']:.2f} " in generate(text_data, paths, *flags, "sacrebleu").summary
    assert f"= {scores['chrf']:.2f}" in generate(text_data, paths, *flags, "chrf").summary


def test_encoders_run_once_for_each_test_utterance_and_a_stopped_run_resumes(report, tmp_path):
    ensemble = Ensemble.load(THREE, CLIPS, beam=3, batch_size=8)
    test_set, encoded, batches = ensemble.engine.subset("test"), [], Engine.batches

    def stopping_once(engine, dataset, *arguments, **options):
        for batch in batches(engine, dataset, *arguments, **options):
            encoded.append((getattr(dataset, "dataset", dataset) is test_set, batch.rows))
            yield batch
            if sum(is_test for is_test, _ in encoded) == 2:
                raise KeyboardInterrupt

    (tmp_path / "report.html").write_text("earlier")
    with (
        mock.patch.object(Engine, "batches", stopping_once),
        mock.patch.object(Engine, "encode", autospec=True, side_effect=Engine.encode) as encode,
    ):
        with pytest.raises(KeyboardInterrupt):
            ensemble.compare("dev", "test", tmp_path, combiners=COMBINERS, force=True)
        assert (tmp_path / "report.html").read_text() == "earlier"
        for journal in tmp_path.rglob("*.jsonl"):
            journal.write_text(journal.read_text() + '\n{"rows": [1')
        before = len(encoded)
        ensemble.compare("dev", "test", tmp_path, combiners=COMBINERS, force=True)
    assert all(is_test for is_test, _ in encoded[before:]) and encode.call_count == len(encoded)
    assert sorted(row for is_test, rows in encoded if is_test for row in rows) == list(range(len(test_set)))
    assert hypotheses(tmp_path) == hypotheses(report[0])


def test_users_text_stays_text(tmp_path, real_figures):
    rows = [(f"<b>{name}", audio, f"{HOSTILE} {text}") for name, audio, text in clip_rows()]
    write_table(tmp_path / "dev.tsv", ("id", "audio", "tgt_text"), *rows[:3])
    write_table(tmp_path / "test.tsv", ("id", "audio", "tgt_text"), *rows)
    paths = [tmp_path / "=$\\frac$<i>[red].pt", *MEMBERS[1:]]
    paths[0].symlink_to(MEMBERS[0])
    flags = "--combiners weighted --beam 1 --no-member-selection --output"
    assert "<i>[red]" in ours("compare", tmp_path, "--path", [joined(paths)], flags, tmp_path)
    page = (tmp_path / "report.html").read_text()
    assert "u003cscript" in page and not any(markup in page for markup in ("<script>alert", "<b>", "<i>", "://"))
    for name in ("results.csv", "hypotheses/test.csv"):
        with (tmp_path / name).open() as file:
            cells = [cell for row in csv.reader(file) for cell in row]
        assert any(cell.startswith("'=") for cell in cells) and not any(cell.startswith("=") for cell in cells)
