"""From texts as users have them to utterances that can be learned from."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fairseq_ensemble.adaptation.style import in_style_of
from fairseq_ensemble.adaptation.utterances import confident_utterances, matching_utterances, split
from fairseq_ensemble.data.manifest import Utterance
from fairseq_ensemble.ensemble import Result, Segment, Word
from fairseq_ensemble.support.text import words_only


def with_numerals(text):
    return words_only(text).replace("twenty five", "25")


@pytest.mark.parametrize(
    ("draft", "text", "expected"),
    [
        ("Does Mike like it? I do.", "DOES MIKE LIKE IT I DO", "Does Mike like it? I do."),
        ("Does Mike like it? I do.", "does mike like it i do", "Does Mike like it? I do."),
        ("So Linda went, by car.", "SO LYNDA WHEN BY BUS", "So Lynda when, by bus."),
        ("Is it here?", "WHY IS IT HERE NOW", "Why is it here now?"),
        ("Well, yes, I see.", "YES", "Yes."),
        ("Take 25, then.", "TAKE TWENTY FIVE THEN", "Take 25, then."),
        ("Take 25, then.", "TAKE TWENTY SIX THEN", "Take twenty six, then."),
        ("Ask the man. He knows.", "ask the Mann he knows", "Ask the Mann. He knows."),
        ("Ask Ann, he knows.", "ASK ANN. HE KNOWS!", "Ask Ann. He knows!"),
        ("Okay, take 25.", "OK um, take twenty five!", "Okay um, take 25!"),
        ("i see it", "I SEE THAT", "i see that"),
        ("我们走吧。好的。", "我们去吧好的", "我们去吧。好的。"),
    ],
)
def test_a_text_takes_only_the_style_that_it_lacks(draft, text, expected):
    assert in_style_of(draft, text, with_numerals) == expected


WORDS = st.lists(
    st.sampled_from(["I", "Mr.", "Ann", "see,", "the", "sea.", "it's", "No?", "-"]), min_size=1, max_size=8
)


@settings(max_examples=200, derandomize=True, deadline=None)
@given(WORDS, WORDS, st.sampled_from([str, str.upper, words_only]))
def test_restyling_changes_no_word(draft, typed, change):
    text = change(" ".join(typed))
    assert words_only(in_style_of(" ".join(draft), text, words_only)) == words_only(text)


def heard(*texts, confidences=(), channels=()):
    """A segment of 10 s for each text."""
    segments = []
    for index, text in enumerate(texts):
        confidence, channel = (confidences or [1.0] * 9)[index], (channels or [None] * 9)[index]
        starts = (10 * index + position / 2 for position in range(len(text.split())))
        words = (
            Word(word, confidence, 1.0, start, start + 0.5, channel)
            for word, start in zip(text.split(), starts, strict=True)
        )
        segments.append(Segment(10 * index, 10 * index + 9, text, 0.0, tuple(words), channel=channel))
    return Result(" ".join(texts), 0.0, sum((segment.words for segment in segments), ()), segments=tuple(segments))


def test_a_long_recording_is_cut_and_what_does_not_match_is_left_out():
    result = heard(
        "What brings you in today?", "I have a pain in my chest.", "Nobody typed this part.", "Take lies in April.",
        channels=[1, 2, 1, 1],
    )  # fmt: skip
    text = "D: What brings you here today?\nP: I have a pain in my chest. [coughs]\nD: Take lisinopril."
    found = matching_utterances(Utterance("a", "a.wav#t=100,140", 4000, text), result, 2000, str)
    assert [(utterance.audio, utterance.text) for utterance in found] == [
        ("a.wav#t=100,109&channel=1", "What brings you here today?"),
        ("a.wav#t=110,119&channel=2", "I have a pain in my chest."),
        ("a.wav#t=130,139&channel=1", "Take lisinopril."),
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("THEY TURNED ALL TO HIM", ["They turned all to him."]),
        ("Anna: They turned (laughs) all to him.", ["They turned all to him."]),
        ("They turned: all to him.", ["They turned: all to him."]),
        ("They turned all to him, and then to her again.", []),
        ("MARK LIVED IN NEW YORK", []),
    ],
)
def test_a_short_recording_stays_whole_however_many_words_were_misheard(text, expected):
    found = list(matching_utterances(Utterance("a", "a.wav", 300, text), heard("The turn o to harm."), 2000, str))
    assert [utterance.text for utterance in found] == expected and all(one.audio == "a.wav" for one in found)


def test_without_texts_only_confident_segments_are_kept():
    found = confident_utterances(
        Utterance("a", "a.wav", 2000), heard("No idea.", "Quite sure.", confidences=[0.3, 0.9])
    )
    assert [(utterance.audio, utterance.text) for utterance in found] == [("a.wav#t=10,19", "Quite sure.")]


@pytest.mark.parametrize(
    ("speakers", "files", "unit"), [(12, 60, "speaker"), (2, 12, "recording"), (1, 3, "utterance")]
)
def test_the_largest_unit_that_leaves_enough_is_held_out(speakers, files, unit):
    utterances = [
        Utterance(str(row), f"{row % files}.wav#t={row},{row + 5}", 500, "A", str(row % speakers)) for row in range(60)
    ]
    *parts, found = split(utterances)
    assert found == unit and [len(part) for part in parts] in ([40, 10, 10], [48, 6, 6])
    count = {"speaker": speakers, "recording": files, "utterance": 60}[unit]
    assert sum(len({int(utterance.id) % count for utterance in part}) for part in parts) == count
