"""Each selector on pools that are written out, and the contract that all keep."""

import json
import math
from dataclasses import replace

import pytest

from fairseq_ensemble import EnsembleError, Selector, register_selector
from fairseq_ensemble.analysis.error_rates import count_errors
from fairseq_ensemble.selection import Pool, ScoredText, build_selector, selector_names
from fairseq_ensemble.selection.building import serialize_selector
from fairseq_ensemble.selection.testing import CONTRACT, ready_selector, simulate_pools

from helpers import ROOT


def pool_of(scores, own_best=(0, 0), **settings):
    hypotheses = [ScoredText(text, 0.0, by_member) for text, by_member in scores.items()]
    return Pool(hypotheses, own_best, [1 / len(own_best)] * len(own_best), **settings)


@pytest.mark.parametrize("name", [*selector_names(), f"{ROOT}/examples/my_selector.py:Cautious"])
def test_contract(name):
    selector = ready_selector(name)
    for check in CONTRACT:
        check(selector)


def test_rescore_adds_up_members_language_model_and_bonus():
    pool = pool_of({"a": (-1, -9), "b c": (-4, -5)})
    assert build_selector("rescore")(pool) == "b c"
    assert build_selector("rescore", options="weights=3:1")(pool) == "a"
    assert build_selector("rescore")(replace(pool, word_bonus=-0.6)) == "a"
    fused = [replace(hypothesis, lm_score=score) for hypothesis, score in zip(pool.hypotheses, (-1, -3), strict=True)]
    assert build_selector("rescore")(replace(pool, hypotheses=fused, lm_weight=0.3)) == "a"


def test_rescore_weighs_members_by_their_trust_only_on_request():
    pool = pool_of({"a": (-1, -9), "b c": (-4, -5)}, trust=[0.8, 0.2])
    assert build_selector("rescore", options="reliability=true")(pool) == "a"
    assert build_selector("rescore", options="reliability=false")(pool) == "b c"


def test_fitting_trusts_the_reliable_member_and_makes_fewer_errors_on_new_pools():
    fitted, (pools, references) = build_selector("rescore"), simulate_pools(300, seed=2)
    fitted.fit(*simulate_pools(200))
    first, second, third = fitted.state["member_weights"]
    before, after = (
        count_errors(references, list(map(selector, pools))).rate for selector in (build_selector("rescore"), fitted)
    )
    assert first > second > third and after < before


@pytest.mark.parametrize("is_translation", [False, True])
def test_mbr_prefers_the_consensus_to_the_mode(is_translation):
    odds = {"xx yy zz": 0.3, "aa bb cc": 0.28, "aa bb dd": 0.21, "aa ee cc": 0.21}
    pool = pool_of({text: (math.log(chance),) for text, chance in odds.items()}, [0], is_translation=is_translation)
    assert build_selector("mbr")(pool) == "aa bb cc"
    assert build_selector("mbr", options="temperature=0.01")(pool) == "xx yy zz"


def test_rover_votes_under_the_normalizer_and_keeps_the_style():
    texts = ["Hello, bad world.", "hello big word", "HELLO BIG WORLD"]
    pool = pool_of(dict.fromkeys(texts, (0, 0)), (1, 2), normalize=lambda text: text.lower().strip(",."))
    assert build_selector("rover")(pool) == "Hello, big world."


def test_what_is_wrong_is_named(tmp_path):
    with pytest.raises(EnsembleError, match="'mbr' is taken"):
        register_selector("mbr")(type("Mine", (Selector,), {}))
    with pytest.raises(EnsembleError, match=r"Unknown selector 'best'\. Choose from: mbr, rescore, rover"):
        build_selector("best")
    with pytest.raises(EnsembleError, match="selector mbr has no option 'k'"):
        build_selector("mbr", options="k=1")
    with pytest.raises(EnsembleError, match=r"Mine\.choose must return a text, not int"):
        type("Mine", (Selector,), {"choose": lambda *_: 0})()(pool_of({"a": (0, 0)}))
    with pytest.raises(EnsembleError, match="must be finite"):
        build_selector("rescore", options="weights=nan:1")(pool_of({"a": (0, 0)}))
    path = tmp_path / "state.json"
    path.write_text(serialize_selector(ready_selector("rescore")))
    with pytest.raises(EnsembleError, match="one weight for each of 2 members"):
        build_selector(state=path)(pool_of({"a": (0, 0)}))
    stored = json.loads(path.read_text())
    for content, message in (
        (json.dumps(stored | {"format": 2}), "format version 2"),
        (json.dumps(stored | {"selector": "os:Mine"}), "Name its class with --selector"),
        (json.dumps(stored)[:30], "is cut short"),
    ):
        path.write_text(content)
        with pytest.raises(EnsembleError, match=message):
            build_selector(state=path)


def test_format_1_is_read(tmp_path):
    state = {"member_weights": [3, 1], "lm_weight": 0, "word_bonus": 0}
    stored = {"format": 1, "selector": "rescore", "options": {"weights": None}, "state": state, "provenance": {}}
    (tmp_path / "state.json").write_text(json.dumps(stored), encoding="utf-8-sig")
    assert build_selector(state=tmp_path / "state.json")(pool_of({"a": (-1, -9), "b c": (-4, -5)})) == "a"
