"""Consensus search and proposals from end to end, on members that hear given texts."""

import gc
import math
import weakref
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scripted_members import CAPITALS, JAPANESE, Hears, decoded, scripted

from fairseq_ensemble.analysis.normalizers import composed
from fairseq_ensemble.data.vocabulary import EOS, PAD
from fairseq_ensemble.recordings.hallucinations import without_hallucination
from fairseq_ensemble.search.beam.loop import block_repeats
from fairseq_ensemble.search.consensus.network import Proposal, align_drafts
from fairseq_ensemble.search.consensus.term_list import TermList
from fairseq_ensemble.search.pipeline import decode_batch
from fairseq_ensemble.search.words import ScoredWord, as_printed, text_of, words_in

SEARCHES = pytest.mark.parametrize("search", ["consensus", "beam"])


class Offers:
    """A whole proposer. It offers one word in place of another."""

    def __init__(self, old, new, bonus=30.0):
        self.old, self.new, self.bonus = old, new, bonus

    def propose(self, network):
        for index, word in enumerate(network.backbone):
            if word.key == self.old:
                yield Proposal(index, index + 1, (self.new,), dict.fromkeys(network.drafts, self.bonus))


@SEARCHES
def test_the_members_judge_a_proposers_words(search):
    members = Hears("The cat sat."), Hears("THE CAT SAT", CAPITALS)
    text, words = decoded(*members, search=search, proposers=[Offers("cat", "bat"), Offers("sat", "slept", bonus=0)])
    assert text == "The bat sat."
    assert [[other.text for other in word.alternatives] for word in words] == [[], ["cat"], []]


@SEARCHES
def test_proposals_for_adjacent_words_are_both_written(search):
    proposers = [Offers("cat", "bat"), Offers("sat", "spat")]
    assert decoded(Hears("The cat sat."), search=search, proposers=proposers)[0] == "The bat spat."


def test_a_word_that_replaces_another_has_its_own_confidence_and_the_rest_keep_theirs():
    members = Hears("The cat sat on it."), Hears("The cat sat in it.", probability=0.9)
    _, before = decoded(*members)
    _, after = decoded(*members, proposers=[Offers("cat", "bat", bonus=9.0)])
    assert (before[1].text, before[1].agreement, after[1].text, after[1].agreement) == ("cat", 1, "bat", 0)
    assert before[1].confidence > 0.8 > after[1].confidence
    assert before[3].alternatives and after[2:] == before[2:]


def test_what_an_abstaining_leader_cannot_spell_is_kept():
    members = Hears("Hi so this", languages={"en"}), Hears("はいそうです。", JAPANESE)
    assert decoded(*members, language="ja")[0] == "はいそうです。"


@pytest.mark.parametrize(("heard", "written"), [("-5", "-5"), ("5%", "FIVE PERCENT"), ("Mr. Li", "MISTER LI")])
def test_a_leader_without_digits_changes_only_the_spelling(heard, written):
    members = Hears("XQ ZZ", CAPITALS, languages={"de"}), Hears(f"It was {heard} then.")
    assert decoded(*members, language="en")[0] == f"IT WAS {written} THEN"


def test_without_the_cased_leader_only_the_first_word_has_a_capital():
    capitals = Hears("HE CAME BACK AND I LEFT", CAPITALS)
    assert decoded(Hears("Xq zz top."), capitals, capitals)[0] == "He came back and I left"


@pytest.mark.parametrize(("first", "second"), [("-5", "5"), ("5%", "$5"), ("C++", "C")])
def test_words_that_differ_in_a_symbol_are_in_dispute(first, second):
    drafts = {member: words_in(f"it is {word} now") for member, word in enumerate((first, second))}
    (dispute,) = align_drafts(drafts, composed).disputes
    assert [text_of(alternative.words) for alternative in dispute.alternatives] == [first, second]


def test_a_hyphen_or_another_minus_sign_is_no_dispute():
    assert not align_drafts({0: words_in("COVID-19 at -5."), 1: words_in("covid 19 at \u22125")}, composed).disputes


def test_a_minus_sign_that_most_members_hear_is_written():
    assert decoded(Hears("It is 5."), Hears("It is -5."), Hears("It is -5."))[0] == "It is -5."


@SEARCHES
def test_an_alternative_stays_with_its_word_among_repeats(search):
    _, words = decoded(Hears("five five five"), Hears("nine five five", probability=0.9), search=search)
    assert [[other.text for other in word.alternatives if other.members] for word in words] == [["nine"], [], []]


def test_repeats_without_times_are_aligned_by_position():
    (dispute,) = align_drafts({0: words_in("five five five"), 1: words_in("nine five five")}, composed).disputes
    assert dispute.part == slice(0, 1)


