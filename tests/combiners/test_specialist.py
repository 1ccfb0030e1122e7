"""The rule for an adapted member, on a worked example."""

import pytest
import torch

from fairseq_ensemble import EnsembleError, build_combiner
from fairseq_ensemble.combiners import Context

PROFILE = torch.tensor([[0.5, 0.5], [0.9, 0.1], [0.2, 0.8]]).log()[:, None].expand(3, 3, 2)
DOUBT = torch.tensor([[9.0] * 3, [0, 0.02, 2e4], [9.0] * 3])  # only the original's counts
CONTEXT = Context(DOUBT, torch.zeros(3, 3))


def specialist(*weights):
    return build_combiner("specialist", weights=weights, options={"original": len(weights) - 1, "least": 0.2})


def test_the_weight_moves_from_the_original_as_it_grows_unsure():
    expected = torch.tensor([[1, 2, 1], [1, 1, 3], [1, 0, 5]]) / torch.tensor([[4], [5], [6]])
    torch.testing.assert_close(specialist(1, 2, 5).weights_at(PROFILE, CONTEXT).T, expected, atol=1e-5, rtol=0)
    combined = specialist(1, 2, 5)(PROFILE, CONTEXT)
    torch.testing.assert_close(combined[1], build_combiner("geometric", weights=[1, 1, 3])(PROFILE)[1])
    assert combined.argmax(1).tolist() == [0, 1, 1]


def test_members_of_weight_0_are_left_out_without_mistaking_another_for_either():
    smaller, active = specialist(0, 1, 2, 5).without_zero_weight_members(4)
    assert active == [1, 2, 3] and smaller(PROFILE, CONTEXT).equal(specialist(1, 2, 5)(PROFILE, CONTEXT))
    for weights in ((1, 2, 0, 5), (1, 2, 5, 0)):
        smaller, _ = specialist(*weights).without_zero_weight_members(4)
        torch.testing.assert_close(smaller(PROFILE, CONTEXT), build_combiner("geometric", weights=[1, 2, 5])(PROFILE))
    with pytest.raises(EnsembleError, match="original is 4, and there are 3"):
        build_combiner("specialist", options={"original": 4})(PROFILE)
