"""When beam search ends, on a model whose probabilities are written out."""

import math

import pytest
import torch

from fairseq_ensemble.data.vocabulary import EOS
from fairseq_ensemble.options import Options
from fairseq_ensemble.search.beam.loop import BeamSearch

A, B = 4, 5


class Table:
    """`next_of` maps a prefix to the probabilities of </s>, A and B."""

    def __init__(self, next_of):
        self._next_of = next_of

    def step(self, prefixes):
        probs = torch.zeros(len(prefixes), 6)
        probs[:, [EOS, A, B]] = torch.tensor([self._next_of(prefix[1:]) for prefix in prefixes.tolist()])
        return probs.log()

    def reorder(self, rows):
        """It keeps no state."""


def best(next_of, stop, limit=12):
    (found,) = BeamSearch(Options(beam=2), Table(next_of), torch.tensor([limit]), 1, stop).run()
    return found[0].tokens.tolist()[:-1], found[0].score


@pytest.mark.parametrize(("stop", "length"), [("stock", 2), ("leading", 8), ("exact", 8)])
def test_stock_stops_before_the_likeliest_hypothesis_ends(stop, length):
    def next_of(prefix):
        return (0.98, 0.01, 0.01) if len(prefix) >= 8 else (0.015, 0.98, 0.005)

    tokens, score = best(next_of, stop)
    assert tokens == [A] * length and (score == pytest.approx(math.log(0.98), abs=1e-6)) == (length == 8)


def test_only_the_exact_stop_waits_for_one_that_is_behind_and_catches_up():
    def next_of(prefix):
        if not prefix:
            return 0.0, 0.7, 0.3
        return (0.9, 0.1, 0.0) if prefix[0] == A else (1.0, 0.0, 0.0) if len(prefix) == 11 else (0.0, 0.0, 1.0)

    assert best(next_of, "leading")[0] == [A]
    assert best(next_of, "exact") == ([B] * 11, pytest.approx(math.log(0.3) / 12))
