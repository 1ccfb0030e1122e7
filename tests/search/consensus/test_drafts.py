"""Aligning drafts, and the rules that stand between them and the combiner, on worked examples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.analysis.normalizers import composed
from fairseq_ensemble.search.consensus.alignment import align_drafts, match_words
from fairseq_ensemble.search.consensus.omissions import omitting
from fairseq_ensemble.search.consensus.outliers import without_outliers
from fairseq_ensemble.search.consensus.panel import Panel
from fairseq_ensemble.search.consensus.wording import Excerpt, tidied, with_wording, wordings
from fairseq_ensemble.search.consensus.words import DraftWord, text_of


def draft(text, log_prob=-0.01, starts=None):
    words = text.split()
    spans = [(start, start + 0.3) for start in starts] if starts else [None] * len(words)
    return [DraftWord(word, log_prob, span) for word, span in zip(words, spans, strict=True)]


def panel_of(*drafts, normalize=composed):
    by_member = {member: draft(words) if isinstance(words, str) else words for member, words in enumerate(drafts)}
    return Panel(by_member, align_drafts(by_member, normalize))


def alternatives(panel):
    return [[text_of(panel.words(part, writers[0])) for writers in part.alternatives] for part in panel.disputes]


def test_only_what_differs_is_in_dispute():
    panel = panel_of("A bottle and a flagon, sir?", "a bottle and the flagging sir", "a bottle and a flagon")
    assert alternatives(panel) == [["a flagon, sir?", "the flagging sir", "a flagon"]]
    assert panel.doubt == pytest.approx(8 / 17)


def test_what_the_normaliser_makes_equal_is_no_dispute():
    assert not panel_of("It is 5.", "it is five", normalize=lambda text: text.replace("5", "five")).disputes


def test_times_tell_which_of_two_equal_words_is_missing():
    both = draft("no no", starts=[0, 2])
    assert match_words(both, draft("no", starts=[2.1])) == {1: 0}
    assert match_words(both, draft("no", starts=[0.1])) == {0: 0}
    assert match_words(both, draft("no", starts=[5])) == {}


@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=8).map(" ".join), min_size=1, max_size=4))
def test_the_stretches_cover_each_draft_once(texts):
    panel = panel_of(*texts)
    for member, text in enumerate(texts):
        assert text_of([word for part in panel.stretches for word in panel.words(part, member)]) == text
    assert bool(panel.disputes) == (len(set(texts)) > 1)


@pytest.mark.parametrize(
    ("log_prob", "speech", "barred"),
    [(-0.01, [(0, 9)], [0]), (-0.01, None, [0]), (-0.01, [(0, 0.3), (5, 9)], []), (-3.0, [(0, 9)], [])],
    ids=["heard", "no audio to check", "in silence", "made up"],
)
def test_a_skipped_phrase_is_no_alternative_if_it_was_spoken(log_prob, speech, barred):
    panel = panel_of(draft("so yes", starts=[0, 5]), draft("so we all went home yes", log_prob, range(6)))
    assert omitting(panel, panel.disputes[0], composed, lambda: speech) == barred


def test_scores_judge_a_small_gap():
    panel = panel_of("so I went", "so I I went")
    assert omitting(panel, panel.disputes[0], composed, lambda: [(0, 9)]) == []


def test_an_unrelated_draft_is_set_aside_only_with_a_reason():
    good, other, noise = draft("we went home at once"), draft("we sent home at once"), "xq zz top"
    assert list(without_outliers({0: good, 1: draft(noise, -5.0)})) == [0]
    assert list(without_outliers({0: good, 1: draft(noise), 2: other})) == [0, 2]
    assert list(without_outliers({0: good, 1: draft(noise)})) == [0, 1]


@pytest.mark.parametrize(
    ("host", "guest", "expected"),
    [
        ("It is a flagging.", "it is a flagon", "It is a flagon."),
        ("Yes. Their here.", "yes they're here", "Yes. They're here."),
        ("Um, we left.", "we left", "We left."),
        ("We left.", "so we left", "So we left."),
        ("We left.", "we left early", "We left early."),
        ("We left early.", "we left", "We left."),
    ],
)
def test_a_guests_words_take_the_hosts_case_and_marks(host, guest, expected):
    panel = panel_of(host, guest)
    (dispute,) = panel.disputes
    excerpts = (Excerpt.of(panel.drafts[member], dispute.slices[member]) for member in (0, 1))
    first = wordings(*excerpts, is_guest_cased=False)[0]
    assert text_of(with_wording(panel.drafts[0], dispute.slices[0], first, panel.words(dispute, 1))) == expected


def test_a_guests_fillers_and_numbers_are_also_offered_tidied():
    def normalize(text):
        return text.lower().replace("um", "").replace("five", "5")

    assert list(map(text_of, tidied(draft("Um five cats"), normalize))) == ["five cats", "5 cats"]
    assert not list(tidied(draft("Um five cats"), composed))