def test_a_term_is_not_proposed_for_a_phrase_that_one_draft_skipped():
    whole, terms = "I take one of those small white pills each night now", TermList(["warfarin"])
    encoded, setup = scripted(Hears(whole, probability=0.999), Hears("I take warfarin now"), terms=terms)
    ((output,),) = decode_batch(encoded, setup)
    assert setup.text_of(output) == whole
    assert [decision.kind for decision in output.decisions] == ["dispute"]


def test_a_word_keeps_its_time_and_the_score_is_the_mean_over_tokens():
    ((output,),) = decode_batch(*scripted(Hears("ab c"), Hears("AB C", CAPITALS)))
    assert [word.span for word in output.words] == [(0, 3 / 8), (6 / 8, 7 / 8)]
    assert float(output.token_scores.mean()) == pytest.approx(output.score)
    assert output.score == pytest.approx(3 * math.log(0.99) / 5, abs=1e-6)


def test_a_word_that_is_printed_as_two_gives_its_neighbour_no_alternative():
    _, words = decoded(Hears("Tu dis quoi ? Rien."), Hears("Tu dis toi ? Rien.", probability=0.9))
    assert [[other.text for other in word.alternatives] for word in words] == [[], [], ["toi"], [], []]


@pytest.mark.parametrize("mark", ["%", "-"])
def test_a_mark_beside_a_term_stays(mark):
    text, _ = decoded(Hears(f"Take warfarin {mark} it helps."), terms=TermList(["Warfarin"]))
    assert text == f"Take Warfarin {mark} it helps."


def test_a_term_that_no_member_scored_is_as_unsure_as_the_words_that_it_respells():
    members = Hears("In new-york now.", probability=0.8), Hears("In new-york now.", probability=0.8)
    (_, before), (text, after) = decoded(*members), decoded(*members, terms=TermList(["New York"]))
    assert text == "In New York now." and after[1].confidence == after[2].confidence == before[1].confidence


@pytest.mark.parametrize(
    ("changes", "texts"),
    [
        ([(0, 1, ()), (1, 3, ())], {"Cat sat.", "The."}),
        ([(2, 3, ("spat",)), (3, 3, ("down",))], {"The cat spat.", "The cat sat down."}),
        ([(1, 2, ("bat",)), (2, 3, ())], {"The bat sat.", "The cat."}),
    ],
)
def test_nothing_else_changes_beside_an_insertion_or_a_deletion(changes, texts):
    proposer = SimpleNamespace(propose=lambda _: [Proposal(*change, {0: 200.0}) for change in changes])
    assert decoded(Hears("The cat sat."), proposers=[proposer])[0] in texts


def test_cutting_a_loop_leaves_the_other_words_as_they_were():
    members = Hears("XQ ZZ", CAPITALS, languages={"de"}), Hears("It was -5 then" + " thank you" * 8)
    encoded, setup = scripted(*members, language="en")
    ((output,),) = decode_batch(encoded, setup)
    cut = without_hallucination(setup, output, [], SimpleNamespace(certainty=1.0), no_speech=0.0)
    assert setup.text_of(cut) == "IT WAS -5 THEN THANK YOU" and cut.words[:4] == output.words[:4]


@pytest.mark.parametrize(("size", "blocked"), [(1, [4, 5]), (2, [5]), (3, []), (4, [])])
def test_a_repeated_ngram_is_blocked_and_the_end_never_is(size, blocked):
    log_probs = torch.zeros(1, 7)
    block_repeats(log_probs, torch.tensor([[EOS, 4, 5, 4]]), size)
    assert [token for token in range(7) if log_probs[0, token] < 0 and token != PAD] == blocked


def test_a_batchs_encoder_output_is_freed_without_the_garbage_collector(request):
    request.addfinalizer(gc.enable)
    gc.disable()
    encoded, setup = scripted(Hears("The cat sat."), Hears("The bat sat."), proposers=[Offers("sat", "spat")])
    found, reference = decode_batch(encoded, setup), weakref.ref(encoded)
    del encoded
    assert found and reference() is None


@given(st.lists(st.sampled_from(["a", "quoi ?", "b c", "です。", "ア"]), max_size=6), st.booleans())
def test_printed_words_are_the_texts_own_and_keep_what_is_known(texts, attached):
    words = [ScoredWord(text, -index, attached=attached and not text.isascii()) for index, text in enumerate(texts)]
    printed = as_printed(words)
    assert [word.text for word in printed] == [word.text for word in words_in(text_of(words))]
    assert all(word.text[0] in texts[-word.log_prob] for word in printed)
