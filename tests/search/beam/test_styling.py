import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import EnsembleError
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.search.beam.selecting import restyle

WORDS = st.lists(st.sampled_from(["one", "cat", "sat", "i", "on", "mat"]), min_size=1, max_size=8)


def test_normalisers():
    assert build_normalizer("none")("A, b") == "A, b"
    assert build_normalizer("basic")("Grüße,  (laughs) WELT!") == "grüße welt"
    with pytest.raises(EnsembleError, match="Choose from: none, basic, english"):
        build_normalizer("german")


@pytest.mark.parametrize(
    ("reference", "hypotheses", "expected"),
    [
        ("THE CAT SAT", ["The bat sat.", "The cat, sat!"], "The cat, sat!"),
        ("THE CAT SAT I THINK", ["A cat, sad. Think."], "The cat, sat I. Think."),
        ("AS IF ON A MAT", ["As I on a mat."], "As if on a mat."),
        ("ONE SAT", ["I sat."], "One sat."),
        ("The cat sat.", ["THE BAT SAT"], "THE CAT SAT"),
    ],
)
def test_a_reference_takes_the_style_of_the_closest_output(reference, hypotheses, expected):
    assert restyle(reference, hypotheses, build_normalizer("basic")) == expected


@given(WORDS, WORDS)
def test_restyling_keeps_the_references_words(true, heard):
    normalize = build_normalizer("basic")
    assert normalize(restyle(" ".join(true).upper(), [", ".join(heard).capitalize() + "."], normalize)) == " ".join(
        true
    )
