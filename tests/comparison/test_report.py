import copy
import hashlib
import json
import math
import re
import shlex
import subprocess
from dataclasses import asdict
from pathlib import Path

import jiwer
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.analysis import count_errors, read_results
from fairseq_ensemble.analysis.alignment import UNIT_COSTS
from fairseq_ensemble.comparison.report import one_flag_a_line, report_files, wording
from fairseq_ensemble.comparison.report.tables import as_latex, as_markdown
from fairseq_ensemble.comparison.scoring import Edits
from fairseq_ensemble.transcripts import compare_files

from helpers import ROOT, clip_rows, ours, write_table

NAMES = ["<b>one", "50%_two", "=three"]
SENTENCES = st.lists(st.sampled_from(["a", "b", "ab", "ba"]), max_size=12).map(" ".join)


def compare(folder, speakers, **options):
    """Each system gets a different word wrong, and the third two more."""
    rows = [(f"u{row}", clip_rows()[0][1], f"s{row % speakers}", "ab"[row % 2], "a b c d e f") for row in range(24)]
    references = write_table(folder / "ref.tsv", ("id", "audio", "speaker", "accent", "text"), *rows)
    texts = ["x b c d e f", "a y c d e f", "a b z d f g"]
    files = [
        write_table(folder / f"{index}.txt", *[(text,)] * 23, ("a b c d e f",)) for index, text in enumerate(texts)
    ]
    return compare_files(references, files, folder / "report", **{"names": NAMES} | options)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patches:
        patches.chdir(folder := tmp_path_factory.mktemp("files"))
        return compare(Path(), 6, seconds=[3, 2, 1]), folder / "report"


@given(SENTENCES.filter(bool), SENTENCES)
def test_counts_equal_jiwers(reference, hypothesis):
    """We call rapidfuzz directly, so this holds the word and character errors equal to jiwer's."""
    words = jiwer.process_words(reference, hypothesis)
    assert list(Edits([[reference]], [hypothesis], UNIT_COSTS).counts.values()) == [
        words.substitutions,
        words.deletions,
        words.insertions,
    ]
    assert count_errors([reference], [hypothesis]).rate == pytest.approx(words.wer)
    assert count_errors([reference], [hypothesis], True).rate == pytest.approx(jiwer.cer(reference, hypothesis))


def test_a_worked_example(report):
    (test,) = report[0].tests
    errors = {row.system: round(row.scores["wer"] * 144 / 100) for row in test.rows}
    assert [errors[name] for name in (*NAMES, "ROVER", "MBR", "oracle")] == [23, 23, 69, 0, 23, 23]
    assert errors[report[0].selection.without[NAMES[0]]] in (23, 46) and test.row("ROVER").seconds == 6
    assert test.mistakes.confusions[test.best_member] == [("b", "y", 23)] and test.mistakes.mended_words == [("b", 23)]
    assert [group.scores[NAMES[0]] for group in test.mistakes.groups["accent"]] == pytest.approx([100 / 6, 1100 / 72])
    assert len(test.mistakes.groups["speaker"]) == test.speakers == 6
    assert test.diversity.histogram == [0, 0, 115, 29]
    assert wording.findings(report[0], test)[0].startswith(f"ROVER is better than {test.best_member} (the best single")
    assert wording.findings(report[0], test)[1].startswith(f"{test.best_member} (the best single system) ties with")


def test_one_speaker_earns_no_stars(tmp_path):
    found = compare(tmp_path, 1)
    assert "^*" not in (tmp_path / "report/tables/ref.tex").read_text()
    assert re.search("could be chance.*at least 5 speakers", wording.findings(found, found.tests[0])[0])
    assert "say nothing of anyone else" in (tmp_path / "report/report.html").read_text()


def test_bleu_and_its_signature_are_sacrebleus(tmp_path):
    found, bleu = compare(tmp_path, 6, metric="bleu"), sacrebleu.BLEU()
    expected = bleu.corpus_score((tmp_path / "0.txt").read_text().splitlines(), [["a b c d e f"] * 24])
    assert found.tests[0].row(NAMES[0]).scores["bleu"] == pytest.approx(expected.score)
    assert str(bleu.get_signature()) in (tmp_path / "report/methods.txt").read_text()


def test_users_text_stays_text_in_tables(report):
    assert "\n50\\%\\_two & 15.97 &" in (latex := (report[1] / "tables/ref.tex").read_text()) and "^*$" in latex
    assert as_latex("[a] \\input{b}--$") == r"{[}a{]} \textbackslash{}input\{b\}-{}-\$"
    assert as_markdown("a|b\n*c* <i>") == r"a\|b \*c\* \<i\>"


def test_a_command_over_several_lines_has_the_same_words():
    command = """printf '%s\\n' 'a --b' "$(echo c --d)" --e 'it'"'"'s --f' --g"""
    before, after = (subprocess.check_output(["sh", "-c", script]) for script in (command, one_flag_a_line(command)))
    assert before == after and one_flag_a_line(command).count("\n") == 2


def test_results_open_again(report, tmp_path):
    assert read_results(report[1] / "results.json") == report[0]
    (tmp_path / "later.json").write_text('{"format": 4}')
    with pytest.raises(EnsembleError, match="format version 4"):
        read_results(tmp_path / "later.json")


def test_nan_and_infinities_open_again(report, tmp_path):
    stored = asdict(report[0]) | {"fit_scores": {"a": math.nan, "b": math.inf, "c": -math.inf}}
    (tmp_path / "results.json").write_text(json.dumps(stored))
    assert json.dumps(read_results(tmp_path / "results.json").fit_scores) == json.dumps(stored["fit_scores"])


