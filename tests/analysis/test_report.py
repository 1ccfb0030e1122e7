import json
import math
import re
import subprocess
from dataclasses import asdict

import jiwer
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st
from selenium.webdriver.common.by import By
from selenium.webdriver.support.wait import WebDriverWait

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.analysis import count_errors, read_results
from fairseq_ensemble.comparison.report import report_files, wording
from fairseq_ensemble.comparison.report.page import one_flag_a_line
from fairseq_ensemble.comparison.report.paper import as_latex, as_markdown
from fairseq_ensemble.comparison.scoring import Edits
from fairseq_ensemble.transcripts import compare_files

from browser import open_browser
from helpers import ROOT, clip_rows, write_table

NAMES = ["<b>one", "50%_two", "=three"]
SENTENCES = st.lists(st.sampled_from(["a", "b", "ab", "ba"]), max_size=12).map(" ".join)


def compare(folder, speakers, **options):
    """Each system gets a different word wrong, and the third two more."""
    rows = [(f"u{row}", clip_rows()[0][1], f"s{row % speakers}", "ab"[row % 2], "a b c d e f") for row in range(24)]
    references = write_table(folder / "ref.tsv", ("id", "audio", "speaker", "accent", "text"), *rows)
    texts = ["x b c d e f", "a y c d e f", "a b z d f g"]
    files = [write_table(folder / f"{at}.txt", *[(text,)] * 23, ("a b c d e f",)) for at, text in enumerate(texts)]
    return compare_files(references, files, folder / "report", names=NAMES, **options)


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    return compare(folder, 6, seconds=[3, 2, 1]), folder / "report"


@given(SENTENCES.filter(bool), SENTENCES)
def test_counts_equal_jiwers(reference, hypothesis):
    """We call rapidfuzz directly, so this holds the word and character errors equal to jiwer's."""
    words = jiwer.process_words(reference, hypothesis)
    assert list(Edits([reference], [hypothesis]).counts.values()) == [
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
    assert errors[report[0].selection.without[NAMES[0]]] == 23 and test.row("ROVER").seconds == 6
    assert test.mistakes.confusions[NAMES[0]] == [("a", "x", 23)] and test.mistakes.mended_words == [("a", 23)]
    assert [group.scores[NAMES[0]] for group in test.mistakes.groups["accent"]] == pytest.approx([100 / 6, 1100 / 72])
    assert len(test.mistakes.groups["speaker"]) == test.speakers == 6
    assert test.diversity.histogram == [0, 0, 115, 29]
    assert "ROVER is better than the best system, <b>one" in wording.findings(report[0], test)[1]


def test_one_speaker_earns_no_stars(tmp_path):
    found = compare(tmp_path, 1)
    assert "^*" not in (tmp_path / "report/tables/ref.tex").read_text()
    assert re.search("could be chance.*at least 5 speakers", wording.findings(found, found.tests[0])[1])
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
    (tmp_path / "later.json").write_text('{"format": 3}')
    with pytest.raises(EnsembleError, match="format version 3"):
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


def test_results_of_format_1_open_whole_and_give_a_report():
    path = ROOT / "tests/fixtures/format-1/results.json"
    assert holds(asdict(found := read_results(path)), json.loads(path.read_text()))
    assert f"Recommended: {found.recommendation.system}" in report_files(found)["report.html"]


def test_the_page_sorts_filters_and_plays_in_a_browser(report):
    with open_browser() as browser:
        browser.get((report[1] / "report.html").as_uri())
        table = browser.find_element(By.CSS_SELECTOR, "table.sortable")

        def systems():
            return [cell.text for cell in table.find_elements(By.CSS_SELECTOR, "td:first-child") if cell.is_displayed()]

        for first in ("ROVER", "=three"):
            table.find_element(By.XPATH, ".//button[.='WER']").click()
            assert systems()[0] == first
        browser.find_element(By.CSS_SELECTOR, "input").send_keys("<B>")
        assert systems() == ["<b>one"]
        audio = browser.find_element(By.TAG_NAME, "audio")
        browser.execute_script("arguments[0].play()", audio)
        WebDriverWait(browser, 20).until(lambda _: audio.get_property("currentTime") > 0)
        browser.execute_cdp_cmd(
            "Emulation.setDeviceMetricsOverride", {"width": 380, "height": 700, "deviceScaleFactor": 1, "mobile": True}
        )
        assert browser.execute_script("return document.documentElement.scrollWidth") <= 380
        assert not browser.get_log("browser")
