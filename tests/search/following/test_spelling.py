"""Text that members spell differently, on a CTC member whose frames clearly spell one text."""

import math
import string

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from num2words import CONVERTER_CLASSES
from scripted_members import CASED, Hears, scripted

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.vocabulary import BLANK, EOS, SPECIAL_SYMBOLS, Vocabulary
from fairseq_ensemble.members import Letters
from fairseq_ensemble.members.token_set import TokenSet, pieces_of
from fairseq_ensemble.search.following.cross_vocabulary import CrossVocabularyScorer
from fairseq_ensemble.search.following.ctc_scorer import CtcScorer
from fairseq_ensemble.search.following.follower import Candidates, Follower, as_profile_row
from fairseq_ensemble.search.following.spelling import SKIPPED_NUMBER_NATS, Speller
from fairseq_ensemble.search.following.spoken_forms import spoken_forms

CAPITALS = TokenSet(Letters([*SPECIAL_SYMBOLS, "|", "'", *string.ascii_uppercase]), "capitals")


@pytest.fixture(scope="module")
def whisper(tiny):
    return Ensemble.load(tiny("whisper")).engine.spec.token_sets.leading


def scorer_for(text, leader):
    frames = [frame for token in CAPITALS.encode(text) for frame in (token, BLANK)]
    probs = (20.0 * torch.eye(len(CAPITALS.symbols))[[*frames, EOS]]).softmax(1)
    probs[:-1, EOS] = 0
    return CrossVocabularyScorer(
        CtcScorer(probs[None], torch.tensor([len(probs)]), CAPITALS, 4), Speller(leader, CAPITALS), ""
    )


@pytest.mark.parametrize(
    ("written", "spoken"),
    [
        ('"Well-known," he said -- twice.', "WELL KNOWN HE SAID TWICE"),
        ("To-day, the U.S.A.", "TODAY THE U S A"),
        ("It\u2019s 'the boys' café", "IT'S THE BOYS CAFE"),
        ("Mr. and Mrs. Straße & Dr. No", "MISTER AND MISSUS STRASSE AND DOCTOR NO"),
        ("In 1843,", "IN EIGHTEEN FORTY THREE"),
        ("1843 men", "ONE THOUSAND EIGHT HUNDRED AND FORTY THREE MEN"),
        ("1843 men", "ONE EIGHT FOUR THREE MEN"),
        ("100, or 2,000", "A HUNDRED OR TWO THOUSAND"),
        ("the 21st, 1905", "THE TWENTY FIRST NINETEEN OH FIVE"),
        ("$5.50 is 3.5%", "FIVE DOLLARS AND FIFTY CENTS IS THREE POINT FIVE PERCENT"),
        ("the 1920s at 3:30", "THE NINETEEN TWENTIES AT THREE THIRTY"),
        ("to 北京 now", "TO BEIJING NOW"),
    ],
)
def test_the_same_words_cost_nothing_and_other_words_do(whisper, written, spoken):
    ((same, other),) = scorer_for(spoken, whisper).score_texts([[written, f"{written} too"]])
    assert same > -0.01 and other < -30


@pytest.mark.parametrize(
    ("language", "written", "spoken"),
    [
        ("German", "1.000", "eintausend"),
        ("deu", "50%", "fünfzig Prozent"),
        ("de-AT", "2,50€", "zwei Komma fünfzig Euro"),
        ("fr", "3,141", "trois virgule un quatre un"),
        ("es", "3.5", "tres punto cinco"),
        ("nb", "7", "syv"),
        ("eng", "$1.5", "one point five dollars"),
        ("en", "-4", "minus four"),
    ],
)
def test_numbers_follow_their_language(language, written, spoken):
    assert spoken in [" ".join(form.split()) for form in spoken_forms(written, language)]


@pytest.mark.parametrize("language", sorted(CONVERTER_CLASSES))
def test_no_number_raises_in_any_language(language):
    for number in ("0", "-7", "1100", "12345", "1234567", "1,5", "0.05", "2.000.000", "50%", "3€", "9" * 15, "9" * 40):
        assert not any(character.isdigit() for form in spoken_forms(number, language) for character in form)


def test_a_number_is_scored_in_the_language_that_was_detected():
    def score(language):
        encoded, _ = scripted(Hears("ES SIND ZWANZIG", CAPITALS), language=language)
        return encoded.text_scorer(0, CASED).score_texts([["Es sind 20."]])[0][0]

    assert score("de") > score(None) + SKIPPED_NUMBER_NATS / 2


