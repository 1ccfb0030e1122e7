"""Numbers, dates, addresses, titles and names in a consensus, on members that hear given texts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scripted_members import CAPITALS, SYMBOLS, Hears, decoded

from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.search.consensus.drafting import has_unsettled_form
from fairseq_ensemble.search.consensus.network import align_drafts
from fairseq_ensemble.search.consensus.written_forms import with_whole_forms
from fairseq_ensemble.search.words import text_of, words_in
from fairseq_ensemble.support.text import words_only

BASIC = build_normalizer("basic")


def written(*texts, sure=None, **setup):
    """The consensus of members that hear these texts. The one at the index `sure` is far surer than the others."""
    members = (Hears(text, SYMBOLS, 0.9999 if at == sure else 0.9) for at, text in enumerate(texts))
    return decoded(*members, **setup)[0]


def network_of(*texts, language="en"):
    drafts = {member: with_whole_forms(words_in(text), language) for member, text in enumerate(texts)}
    return align_drafts(drafts, BASIC, language=language)


@pytest.mark.parametrize(
    ("spoken", "form"),
    [
        ("six hundred and twelve", "612"),
        ("minus eight point five", "-8.5"),
        ("forty per cent", "40%"),
        ("nine dollars and five cents", "$9.05"),
        ("three million dollars", "$3 million"),
        ("june second, nineteen oh four", "June 2, 1904"),
        ("seven fifty five PM", "7.55 pm"),
        ("nine oh five a.m.", "9:05 a.m."),
        ("three one two, five five five, oh one six eight", "312-555-0168"),
        ("info at example dot org", "info@example.org"),
    ],
)
def test_members_that_say_the_same_get_the_readable_form(spoken, form):
    texts = f"It was {spoken} then.", f"It was {form} then."
    assert not network_of(*texts).disputes
    assert written(*texts, sure=0) == written(*reversed(texts), sure=1) == texts[1]


@pytest.mark.parametrize(
    ("first", "second"),
    [("-5", "5"), ("1.5", "1/5"), ("1-2", "12"), ("5 mm", "5"), ("50 €", "50"), ("(a)", ""), ("C++", "C")],
)
def test_what_a_normaliser_would_merge_is_still_in_dispute(first, second):
    assert len(network_of(f"it is {first} now", f"it is {second} now").disputes) == 1


@pytest.mark.parametrize(
    ("language", "spoken", "form"),
    [("de", "eintausend", "1.000"), ("de", "fünfzig Prozent", "50%"), ("fr", "trois virgule un quatre un", "3,141")],
)
def test_forms_are_read_in_the_recordings_language(language, spoken, form):
    assert not network_of(f"a {spoken} b", f"a {form} b", language=language).disputes
    assert network_of(f"a {spoken} b", f"a {form} b").disputes


@pytest.mark.parametrize(
    ("sound", "garbled"),
    [
        ("two thousand and six", "200 six"),
        ("minus four degrees", "4 degrees"),
        ("nine forty AM", "9. 40 am"),
        ("eleven fifteen PM", "1115 pm"),
    ],
)
def test_a_garbled_form_loses_however_sure_its_writer_is(sound, garbled):
    texts = f"It was {sound} then.", f"It was {garbled} then."
    assert written(*texts, sure=1) == texts[0]
    assert has_unsettled_form(network_of(*texts))


@pytest.mark.parametrize(
    ("right", "wrong"),
    [
        ("In 2020 three people died.", "In 2020 the people died."),
        ("The first 10 people came.", "The first then people came."),
        ("We use python3 now.", "We use pythons now."),
        ("It was 1990 then.", "It was $19.90 then."),
        ("It was 1990 then.", "It was 1,990 then."),
        ("It is 5 now.", "It is .5 now."),
        ("It is 6 now.", "It is minus sixty now."),
        ("I told the doctor I was ill.", "I told the Dr. I was ill."),
        ("He said we will go.", "He said: We will go."),
        ("No one came in twenty days.", "No 1 came in 20 days."),
        ("It is one of the first.", "It is 1 of the 1st."),
        ("About ten, fifteen percent.", "About 1015%."),
        ("Oh one more thing.", "01 more thing."),
    ],
)
def test_no_rule_overrules_a_sure_member_that_is_right(right, wrong):
    assert written(right, wrong, sure=0) == right


def test_a_spelling_from_a_member_in_capitals_is_in_lower_case():
    assert decoded(Hears("It is 1 of them."), Hears("IT IS ONE OF THEM", CAPITALS))[0] == "It is one of them."


def test_a_long_number_is_not_left_out():
    assert written("Call 312-555-0168 now.", "Call now.", sure=1) == "Call 312-555-0168 now."


def test_members_on_demand_are_not_asked_about_settled_forms_or_plain_words():
    assert not has_unsettled_form(network_of("at twenty five we go", "at 25 he goes"))
    assert has_unsettled_form(network_of("at twenty five", "at 29"))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("From ten thirty AM to two PM on Monday.", "From 10:30 AM to two PM on Monday.", 0),
        ("It is six out of ten.", "It is 6 out of 10.", 1),
        ("It is one of them.", "It is 1 of them.", 0),
        ("Wait ten, fifteen minutes.", "Wait 1015 minutes.", 0),
        ("One of them paid twelve dollars.", "One of them paid $12.", 1),
        ("2 of them came and 3 left.", "Two of them came. And. Three left.", "Two of them came and three left."),
        ("We paid (twenty five) then.", "We paid 25 then.", "We paid (25) then."),
        ("We met at five p.m. Then we left.", "We met at 5 pm. Then we left.", 1),
        ("We met at five p.m. Friday.", "We met at 5 pm Friday.", 1),
        ("It fell twelve percent on the second day.", "It fell 12% on the second day.", 1),
        ("On the ninth of July 2009.", "On the 9th of July, 2009.", 1),
        ("mister Hill came in.", "Mister Hill came in.", 1),
        ("Read the old story again.", "Read THE OLD story again.", 0),
        ("It came at two PM.", "It came at 2 pm", "It came at 2 pm."),
        ("We met doctor Lee and mister Hill.", "We met Dr. Lee and Mr. Hill.", 1),
        ("Ask the doctor about it.", "Ask the Dr. about it.", 0),
        ("We left on friday for the us.", "We left on Friday for the US.", 1),
        ("Born on may first, ninety.", "Born on May 1st, 900 one.", "Born on May first, ninety."),
        ("It hurts, um just here. so do I", "It hurts, um Just here. So do I", 0),
    ],
)
def test_style_titles_and_capitals(first, second, expected):
    assert written(first, second, sure=0) == (expected if isinstance(expected, str) else (first, second)[expected])


def test_a_member_in_capitals_makes_no_word_a_name():
    assert decoded(Hears("We met a man."), Hears("WE MET A MAN", CAPITALS))[0] == "We met a man."


def test_members_without_digits_vote_on_each_spoken_digit():
    texts = "ONE TWO THREE FOUR NINE", "SIX TWO THREE FOUR FIVE", "ONE TWO THREE FOUR FIVE"
    members = (Hears(text, CAPITALS) for text in texts)
    _, words = decoded(*members)
    assert [bool(word.alternatives) for word in words] == [True, False, False, False, True]


def test_an_alternative_for_several_words_is_offered_whole():
    _, words = decoded(Hears("We use no J S here.", probability=0.999), Hears("We use know JS here."))
    assert not any(word.alternatives for word in words)
    assert [(other.text, other.words) for word in words for other in word.phrase_alternatives] == [("know JS", 3)]


def test_an_alternative_does_not_take_an_abbreviations_stop():
    _, words = decoded(Hears("Ask Mrs. Lee now.", probability=0.999), Hears("Ask misses Lee now."))
    assert [other.text for other in words[1].alternatives] == ["misses"]


FORMS = ["twenty five", "25", "twenty nine", "thirty five dollars", "$35", "May 3, 2001", "may third, two thousand", ""]
SENTENCES = st.lists(st.tuples(st.sampled_from(["red", "bed", "led"]), st.sampled_from(FORMS)), min_size=3, max_size=3)


@given(st.lists(st.tuples(SENTENCES, st.sampled_from([0.8, 0.99])), min_size=2, max_size=3))
def test_each_word_comes_from_a_draft_and_each_form_whole_from_one(members):
    texts = [" ".join(f"{word} {form}".strip() for word, form in pairs) for pairs, _ in members]
    text, words = decoded(*(Hears(one, SYMBOLS, sure) for one, (_, sure) in zip(texts, members, strict=True)))
    assert set(words_only(text).split()) <= set(words_only(" ".join(texts)).split())
    drafted = {words_only(form) for pairs, _ in members for _, form in pairs}
    forms = [words_only(word.text) for word in with_whole_forms(words_in(text), "en") if word.readings]
    assert drafted.issuperset(forms)
    for at, word in enumerate(words):
        for other in (*word.alternatives, *word.phrase_alternatives):
            taken = " ".join([text_of(words[:at]), other.text, text_of(words[at + other.words :])])
            assert set(words_only(taken).split()) <= set(words_only(" ".join(texts)).split())
