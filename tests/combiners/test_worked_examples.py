"""Values worked out from the textbook formulas, and the thesis's and the paper's published ones."""

import pytest
import torch

from fairseq_ensemble import EnsembleError, FitData, build_combiner
from fairseq_ensemble.combiners.mixture_of_experts import mixture_loss
from fairseq_ensemble.combiners.votes import count_votes, rank_sums
from fairseq_ensemble.testing import simulate_members

from mismatch_experiment import error_rates

PROFILE = torch.tensor([[0.80, 0.10, 0.06, 0.04], [0.02, 0.40, 0.35, 0.23], [0.10, 0.30, 0.45, 0.15]]).log()[:, None]
WEIGHTS = "0.5,0.3,0.2"


def probabilities(combiner, profile=PROFILE):
    return combiner(profile).exp()[0].tolist()


def from_labels(labels, classes):
    """Profiles whose top classes are `labels`, [members, samples]."""
    return (3 * torch.eye(classes)[torch.tensor(labels)]).log_softmax(2)


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [
        ("average", {}, [0.306667, 0.266667, 0.286667, 0.140000]),
        ("geometric", {}, [0.174919, 0.342392, 0.316185, 0.166504]),
        ("harmonic", {}, [0.106545, 0.412160, 0.300094, 0.181201]),
        ("power_mean", {"options": "exponent=2"}, [0.372144, 0.235292, 0.264518, 0.128046]),
        ("power_mean", {"options": "exponent=0"}, [0.174919, 0.342392, 0.316185, 0.166504]),
        ("max", {}, [0.425532, 0.212766, 0.239362, 0.122340]),
        ("min", {}, [0.090909, 0.454545, 0.272727, 0.181818]),
        ("median", {}, [0.111111, 0.333333, 0.388889, 0.166667]),
        ("product", {}, [0.065493, 0.491199, 0.386819, 0.056488]),
        ("average", {"weights": WEIGHTS}, [0.426000, 0.230000, 0.225000, 0.119000]),
        ("weighted", {"weights": "5,3,2"}, [0.426000, 0.230000, 0.225000, 0.119000]),
        ("geometric", {"weights": WEIGHTS}, [0.289050, 0.312724, 0.252382, 0.145843]),
        ("confidence", {"options": "k=0"}, [0.306667, 0.266667, 0.286667, 0.140000]),
        ("confidence", {"options": "k=100"}, [0.80, 0.10, 0.06, 0.04]),
        ("corrected_product", {"options": "q=0.9:0:0.2"}, [0.011303, 0.388566, 0.472501, 0.127630]),
    ],
)
def test_fixed_rules(name, flags, expected):
    assert probabilities(build_combiner(name, **flags)) == pytest.approx(expected, abs=2e-6)


def test_the_median_of_an_even_count_is_the_mean_of_the_middle_two():
    assert probabilities(build_combiner("median"), PROFILE[:2]) == pytest.approx([0.41, 0.25, 0.205, 0.135], abs=1e-6)


def test_product_with_counted_priors():
    product = build_combiner("product")
    product.fit(FitData.from_log_probs(PROFILE.expand(-1, 10, -1), [0, 1, 1, 1, 1, 2, 2, 2, 3, 3]))
    assert probabilities(product) == pytest.approx([0.427236, 0.200267, 0.280374, 0.092123], abs=2e-6)


def test_borda():
    borda = build_combiner("borda")
    points = len(PROFILE) * PROFILE.size(2) - rank_sums(PROFILE)  # c - 1 for a member's best token, down to 0
    assert points.tolist() == [[3, 7, 6, 2]]
    assert borda(PROFILE).argsort(descending=True).tolist() == [[1, 2, 0, 3]]


def test_a_tied_vote_goes_to_the_highest_mean():
    assert count_votes(PROFILE).tolist() == [[1, 1, 1, 0]]
    assert build_combiner("vote")(PROFILE).argsort(descending=True).tolist() == [[0, 2, 1, 3]]


def test_weighted_vote():
    torch.testing.assert_close(
        build_combiner("weighted_vote", weights="1,1,1")(PROFILE), build_combiner("vote")(PROFILE)
    )
    assert build_combiner("weighted_vote", weights="0.333,0.334,0.333")(PROFILE).argmax() == 1
    fitted = build_combiner("weighted_vote")
    fitted.fit(FitData.from_log_probs(from_labels([[0] * 9 + [1], [0] * 7 + [1] * 3, [0] * 4 + [1] * 6], 2), [0] * 10))
    odds = torch.tensor([9, 7 / 3, 1]).log()
    torch.testing.assert_close(fitted.weights, odds / odds.sum())


