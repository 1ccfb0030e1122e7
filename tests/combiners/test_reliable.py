"""The rule that weights members by their reliability. The contract suite covers what it shares with the others."""

import math

import pytest
import torch

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.combiners import Context
from fairseq_ensemble.data.checkpoints import read_checkpoint

from helpers import CLIPS, MEMBERS


def context(doubts, disagreement):
    return Context(torch.tensor(doubts)[:, None], torch.full((len(doubts), 1), disagreement))


def test_equally_sure_members_give_the_weighted_geometric_mean():
    profile = torch.tensor([[[0.6, 0.3, 0.1]], [[0.2, 0.2, 0.6]]]).log()
    reliable, geometric = (build_combiner(name, weights=[3, 1]) for name in ("reliable", "geometric"))
    torch.testing.assert_close(reliable(profile, context([0.2, 0.2], 0.3)), geometric(profile))


@pytest.mark.parametrize(("disagreement", "share"), [(0.0, 2 / 3), (0.3, 16 / 17)])
def test_the_more_confident_member_gains_weight_and_more_so_where_they_disagree(disagreement, share):
    """With the floor of 0.01 the doubts are 1 to 4. Their exponent is 0.5, and in this dispute 2."""
    profile = torch.tensor([[[0.9, 0.1]], [[0.1, 0.9]]]).log()
    ((first, second),) = build_combiner("reliable")(profile, context([0.09, 0.39], disagreement))
    assert (first - second).item() == pytest.approx((2 * share - 1) * math.log(9), rel=1e-4)


def test_two_members_that_agree_outvote_a_surer_one():
    profile = torch.tensor([[[0.9, 0.1]], [[0.9, 0.1]], [[0.01, 0.99]]]).log()
    heard = Context(torch.tensor([[0.1], [0.1], [0.03]]), torch.tensor([[0.4], [0.4], [0.8]]))
    assert build_combiner("reliable")(profile, heard).argmax() == 0


def test_no_member_can_veto():
    profile = torch.tensor([[[0.9999, 1e-4]], [[0.9999, 1e-4]], [[1e-30, 1.0]]]).log()
    assert build_combiner("geometric")(profile).argmax() == 1
    assert build_combiner("reliable")(profile, context([0.1] * 3, 0.0)).argmax() == 0


def test_a_member_of_shuffled_weights_costs_nothing(tmp_path):
    state, random = read_checkpoint(MEMBERS[0]), torch.Generator().manual_seed(0)
    for weights in state["model"].values():
        weights.copy_(weights.flatten()[torch.randperm(weights.numel(), generator=random)].view_as(weights))
    torch.save(state, tmp_path / "shuffled.pt")
    systems = {"alone": System(members=[0]), "reliable": System(build_combiner("reliable"))}
    decoded = Ensemble.load([MEMBERS[1], tmp_path / "shuffled.pt"], CLIPS).decode("test", systems)
    assert decoded.errors("reliable").rate <= 1.03 * decoded.errors("alone").rate
