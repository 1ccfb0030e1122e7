"""TRN, STM and CTM files count as they do in sclite."""

import random
import re
import shutil

import pytest

from fairseq_ensemble.analysis.alignment import NIST_COSTS, align
from fairseq_ensemble.comparison.scoring import Edits
from fairseq_ensemble.transcripts import compare_files

from against_sctk import sclite, sctk

needs_sctk = pytest.mark.skipif(not shutil.which("sctk"), reason="there is no sctk")
STM = """;; a comment
talk A ann 0 2 <O,F> the { big / large / @ } cat
talk A gap 2 3 IGNORE_TIME_SEGMENT_IN_SCORING
talk A bob 3 5 sat { on { a / the } / by } mat
talk B eve 0.0 9.0 yes
"""
CTM = """talk A 0.1 0.2 THE
talk A 0.5 0.2 LARGE
talk A 1.8 0.3 CAT
talk A 2.4 0.2 NOISE
talk A 2.9 0.4 SAT
talk A 3.5 0.1 ON
talk A * * <ALT_BEGIN>
talk A 3.7 0.1 THIS
talk A * * <ALT>
talk A 3.7 0.1 THE
talk A * * <ALT_END>
talk A 7.0 0.2 HAT
talk B 1.0 0.2 YES
talk B 2.0 0.2 YES
"""


def counts_of(folder, references, hypotheses, **options):
    """The words, substitutions, deletions and insertions."""
    (test,) = compare_files(references, hypotheses, folder / "report", **options).tests
    return [test.words, *test.rows[0].edits.values()]


def sclites_counts(folder, files):
    _, words, _, *edits, _, _ = map(
        int, re.findall(r"\d+", re.search(r"\| Sum.*", sctk(folder, f"sclite {files} -o rsum stdout"))[0])
    )
    return [words, *edits]


@pytest.fixture
def talk(tmp_path):
    (tmp_path / "ref.stm").write_text(STM)
    (tmp_path / "hyp.ctm").write_text(CTM)
    return tmp_path


def test_a_worked_example(talk):
    assert counts_of(talk, talk / "ref.stm", talk / "hyp.ctm") == [8, 1, 0, 1]
    assert counts_of(talk, talk / "ref.stm", talk / "hyp.ctm", count_as="jiwer")[1] > 5  # case counts


@needs_sctk
def test_sclite_agrees_with_it(talk):
    assert sclites_counts(talk, "-r ref.stm stm -h hyp.ctm ctm") == [8, 1, 0, 1]


def test_segments_are_joined_for_a_file_of_whole_recordings(talk):
    (talk / "whole").write_text("talk-A the cat sat by hat\ntalk-B yes\n")
    found = compare_files(talk / "ref.stm", [talk / "whole", talk / "hyp.ctm"], talk / "report").tests[0]
    assert found.utterances == 2 and [sum(row.edits.values()) for row in found.rows[:2]] == [1, 2]


def test_markers_and_variants_are_no_words(tmp_path):
    (tmp_path / "ref").write_text("u1 big world\n")
    words = ["<eps>", "big(2)", "<sil>", "world"]
    (tmp_path / "hyp.ctm").write_text("".join(f"u1 1 {index} 0.5 {word}\n" for index, word in enumerate(words)))
    assert counts_of(tmp_path, tmp_path / "ref", tmp_path / "hyp.ctm") == [2, 0, 0, 0]


@needs_sctk
def test_random_texts_get_sclites_counts(tmp_path):
    choose = random.Random(0)
    truth, texts = ([" ".join(choose.choices("abcd", k=choose.randint(1, 14))) for _ in range(500)] for _ in range(2))
    theirs = re.findall(r"#I\) \d+ (\d+) (\d+) (\d+)", sclite(tmp_path, truth, texts, "pra"))
    ours = (Edits([[true]], [text], NIST_COSTS).counts.values() for true, text in zip(truth, texts, strict=True))
    assert [tuple(map(str, counts)) for counts in ours] == theirs


def test_a_long_row_is_aligned_in_parts():
    words = [f"w{number}" for number in range(5000)]
    written = [word if number % 50 else "x" for number, word in enumerate(words[:4000])]
    found = align(((" ".join(words),), ("end", "")), " ".join(written), NIST_COSTS)
    assert (found.reference, found.hypothesis, len(found.edits)) == (words, written, 80 + 1000)


@needs_sctk
@pytest.mark.parametrize(
    "flags", ["-r lvc_ref.stm stm -h lvc_hyp.ctm ctm", "-r csrnab.ref trn -h csrnab.hyp trn -i wsj"]
)
def test_nists_own_files(real_data, tmp_path, flags):
    folder, words = real_data / "system-outputs/nist", flags.split()
    assert counts_of(tmp_path, folder / words[1], folder / words[4]) == sclites_counts(folder, flags)
