"""`explain`, and each word's alternatives."""

import json
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis.strategies import lists, sampled_from

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.engine.results import Passage
from fairseq_ensemble.ensemble.explaining import marked
from fairseq_ensemble.ensemble.explanation import Explanation
from fairseq_ensemble.search.hypothesis import Choice, Decision
from fairseq_ensemble.search.words import replacements

from helpers import CLIPS, MEMBERS, SPEECH, clip_rows, generate, joined, ours

IDS, AUDIO, TEXTS = zip(*clip_rows(), strict=True)
THREE, NAMES = MEMBERS[:3], ("mel", "mfcc", "gammatone")
WORDS = lists(sampled_from("abc"), max_size=7)


@pytest.mark.parametrize("flags", ["--combiner borda", "--combiner reliable --temperature 2", "--combiner confidence"])
def test_its_probabilities_are_those_of_fairseq_generate(few_clips, tmp_path, flags):
    found = generate(few_clips, THREE, *SPEECH, flags)
    row_id = (few_clips / "test.tsv").read_text().splitlines()[2].split("\t")[0]
    ours(
        "explain --data", few_clips, "--path", [joined(THREE)], "--id", row_id, flags, "--output", tmp_path / "why.json"
    )
    record = json.loads((tmp_path / "why.json").read_text())
    (passage,) = record["passages"]
    chosen = [decision["choices"][decision["chosen"]] for decision in passage["decisions"]]
    assert [math.log(choice["probability"]) for choice in chosen] == pytest.approx(found.token_scores[1][0], abs=5e-4)
    assert "".join(choice["text"] for choice in chosen) == f" {found.best[1]}</s>" and record["members"] == list(NAMES)
    assert all((decision["weights"] is None) == ("borda" in flags) for decision in passage["decisions"])


def test_the_weights_and_the_members_give_the_result():
    for decision in Ensemble.load(THREE, combiner="confidence").explain(AUDIO[0]).decisions:
        for choice in decision.choices:
            shares = (weight * prob for weight, prob in zip(decision.weights, choice.by_member, strict=True))
            assert sum(shares) == pytest.approx(choice.probability, abs=1e-5)


def with_alternatives_of(member, words):
    texts = [word.text for word in words]
    for at, word in enumerate(words):
        for other in (*word.alternatives, *word.phrase_alternatives):
            if member in other.members:
                texts[at : at + other.words] = [other.text, *[""] * (other.words - 1)]
    return " ".join(texts)


@pytest.mark.parametrize("search", ["beam", "consensus"])
def test_a_members_other_word_is_an_alternative(search):
    results = Ensemble.load(THREE, search=search).transcribe(AUDIO[:12], vad=False)
    for name, member in zip(NAMES, THREE, strict=True):
        drafts = [
            result.text for result in Ensemble.load(member, beam=1).transcribe(AUDIO[:12], vad=False, words=False)
        ]
        rebuilt = [with_alternatives_of(name, result.words).split() for result in results]
        assert rebuilt == [draft.split() for draft in drafts] != [result.text.split() for result in results]


def test_a_dispute_has_the_probabilities_that_decided_it():
    ensemble = Ensemble.load(THREE, search="consensus", combiner_weights=[1, 1, 2])
    audio, result = next(
        pair
        for pair in zip(AUDIO, ensemble.transcribe(AUDIO[:9]), strict=False)
        if any(word.alternatives for word in pair[1].words)
    )
    decisions = ensemble.explain(audio).decisions
    for decision in decisions:
        products = [math.prod(map(pow, choice.by_member, decision.weights)) for choice in decision.choices]
        assert [choice.probability for choice in decision.choices] == pytest.approx(
            [one / sum(products) for one in products], abs=1e-4
        )
        assert decision.text_with(decision.choices[decision.chosen]) == result.text
    assert decisions[0].weights == (0.25, 0.25, 0.5)


@given(WORDS.filter(bool), WORDS)
def test_all_the_replacements_give_the_other_text(words, others):
    changed = list(words)
    for start, stop, text in reversed(list(replacements(words, slice(0, len(words)), others))):
        changed[start:stop] = text.split()
    assert changed == others


def test_a_word_that_was_left_out_comes_with_its_neighbour():
    found = replacements(["It", "hurts,", "yes"], slice(0, 3), ["It", "really", "hurts", "yes", "now"])
    assert list(found) == [(1, 2, "really hurts,"), (2, 3, "yes now")]


@pytest.mark.parametrize("others", ["a V SEVEN c", "a b V SEVEN"])
def test_several_words_for_one_are_one_alternative(others):
    assert [text for _, _, text in replacements(["a", "b", "c"], slice(0, 3), others.split())] == ["V SEVEN"]


def test_a_reference_marks_tokens_by_how_the_text_could_go_on():
    def step(before, *texts):
        return Decision("token", before, "", tuple(Choice(text, 0.5) for text in texts), 0)

    passages = [
        Passage("One", (step(" One", "</s>", " two", "s"),)),
        Passage("tho cat", (step(" tho", " c", " d", "</s>"),)),
    ]
    found = [[choice.is_right for choice in one.decisions[0].choices] for one in marked(passages, "ONE. The cat", str)]
    assert found == [[True, False, False], [True, False, False]]


def test_the_command_prints_who_was_right_and_draws_it(tmp_path):
    ensemble = Ensemble.load(THREE, CLIPS)
    explained = ((name, ensemble.explain(id=name)) for name in IDS)
    row_id, explanation = next(pair for pair in explained if any(one.is_contested for one in pair[1].decisions))
    printed = ours(
        "explain",
        AUDIO[at := IDS.index(row_id)],
        "--path",
        [joined(THREE)],
        "--reference",
        [TEXTS[at]],
        "--figure",
        tmp_path / "why.pdf",
    )
    assert printed == f"{explanation}\n" and all(
        mark in printed for mark in ("✓", "✗", "gammatone", "weight", "Right, of")
    )
    assert (tmp_path / "why.pdf").read_bytes().startswith(b"%PDF")


def test_a_sentence(text_data, text_members):
    ensemble = Ensemble.load([text_members["lstm"], text_members["post_norm"]], text_data)
    explanation = ensemble.explain("a b c")
    assert (
        "".join(one.choices[one.chosen].text for one in explanation.decisions).removesuffix("</s>").split()
        == ensemble.translate("a b c")[0].text.split()
    )
    with pytest.raises(EnsembleError, match="has no row '9999'"):
        ensemble.explain(id=9999)
    with pytest.raises(EnsembleError, match="--track is for a recording"):
        ensemble.explain("a", track=1)


def test_users_text_stays_text():
    choice = Choice("<b>[red]$x_$\x1b", 0.5, (0.5, None), (0,))
    decision = Decision("dispute", "<i>", "", (replace(choice, text="", proposers=()), choice), 0)
    explanation = Explanation(("<u>", "[bold]"), "<s>", (Passage("<s>", (decision,)),))
    assert "<b>[red]$x_$\\x1b" in str(explanation) and "[bold]" in str(explanation)
    assert not any(tag in explanation._repr_html_() for tag in ("<b>[", "<u>", "<s>", "<i><"))
    assert explanation.figure("svg").startswith(b"<?xml")
