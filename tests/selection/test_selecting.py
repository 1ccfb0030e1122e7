"""Selectors after a real search, through each entry point."""

import shlex

import pytest

from fairseq_ensemble import Ensemble, EnsembleError, Selector
from fairseq_ensemble.support.text import words_only

from helpers import MEMBERS, SPEECH, USER_DIR, Generated, clip_rows, fairseq, generate, joined, ours

AUDIO = [audio for _, audio, _ in clip_rows()[:4]]


class Recording(Selector):
    def __init__(self, text_of):
        super().__init__()
        self.pools, self._text_of = [], text_of

    def choose(self, pool):
        self.pools.append(pool)
        return self._text_of(pool)


def test_the_pool_has_a_followers_own_words_in_the_leaders_style(tiny):
    selector = Recording(lambda pool: pool.hypotheses[pool.own_best[1]].text)
    flags = {"combiner_weights": "1,0", "beam": 2, "nbest": 2, "max_len_b": 30, "normalizer": "basic"}
    (result,) = Ensemble.load([tiny("whisper"), MEMBERS[0]], selector=selector, **flags).transcribe(AUDIO[0])
    heard = Ensemble.load(MEMBERS[0], beam=2).transcribe(AUDIO[0])[0].text
    assert words_only(result.text) == heard.lower() and not result.text.isupper()
    assert [word.text for word in result.words] == result.text.split()
    chosen, searched = result.nbest
    assert searched == selector.pools[0].hypotheses[0] and chosen.member_scores[1] > searched.member_scores[1]


def test_a_text_that_the_selector_makes_is_scored_as_any_other(few_clips):
    ensemble = Ensemble.load(MEMBERS[:2], selector=Recording(lambda _: "NO NO GO"), nbest=1)
    (result,) = ensemble.transcribe(AUDIO[0])
    assert result.text == "NO NO GO" and result.score == pytest.approx(ensemble.score(AUDIO[0], result.text)[0].score)


def test_fit_then_decode_by_both_commands(few_clips, tmp_path):
    flags = ("--path", [joined(MEMBERS[:2])], "--combiner max --beam 2")
    assert "--selector-state" in ours("fit", few_clips, *flags, "--selector rescore --output", tmp_path / "s.json")
    found = generate(few_clips, MEMBERS[:2], *SPEECH, *flags[2:], "--selector-state", tmp_path / "s.json").best
    printed = ours("transcribe", *flags, "--selector-state", tmp_path / "s.json", *AUDIO)
    assert [line.split("\t")[1] for line in printed.splitlines()] == found
    with pytest.raises(EnsembleError, match="fitted on these members in another order"):
        Ensemble.load(MEMBERS[1::-1], selector_state=tmp_path / "s.json")
    with pytest.raises(EnsembleError, match="mbr has nothing to fit"):
        Ensemble.load(MEMBERS[:2], few_clips).fit_selector("dev", "mbr")
    with pytest.raises(EnsembleError, match="--score-reference leaves a selector nothing"):
        generate(few_clips, MEMBERS[:2], *SPEECH, "--selector mbr --score-reference")


def test_compare_ranks_selectors_over_different_tokens_and_its_command_repeats_its_score(tiny, few_clips, tmp_path):
    """The leader is random, so only rescoring finds the follower's text, and on dev that ties with the follower."""
    paths = [tiny("whisper"), MEMBERS[0]]
    ensemble = Ensemble.load(paths, few_clips, beam=1, max_len_b=30, normalizer="basic")
    options = {"combiners": "average", "selectors": "rescore,mbr[temperature=2]", "select_members": False}
    comparison = ensemble.compare("dev", "test", tmp_path, **options)
    (test,) = comparison.tests
    rows = {row.system: row.scores["wer"] for row in test.rows if row.kind == "selector"}
    assert list(rows) == ["select:rescore", "select:mbr[temperature=2]"]
    assert rows["select:rescore"] < test.row("whisper").scores["wer"] / 2
    (state,) = (tmp_path / "states").iterdir()
    again = Ensemble.load(paths, few_clips, beam=1, max_len_b=30, normalizer="basic", selector_state=state)
    assert 100 * again.decode("test").errors("ensemble").rate == pytest.approx(rows["select:rescore"])
    command = shlex.split(comparison.recommendation.command.replace("$(fairseq-ensemble user-dir)", USER_DIR))
    summary = Generated.parse(fairseq("generate", command[1:], "--num-workers 0")).summary
    assert f"WER: {test.row(comparison.recommendation.system).scores['wer']:.2f}" in summary
