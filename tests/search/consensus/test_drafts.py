"""Aligning drafts, and the rules that stand between them and the combiner, on worked examples."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.analysis.normalizers import composed
from fairseq_ensemble.search.consensus.barring import bar_omissions
from fairseq_ensemble.search.consensus.drafting import without_outliers
from fairseq_ensemble.search.consensus.network import align_drafts
from fairseq_ensemble.search.consensus.wording import Excerpt, normalized_variants, with_wording, wordings
from fairseq_ensemble.search.words import ScoredWord, match_words, text_of


def draft(text, log_prob=-0.01, starts=None):
    words = text.split()
    spans = [(start, start + 0.3) for start in starts] if starts else [None] * len(words)
    return tuple(ScoredWord(word, log_prob, span) for word, span in zip(words, spans, strict=True))


def network_of(*drafts, normalize=composed):
    by_member = {member: draft(words) if isinstance(words, str) else words for member, words in enumerate(drafts)}
    return align_drafts(by_member, normalize)


def alternatives(network):
    return [[text_of(alternative.words) for alternative in slot.alternatives] for slot in network.disputes]


def barred_in(network, speech):
    (dispute,) = bar_omissions(composed, network, lambda: speech).disputes
    return [index for index, alternative in enumerate(dispute.alternatives) if alternative.is_barred]


def test_only_what_differs_is_in_dispute():
    network = network_of("A bottle and a flagon, sir?", "a bottle and the flagging sir", "a bottle and a flagon")
    assert alternatives(network) == [["a flagon, sir?", "the flagging sir", "a flagon"]]
    assert network.disputed_share == pytest.approx(8 / 17)


def test_what_the_normaliser_makes_equal_is_no_dispute():
    assert not network_of("It is 5.", "it is five", normalize=lambda text: text.replace("5", "five")).disputes


def test_times_tell_which_of_two_equal_words_is_missing():
    both = draft("no no", starts=[0, 2])
    assert match_words(both, draft("no", starts=[2.1])) == {1: 0}
    assert match_words(both, draft("no", starts=[0.1])) == {0: 0}
    assert match_words(both, draft("no", starts=[5])) == {}


@given(st.lists(st.lists(st.sampled_from("abcd"), max_size=8).map(" ".join), min_size=1, max_size=4))
def test_the_slots_cover_each_draft_once(texts):
    network = network_of(*texts)
    for member, text in enumerate(texts):
        assert (
            text_of(word for slot in network.slots for word in network.drafts[member][slot.draft_parts[member]]) == text
        )
    assert text_of(network.backbone) == texts[0]
    assert bool(network.disputes) == (len(set(texts)) > 1)


@pytest.mark.parametrize(
    ("log_prob", "speech", "barred"),
    [(-0.01, [(0, 9)], [0]), (-0.01, None, [0]), (-0.01, [(0, 0.3), (5, 9)], []), (-3.0, [(0, 9)], [])],
    ids=["heard", "no audio to check", "in silence", "made up"],
)
def test_a_skipped_phrase_is_no_alternative_if_it_was_spoken(log_prob, speech, barred):
    network = network_of(draft("so yes", starts=[0, 5]), draft("so we all went home yes", log_prob, range(6)))
    assert barred_in(network, speech) == barred


def test_scores_judge_a_small_gap():
    network = network_of("so I went", "so I I went")
    assert barred_in(network, [(0, 9)]) == []


def test_an_unrelated_draft_is_set_aside_only_with_a_reason():
    good, other, noise = draft("we went home at once"), draft("we sent home at once"), "xq zz top"
    assert list(without_outliers({0: good, 1: draft(noise, -5.0)})) == [0]
    assert list(without_outliers({0: good, 1: draft(noise), 2: other})) == [0, 2]
    assert list(without_outliers({0: good, 1: draft(noise)})) == [0, 1]


@pytest.mark.parametrize(
    ("backbone", "other", "expected"),
    [
        ("It is a flagging.", "it is a flagon", "It is a flagon."),
        ("Yes. Their here.", "yes they're here", "Yes. They're here."),
        ("Um, we left.", "we left", "We left."),
        ("We left.", "so we left", "So we left."),
        ("We left.", "we left early", "We left early."),
        ("We left early.", "we left", "We left."),
    ],
)
def test_another_members_words_take_the_backbones_case_and_marks(backbone, other, expected):
    network = network_of(backbone, other)
    (dispute,) = network.disputes
    excerpts = (Excerpt.of(network.drafts[member], dispute.draft_parts[member]) for member in (0, 1))
    first = wordings(*excerpts, are_cased=False)[0]
    assert text_of(with_wording(network.backbone, dispute.part, first, dispute.alternatives[1].words)) == expected


def test_fillers_and_numbers_are_also_offered_normalised():
    def normalize(text):
        return text.lower().replace("um", "").replace("five", "5")

    assert list(map(text_of, normalized_variants(draft("Um five cats"), "", normalize, "en"))) == [
        "five cats",
        "5 cats",
    ]
    assert not list(normalized_variants(draft("Um five cats"), "", composed, "en"))