@pytest.mark.parametrize(
    ("change", "place"),
    [({"novelty": 1}, "novelty"), ({"selection": {"x": 1}}, "selection.x"), ({"tests": [{}]}, "tests.0")],
)
def test_bad_results_are_refused_in_one_line(report, tmp_path, change, place):
    (tmp_path / "results.json").write_text(json.dumps(asdict(report[0]) | change))
    with pytest.raises(EnsembleError, match=rf"as the results of a comparison: {place}.*\.$"):
        read_results(tmp_path / "results.json")


def holds(whole, part):
    if isinstance(part, dict):
        return all(holds(whole[key], value) for key, value in part.items())
    return all(holds(*pair) for pair in zip(whole, part, strict=True)) if isinstance(part, list) else whole == part


@pytest.mark.parametrize("name", ["format-1/results.json", "results-format-2.json"])
def test_earlier_results_open_whole_and_give_a_report(name):
    path = ROOT / "tests/fixtures" / name
    assert holds(asdict(found := read_results(path)), json.loads(path.read_text()))
    assert f"Recommended: {found.recommendation.system}" in report_files(found)["report.html"]


def test_a_papers_table_has_a_label_the_best_in_bold_and_the_given_names(tmp_path):
    compare(tmp_path, 6, names=[*NAMES, "ROVER=Our vote"])
    latex, markdown = ((tmp_path / f"report/tables/ref.{suffix}").read_text() for suffix in ("tex", "md"))
    assert r"\label{tab:ref}" in latex and r"Our vote & \textbf{0.00} & \textbf{0.00} & $-15.97 [" in latex
    assert "| Our vote | **0.00** |" in markdown and "| oracle | 15.97 |" in markdown
    with pytest.raises(EnsembleError, match="No two rows may get one name"):
        compare(tmp_path, 6, names=["ROVER=MBR"])


def test_the_recorded_command_gives_the_report_again(report, monkeypatch):
    monkeypatch.chdir(report[1].parent)
    ours(shlex.split(report[0].command)[1:])
    assert read_results(report[1] / "results.json") == report[0]
    table = report[1].parent / "ref.tsv"
    assert report[0].checksums[table.name] == hashlib.sha256(table.read_bytes()).hexdigest()


def files_of(folder, **texts):
    return [write_table(folder / name, *((text,) for text in lines)) for name, lines in texts.items()]


def test_one_system_alone_and_too_few_rows(tmp_path):
    truth, first, second = files_of(tmp_path, ref=["a b c d"], first=["a b c x"], second=["x y c d"])
    assert "first has a WER of 25.00." in ours(
        "compare --references", truth, "--hypotheses", first, "--output", tmp_path / "1"
    )
    printed = ours("compare --references", truth, "--hypotheses", first, second, "--output", tmp_path / "2")
    assert "+25.00" in printed and "[" not in printed and "they take 5 utterances or more" in printed


def test_wer_takes_the_nearest_reference_and_bleu_takes_all(tmp_path):
    texts = {"A": ["a b c d e", "f g"], "B": ["a b x d e y", "h i j"], "mine": ["a b x d e", "f g"]}
    *truths, mine = files_of(tmp_path, **texts)
    assert compare_files(truths, mine, tmp_path / "wer").tests[0].rows[0].scores["wer"] == 100 / 8
    scores = compare_files(truths, mine, tmp_path / "bleu", metric="bleu").tests[0].rows[0].scores
    expected = (
        score(texts["mine"], [texts["A"], texts["B"]]).score for score in (sacrebleu.corpus_bleu, sacrebleu.corpus_chrf)
    )
    assert list(scores.values()) == pytest.approx(list(expected))


def test_a_perfect_copy_of_chinese_scores_100(tmp_path):
    truth, copy = files_of(tmp_path, ref=["今天天气很好"], copy=["今天天气很好"])
    found = compare_files(truth, copy, tmp_path / "report", metric="bleu")
    assert found.tests[0].rows[0].scores["bleu"] == pytest.approx(100) and "zh tokeniser" in found.notes[0]


def test_the_headline_names_mbr_when_it_alone_gains(report):
    found = copy.deepcopy(report[0])
    (test,) = found.tests
    test.row("MBR").scores, test.row("MBR").against_best_member = {"wer": 1.0}, test.row("ROVER").against_best_member
    for name in ("ROVER", "ROVER+"):
        test.row(name).against_best_member = None
    assert wording.findings(found, test)[1].startswith("MBR is better")  # after ROVER, which has no errors


def test_wmt22s_official_figures(real_data, tmp_path):
    folder = real_data / "system-outputs/wmt22-de-en"
    found = compare_files(sorted(folder.glob("ref.*")), sorted(folder.glob("hyp.*")), tmp_path, metric="bleu")
    (test,) = found.tests
    scores = [[round(score, 2) for score in row.scores.values()] for row in test.rows[:3]]
    assert scores == [[49.33, 65.80], [50.15, 66.35], [48.80, 65.41]]
    rows = {row["id"]: row["hypotheses"] for row in map(json.loads, next(tmp_path.glob("hypotheses/*.jsonl")).open())}
    truths = [file.read_text().splitlines() for file in folder.glob("ref.*")]
    for example in test.mended:
        accepted = [lines[int(example.id) - 1] for lines in truths]
        before, after = (
            sacrebleu.sentence_bleu(rows[example.id][name], accepted) for name in (test.best_member, found.featured)
        )
        assert after.score > before.score
