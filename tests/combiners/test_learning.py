"""Fitted rules against dense formulas and scikit-learn, and on members with known faults."""

import numpy as np
import pytest
import torch

from fairseq_ensemble import EnsembleError, FitData, build_combiner
from fairseq_ensemble.combiners.stacking import export_classifier, predict_log_probs, train_classifier
from fairseq_ensemble.testing import simulate_members


def fitted(name, profile, targets, options=None):
    combiner = build_combiner(name, options=options)
    combiner.fit(FitData.from_log_probs(profile, targets))
    return combiner


def accuracy(combiner, profile, targets):
    return float((combiner(profile).argmax(1) == targets).float().mean())


def test_large_profiles_keep_their_top_tokens_and_their_mass():
    profile, targets = simulate_members(30, vocabulary_size=1000)
    data = FitData.from_log_probs(profile, targets)
    (batch,), (again,) = list(data), list(data)
    assert batch.top_log_probs.numel() < profile.numel() / 10
    assert torch.equal(batch.labels, profile.argmax(2)) and torch.equal(again.targets, targets)
    torch.testing.assert_close(batch.log_probs.exp().sum(2), torch.ones(3, 30))
    torch.testing.assert_close(batch.log_probs.amax(2), profile.amax(2))


def test_a_split_keeps_each_utterance_on_one_side():
    first, second = FitData.from_log_probs(*simulate_members(80), torch.arange(80) // 4).split()
    assert (first.tokens, second.tokens) == (60, 20)
    assert not set(first.samples.utterances.tolist()) & set(second.samples.utterances.tolist())


def test_templates_equal_the_dense_formulas():
    profile, targets = simulate_members(400)
    probs, test = profile.exp(), simulate_members(20, seed=1)[0]
    templates = torch.stack([probs[:, targets == token].mean(1) for token in range(12)], dim=1)
    variance = (probs - templates[:, targets]).square().mean(1).clamp_min(1e-2)[:, None, None]
    present, typical = test.exp()[:, :, None], templates[:, None]
    expected = {
        "swain_ballard": torch.minimum(present, typical).sum((0, 3)) / 3,
        "euclidean": 1 - (present - typical).square().mean((0, 3)),
        "mahalanobis": -((present - typical).square() / variance).sum((0, 3)),
    }
    for similarity, support in expected.items():
        combiner = fitted("decision_template", profile, targets, {"similarity": similarity, "pseudo_count": 0})
        torch.testing.assert_close(combiner.support(test), support, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", ["decision_template", "dempster_shafer"])
def test_sparse_templates_decide_as_dense_ones(name):
    profile, targets = simulate_members(3000, vocabulary_size=120)
    sparse, dense = (fitted(name, profile, targets, {"top_k": kept, "sharpness": 1}) for kept in (32, 120))
    test = simulate_members(1000, vocabulary_size=120, seed=1)[0]
    assert accuracy(sparse, test, dense(test).argmax(1)) >= 0.995


@pytest.mark.parametrize("kind", ["logistic", "network", "random_forest", "gradient_boosting"])
def test_exported_classifiers_equal_scikit_learn(kind):
    inputs = np.random.default_rng(0).normal(size=(400, 5)).astype(np.float32)
    classifier = train_classifier(kind, inputs, inputs[:, 0] + inputs[:, 1] * inputs[:, 2] > 0)
    ours = predict_log_probs(kind, export_classifier(kind, classifier), torch.from_numpy(inputs)).exp()
    assert ours.numpy() == pytest.approx(classifier.predict_proba(inputs)[:, 1], abs=2e-4)


def with_useless_members(rows, seed):
    profile, targets = simulate_members(rows, seed=seed)
    return torch.cat([profile, simulate_members(rows, seed=seed + 100)[0][:2]]), targets


@pytest.mark.parametrize("name", ["weighted", "log_linear", "stacking", "mixture_of_experts", "corrected_product"])
def test_useless_members_are_discounted(name):
    profile, targets = with_useless_members(2000, seed=1)
    average = build_combiner("average")
    good, spoiled = accuracy(average, profile[:3], targets), accuracy(average, profile, targets)
    assert accuracy(fitted(name, *with_useless_members(1500, seed=0)), profile, targets) > (good + spoiled) / 2


def test_log_linear_recovers_the_exponents_that_made_the_data():
    profile, _ = simulate_members(20_000)
    exponents = torch.tensor([0.8, 0.1, 0.4])
    torch.manual_seed(0)
    targets = torch.einsum("m,mrv->rv", exponents, profile).softmax(1).multinomial(1)[:, 0]
    torch.testing.assert_close(fitted("log_linear", profile, targets).exponents, exponents, atol=0.03, rtol=0)


@pytest.mark.parametrize(("name", "buffer"), [("log_linear", "exponents"), ("weighted", "weights")])
def test_a_few_tokens_leave_the_weights_nearly_equal(name, buffer):
    options = "method=likelihood" if name == "weighted" else None
    weights = fitted(name, *with_useless_members(3, seed=0), options).get_buffer(buffer)
    assert (weights / weights.sum()).tolist() == pytest.approx([0.2] * 5, abs=0.12)


def test_a_profile_of_another_shape_is_refused():
    with pytest.raises(EnsembleError, match="fitted on 3 members and 12 tokens, but the profile has 2 and 12"):
        fitted("naive_bayes", *simulate_members(50))(simulate_members(5, members=2)[0])
