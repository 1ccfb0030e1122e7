import random
import shutil
import unicodedata
from importlib.util import find_spec

import jiwer
import numpy as np
import pytest
import sacrebleu
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.analysis import METRICS, count_errors, paired_test
from fairseq_ensemble.analysis.alignment import UNIT_COSTS
from fairseq_ensemble.analysis.error_rates import losses_between
from fairseq_ensemble.analysis.metrics import choose_bleu_tokenizer, metrics_for
from fairseq_ensemble.analysis.rover import rover
from fairseq_ensemble.comparison.scoring import Edits
from fairseq_ensemble.members.pretrained.tokens import PretrainedTokenizer

import against_sctk
from helpers import TRANSLATION, generate, ours, write_table

REFERENCES = ["the cat sat on the mat today", "a b c", "it is a fine day, is it not?"]
HYPOTHESES = ["the cat sat on a mat today", "", "it is a fine day, is it?"]
sentences = st.lists(st.sampled_from("abcd"), max_size=6).map(" ".join)


def test_metrics_equal_their_libraries():
    expected = {
        "wer": 100 * jiwer.wer(REFERENCES, HYPOTHESES),
        "cer": 100 * jiwer.cer(REFERENCES, HYPOTHESES),
        "bleu": sacrebleu.corpus_bleu(HYPOTHESES, [REFERENCES]).score,
        "chrf": sacrebleu.corpus_chrf(HYPOTHESES, [REFERENCES]).score,
    }
    found = {name: metric.score(metric.statistics(REFERENCES, HYPOTHESES)) for name, metric in METRICS.items()}
    assert found == pytest.approx(expected)


def test_an_empty_reference_counts_insertions():
    assert count_errors(["a b c", ""], ["a x c d", "y"]).rate == 1
    assert np.isnan(count_errors([""], ["y"]).rate)


def simulate_systems(random, rates, utterances=150):
    """Word errors that share each utterance's difficulty, as real systems' do."""
    lengths, difficulty = random.integers(3, 15, utterances), random.uniform(0, 2, utterances)
    return {str(i): np.stack([random.binomial(lengths, rate * difficulty), lengths], 1) for i, rate in enumerate(rates)}


def test_equal_systems_are_told_apart_about_one_time_in_twenty():
    random, pairs = np.random.default_rng(0), [(str(system), "0") for system in range(1, 6)]
    trials = [paired_test(METRICS["wer"], simulate_systems(random, [0.15] * 6), pairs) for _ in range(400)]
    alone = np.array([[found.p <= 0.05 for found in trial.values()] for trial in trials])
    corrected = np.array([[found.corrected_p <= 0.05 for found in trial.values()] for trial in trials])
    assert 0.03 < alone.mean() < 0.07
    assert 0.025 < corrected.any(1).mean() < 0.08 < alone.any(1).mean()


def test_a_real_difference_is_found_and_none_is_invented():
    systems = simulate_systems(np.random.default_rng(0), [0.2, 0.1])
    found = paired_test(METRICS["wer"], systems | {"twin": systems["0"]}, [("1", "0"), ("twin", "0")])
    better, twin = found["1", "0"], found["twin", "0"]
    assert better.corrected_p < 0.001 and better.low < -10 < better.high < 0
    assert (twin.estimate, twin.p, twin.corrected_p) == (0, 1, 1)


@pytest.mark.parametrize(
    ("transcripts", "expected"),
    [
        (["a x c d", "a b y d", "z b c d"], "a b c d"),
        (["a c", "a b c", "a b c d"], "a b c"),
        (["", "a b", "a b"], "a b"),
        (["a b", "a c"], "a b"),
        (["x z", "a b z", "a b z", "a z", "a z"], "a b z"),
    ],
)
def test_rover(transcripts, expected):
    assert rover(transcripts) == expected


@given(sentences, sentences)
def test_rover_follows_a_majority(common, other):
    assert rover([common, common, other]) == common