def test_a_number_said_in_an_unlisted_way_has_a_fixed_price(whisper):
    ((score, with_wrong_letters),) = scorer_for("A DOZEN EGGS", whisper).score_texts([["12 eggs", "Six.12 eggs"]])
    assert with_wrong_letters < score - 30
    assert score == pytest.approx(-SKIPPED_NUMBER_NATS, abs=0.01)


def row_after(text_scorer, leader, prefix, odds):
    """The follower's probabilities of some next pieces, to which the leader gives these."""
    tokens, follower = [EOS, *leader.encode(prefix)], Follower(text_scorer, leader.pieces, 1, 1)
    probs = torch.full((1, len(leader.pieces)), 1e-12)
    chosen = [leader.pieces.index(piece) if piece else EOS for piece in odds]
    probs[0, chosen] = torch.tensor(list(odds.values()))
    candidates = Candidates.best_of(probs.log(), 12)
    for length in range(1, len(tokens) + 1):
        scores = follower.score(torch.tensor([tokens[:length]]), candidates)
    row = as_profile_row(scores, candidates, probs.log())[0].exp()
    assert row.sum() == pytest.approx(1, abs=1e-4)
    return row[chosen].tolist()


def test_a_row_keeps_the_leaders_odds_wherever_the_follower_cannot_tell_candidates_apart(whisper):
    text_scorer = scorer_for("CAFE", whisper)
    assert row_after(text_scorer, whisper, "Caf", {b"e": 0.6, b"E": 0.2, b",": 0.2}) == pytest.approx(
        [0.6, 0.2, 0.2], abs=1e-3
    )
    assert row_after(text_scorer, whisper, "Caf", {b"\xc3": 0.9, b"-": 0.1}) == pytest.approx([0.9, 0.1], abs=1e-3)
    right, wrong, ending = row_after(text_scorer, whisper, "Caf", {b"e": 0.01, b"x": 0.5, b"": 0.49})
    assert right > 0.999 and max(wrong, ending) < 1e-6


def test_punctuation_is_no_escape_from_a_follower_that_disagrees(whisper):
    right, wrong, comma = row_after(scorer_for("CAFE", whisper), whisper, "Caf", {b"e": 0.001, b"x": 0.9, b",": 0.099})
    assert right > 0.999 and comma < 1e-3 and wrong < 1e-6


@given(st.text(st.characters(categories=["L", "N", "P", "S", "Zs", "M"]), max_size=20))
def test_any_text_has_a_finite_score_and_its_pieces_spell_it(whisper, text):
    ((score,),) = scorer_for("SOME WORDS", whisper).score_texts([[text]])
    assert math.isfinite(score) and whisper.text_of(whisper.encode(text)) == " ".join(text.split())


@pytest.mark.parametrize(
    ("symbols", "text"),
    [
        (["\u2581the", "re", "\u2581", "<0xC3>", "<0xA9>", "<lang:en>"], "there é"),
        (["th@@", "ere", "it", "madeupword0000"], "there it"),
        (["the", "##re", "it"], "there it"),
        (["A", "B", "|", "C"], "AB C"),
        (["AH", "N", "NG"], "AH N NG"),
    ],
)
def test_each_convention_of_subwords(symbols, text):
    assert b"".join(pieces_of([*SPECIAL_SYMBOLS, *symbols])).decode().strip() == text


def test_a_cased_follower_is_offered_what_a_leader_in_capitals_cannot_say(whisper):
    speller = Speller(CAPITALS, whisper)
    assert [spelling.words for spelling in speller.spell("MISTER", False, True, False)] == [
        ("mister",),
        ("Mister",),
        ("Mr.",),
    ]
    assert [spelling.words for spelling in speller.spell("NO", True, True, True)] == [
        ("No",),
        ("no",),
        ("No.",),
        ("no.",),
    ]


def test_a_word_outside_a_followers_dictionary_is_skipped(whisper):
    speller = Speller(whisper, TokenSet(Vocabulary([*SPECIAL_SYMBOLS, "on", "no"]), "words"))
    assert [speller.spell(word, False, True, False)[0][:2] for word in ("No!", "noon")] == [
        (("no",), False),
        ((), True),
    ]
