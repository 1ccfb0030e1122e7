"""The example of docs/extending.md, on a model whose frames can be worked out by hand."""

import math

import numpy as np
import pytest
import torch

from fairseq_ensemble import Ensemble, EnsembleError
from fairseq_ensemble.members import register_member_kind

import my_member

SOUND = np.sin(np.arange(1600.0))


class TwoFrames(torch.nn.Module):
    """Each frame is blank with probability 0.6, and A with 0.4."""

    def __init__(self):
        super().__init__()
        self.logits = torch.nn.Parameter(torch.tensor([[0.6, 0, 0, 0, 0, 0.4]] * 2).log())

    def forward(self, samples):
        return self.logits + 0 * samples.sum()


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "letters.pt2"
    torch.export.save(torch.export.export(TwoFrames(), (torch.zeros(len(SOUND)),)), path)
    path.with_suffix(".txt").write_text("| A")
    return path


def test_the_best_path_is_empty_and_the_prefix_search_sums_three_paths(exported):
    greedy, searched = (
        Ensemble.load(exported, beam=beam, min_len=0, unnormalized=True).transcribe(SOUND, 16_000, vad=False)[0]
        for beam in (1, 2)
    )
    assert (greedy.text, math.exp(greedy.score)) == ("", pytest.approx(0.6 * 0.6))
    assert (searched.text, math.exp(searched.score)) == ("A", pytest.approx(2 * 0.6 * 0.4 + 0.4 * 0.4))


def test_a_name_cannot_be_taken_twice():
    with pytest.raises(EnsembleError, match="'whisper' is taken"):
        register_member_kind("whisper")(my_member.ExportedCtc)
    with pytest.raises(EnsembleError, match=r"subclass of fairseq_ensemble\.MemberSpec"):
        register_member_kind("other")(TwoFrames)