def weighted_by(error_rates, options=None):
    data = FitData.from_log_probs(*simulate_members(20, len(error_rates)))
    data.measure_error_rates = lambda: [rate / 100 for rate in error_rates]
    combiner = build_combiner("weighted", options=options)
    combiner.fit(data)
    return combiner


@pytest.mark.parametrize(
    ("rates", "published"),
    [
        ([4.76, 4.63, 8.406, 69.99, 66.21], [0.43482, 0.439, 0.34665, -0.12289, -0.09762]),
        ([7.458, 7.36, 21.44, 7.9112], [0.286137, 0.287689, 0.147510, 0.278663]),
    ],
)
def test_the_thesis_weights(rates, published):
    combiner = weighted_by(rates, "signed=true")
    assert combiner.weights.tolist() == pytest.approx(published, abs=2e-4)
    assert combiner(simulate_members(200, len(rates))[0]).isfinite().all()


def test_error_rate_weights_at_the_edges():
    assert weighted_by([10, 70, 130]).weights.tolist() == [1, 0, 0]
    assert weighted_by([0, 0]).weights.tolist() == [0.5, 0.5]
    with pytest.raises(EnsembleError, match="method=likelihood"):
        weighted_by([60, 70])


def example_templates(name, options):
    on_class = torch.tensor([0.7, 0.55, 0.4])[:, None, None]
    templates = torch.eye(4) * on_class + (1 - torch.eye(4)) * (1 - on_class) / 3
    combiner = build_combiner(name, options=options)
    combiner.fit(FitData.from_log_probs(templates.log(), range(4)))
    return combiner


@pytest.mark.parametrize("top_k", [1, 4])
@pytest.mark.parametrize(
    ("similarity", "expected"),
    [("euclidean", [0.952500, 0.914500, 0.912167, 0.892167]), ("swain_ballard", [0.673333, 0.59, 0.606667, 0.5])],
)
def test_decision_templates(similarity, expected, top_k):
    combiner = example_templates("decision_template", {"similarity": similarity, "top_k": top_k})
    assert combiner.support(PROFILE)[0].tolist() == pytest.approx(expected, abs=2e-6)
    assert combiner(PROFILE).argsort().tolist() == [torch.tensor(expected).argsort().tolist()]


def test_dempster_shafer():
    combiner = example_templates("dempster_shafer", "sharpness=1")
    assert probabilities(combiner) == pytest.approx([0.368327, 0.231251, 0.230049, 0.170373], abs=2e-6)


def test_naive_bayes():
    targets = [0] * 10 + [1] * 5
    labels = [[0] * 8 + [1] * 2 + [0] + [1] * 4, [0] * 6 + [1] * 4 + [1] * 5]
    combiner = build_combiner("naive_bayes", options="pseudo_count=0,sharpness=1")
    combiner.fit(FitData.from_log_probs(from_labels(labels, 2), targets))
    assert probabilities(combiner, from_labels([[0], [1]], 2)) == pytest.approx([0.733960, 0.266040], abs=2e-6)


def test_bks_counts_and_falls_back_on_the_vote():
    seen = [(0, 0, 1), (0, 0, 1), (0, 0, 1), (1, 1, 2), (1, 1, 2)]
    combiner = build_combiner("bks", options="pseudo_count=1,sharpness=1")
    combiner.fit(FitData.from_log_probs(from_labels(list(zip(*seen, strict=True)), 3), [2, 2, 0, 2, 1]))
    counted, tied, unseen = (0, 0, 1), (1, 1, 2), (1, 0, 0)
    assert combiner(from_labels(list(zip(counted, tied, unseen, strict=True)), 3)).argmax(1).tolist() == [2, 1, 0]


def test_the_mixture_losses_equal_their_definitions():
    probs, weights, truth = PROFILE.exp()[:, 0], torch.tensor([0.5, 0.3, 0.2]), torch.eye(4)[2]
    expected = {
        "cooperative": (truth - weights @ probs).square().sum(),
        "competitive": weights @ (truth - probs).square().sum(1),
        "likelihood": -(weights @ probs)[2].log(),
    }
    for kind, value in expected.items():
        loss = mixture_loss(kind, weights.log()[:, None], PROFILE[:, :, 2], (probs @ probs.T)[:, :, None])
        torch.testing.assert_close(loss, value)


@pytest.mark.parametrize(
    ("domains", "product", "corrected"),
    [(1, 58.47, 58.47), (2, 61.07, 38.75), (5, 65.62, 18.09), (10, 68.95, 8.68), (20, 71.01, 3.16)],
)
def test_the_mismatch_experiment(domains, product, corrected):
    assert error_rates(domains) == pytest.approx([9.8, 58.5, product, corrected], abs=0.6)
