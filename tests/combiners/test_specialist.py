"""The rule for an adapted member, on a worked example."""

import torch

from fairseq_ensemble import build_combiner
from fairseq_ensemble.combiners import Context

PROFILE = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]]).log()[:, None].expand(3, 3, 2)
DOUBT = torch.tensor([[9.0] * 3, [0, 0.02, 2e4], [9.0] * 3])  # only the original's counts
CONTEXT = Context(DOUBT, torch.zeros(3, 3))


RULE = build_combiner("specialist", weights=[1, 2, 5], options={"least_share": 0.2})


def test_the_weight_moves_from_the_original_as_it_grows_unsure():
    rule, expected = (
        RULE.for_members({2: 1}),
        torch.tensor([[1, 2, 1], [1, 1, 3], [1, 0, 5]]) / torch.tensor([[4], [5], [6]]),
    )
    torch.testing.assert_close(rule.weights_at(PROFILE, CONTEXT).T, expected, atol=1e-5, rtol=0)
    combined = rule(PROFILE, CONTEXT)
    torch.testing.assert_close(combined[1], build_combiner("geometric", weights=[1, 1, 3])(PROFILE)[1])
    assert combined.argmax(1).tolist() == [0, 1, 1]


def test_with_no_adapted_member_it_is_the_geometric_mean():
    torch.testing.assert_close(RULE(PROFILE, CONTEXT), build_combiner("geometric", weights=[1, 2, 5])(PROFILE))