@pytest.mark.skipif(not shutil.which("sctk"), reason="there is no sctk")
def test_errors_rover_and_significance_agree_with_nists_tools(tmp_path):
    choose, words = random.Random(0), [f"w{number}" for number in range(50)]
    truth = [" ".join(choose.sample(words, 8)) for _ in range(60)]

    def mishear(text, rate):
        return " ".join(choose.choice(words) if choose.random() < rate else word for word in text.split())

    systems = [[mishear(text, rate) for text in truth] for rate in (0.06, 0.08, 0.1)]
    counts = {index: METRICS["wer"].statistics(truth, texts) for index, texts in enumerate(systems)}
    assert [against_sctk.their_errors(tmp_path, truth, texts) for texts in systems] == [
        statistics[:, 0].sum() for statistics in counts.values()
    ]
    for transcripts in zip(*systems, strict=True):
        assert rover(transcripts) == against_sctk.their_rover(tmp_path, transcripts)
    (ours,) = paired_test(METRICS["wer"], counts, [(0, 2)]).values()
    assert ours.p == pytest.approx(against_sctk.their_p(tmp_path, truth, systems[::2]), abs=0.03)


def test_marked_words():
    def mark_words(reference, hypothesis):
        return Edits([[reference]], [hypothesis], UNIT_COSTS).marked(0)

    marked = mark_words("a b c d e", "a x c e f")
    assert [word for word, verdict in marked if verdict != "delete"] == ["a", "x", "c", "e", "f"]
    assert marked[:3] == [("a", "equal"), ("x", "substitute"), ("c", "equal")]
    assert mark_words("a b", "a") == [("a", "equal"), ("b", "delete")]


@given(st.lists(st.text("ab c", max_size=12), min_size=2, max_size=4))
def test_chrf_between_all_pairs_is_sacrebleus(texts):
    expected = [[100 - sacrebleu.sentence_chrf(text, [truth]).score for truth in texts] for text in texts]
    assert losses_between(texts, "bleu") == pytest.approx(np.array(expected))


@pytest.mark.parametrize(
    ("text", "tokenizer"),
    [("我用 iPhone 看书", "zh"), ("今日は本を読みます", "char"), ("สวัสดีครับ", "char"),
     ("The sign on the door of the old house says 中", "13a")],
)  # fmt: skip
def test_bleus_tokenizer_follows_the_references_script(text, tokenizer):
    assert choose_bleu_tokenizer(None, references=[text]) == tokenizer


@pytest.mark.parametrize("name", METRICS)
def test_decomposed_accents_score_as_composed_ones(name):
    metric, text = METRICS[name], "déjà vu à la crème brûlée"
    assert (metric.statistics([text], [unicodedata.normalize("NFD", text)]) == metric.statistics([text], [text])).all()


@pytest.mark.parametrize(("flags", "tokenizer"), [("", "zh"), ("--bleu-tokenizer 13a", "13a")])
def test_bleu_is_tokenised_by_the_target_language(tiny, tmp_path, monkeypatch, flags, tokenizer):
    reference, output = "今天天气很好我们去公园散步吧", "今天天气很好我们去公园跑步吧"
    write_table(tmp_path / "test.tsv", ("src_text", "tgt_text"), ("Yes.", reference))
    monkeypatch.setattr(PretrainedTokenizer, "decode", lambda *_: output)
    expected = sacrebleu.corpus_bleu([output], [[reference]], tokenize=tokenizer).score
    flags = f"{flags} -s en -t zh --max-len-b 2"
    assert f"BLEU {expected:.2f}" in ours("decode", tmp_path, "--path", tiny("t5"), flags, "--output", tmp_path / "out")
    assert (
        f"BLEU = {expected:.2f}" in generate(tmp_path, [tiny("t5")], *TRANSLATION, flags, "--scoring sacrebleu").summary
    )
    assert (expected > 50) == (tokenizer == "zh")


def test_the_signature_says_when_rows_have_different_numbers_of_references():
    ours, theirs = metrics_for("13a")["bleu"], sacrebleu.BLEU()
    ours.statistics(["a b", ("c d", "c e")], ["a b", "c d"])
    theirs.corpus_score(["a b", "c d"], [["a b", "c d"], [None, "c e"]])
    assert ours.signature() == str(theirs.get_signature()) and "nrefs:var" in ours.signature()


def test_korean_is_not_scored_by_its_spaces():
    by_language, by_script = choose_bleu_tokenizer(None, "ko"), choose_bleu_tokenizer(None, None, ["\uc548\ub155"])
    assert by_language == by_script == ("ko-mecab" if find_spec("mecab_ko") else "char")
