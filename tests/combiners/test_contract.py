from functools import cache

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble import Combiner, FitData, build_combiner
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.combiners.base import find_combiner
from fairseq_ensemble.testing import CONTRACT, check_rows_are_independent, ready_combiner, simulate_members

from helpers import ROOT

VARIANTS = [
    *((name, None) for name in combiner_names()),
    *(("decision_template", f"similarity={kind}") for kind in ("euclidean", "mahalanobis")),
    *(("stacking", f"model={kind}") for kind in ("network", "random_forest", "gradient_boosting")),
    *(("mixture_of_experts", f"loss={kind}") for kind in ("cooperative", "competitive")),
    *(("weighted", options) for options in ("method=likelihood", "signed=true")),
]
EXAMPLES = [(f"{ROOT}/examples/my_combiner.py:{name}", None) for name in ("TrimmedMean", "BestPerToken")]
UNFITTED = [name for name in combiner_names() if not find_combiner(name).needs_fitting()]
WEIGHTED = [name for name in combiner_names() if find_combiner(name).takes_weights]
ready = cache(ready_combiner)


@pytest.mark.parametrize("check", CONTRACT)
@pytest.mark.parametrize(("name", "options"), VARIANTS + EXAMPLES)
def test_contract(name, options, check):
    combiner = ready(name, options)
    check(combiner)


def test_the_contract_catches_a_breach():
    class Leaky(Combiner):
        def forward(self, log_probs):
            return log_probs.mean(0) + log_probs.mean((0, 1))

    with pytest.raises(AssertionError):
        check_rows_are_independent(Leaky())


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_is_better_than_a_middling_member(name, options):
    profile, targets = simulate_members(2000, seed=2)
    accuracy = (ready(name, options)(profile).argmax(1) == targets).float().mean()
    assert accuracy > (profile.argmax(2) == targets).float().mean(1).median()


@pytest.mark.parametrize(("name", "options"), [v for v in VARIANTS if find_combiner(v[0]).needs_fitting()])
def test_a_fitted_rule_is_about_as_confident_as_it_is_right(name, options):
    profile, targets = simulate_members(2000, seed=2)
    confidence, choices = ready(name, options)(profile).exp().max(1)
    assert abs(confidence.mean() - (choices == targets).float().mean()) < 0.06


@pytest.mark.parametrize("name", [name for name in combiner_names() if name not in UNFITTED])
def test_fits_a_large_vocabulary_of_mostly_unseen_tokens(name):
    combiner = build_combiner(name)
    combiner.fit(FitData.from_log_probs(*simulate_members(200, vocabulary_size=600)))
    profile, targets = simulate_members(300, vocabulary_size=600, seed=3)
    plain = (build_combiner("vote")(profile).argmax(1) == targets).float().mean()
    assert (combiner(profile).argmax(1) == targets).float().mean() > plain - 0.05


@given(st.sampled_from(UNFITTED), st.integers(1, 6), st.integers(2, 40), st.integers(0, 1000))
def test_the_order_of_members_is_irrelevant(name, members, size, seed):
    profile, _ = simulate_members(4, members, size, seed)
    torch.testing.assert_close(
        build_combiner(name)(profile), build_combiner(name)(profile.flip(0)), atol=1e-4, rtol=1e-4
    )


@given(st.sampled_from(UNFITTED), st.integers(1, 6), st.integers(0, 1000))
def test_unanimous_members_keep_their_choice(name, members, seed):
    alone, _ = simulate_members(8, 1, seed=seed)
    assert torch.equal(build_combiner(name)(alone.expand(members, -1, -1)).argmax(1), alone[0].argmax(1))


@pytest.mark.parametrize("name", WEIGHTED)
def test_a_member_of_weight_zero_does_not_change_the_choice(name):
    profile, _ = simulate_members(50)
    assert torch.equal(build_combiner(name, weights="0,3,0")(profile).argmax(1), profile[1].argmax(1))
