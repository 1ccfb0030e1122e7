import itertools
from collections import defaultdict

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_ensemble.search.ctc import CtcPrefixScorer

EOS, SIZE = 2, 4


def by_enumeration(probs, prefix):
    """The next token's distribution, from every path through the frames."""
    mass = defaultdict(float)
    for path in itertools.product(range(SIZE), repeat=len(probs)):
        text = [token for token, _ in itertools.groupby(path) if token != 0]
        if text[: len(prefix)] == prefix and len(text) > len(prefix):
            mass[text[len(prefix)]] += probs[range(len(probs)), path].prod().item()
    total = sum(mass.values())
    return [mass[token] / total if total else float(token == EOS) for token in range(SIZE)]


@given(st.lists(st.sampled_from([1, 3]), max_size=5), st.integers(0, 100))
def test_equals_the_sum_over_all_paths(prefix, seed):
    probs = torch.randn(1, 2, 4, SIZE, generator=torch.Generator().manual_seed(seed)).softmax(3)
    scorer = CtcPrefixScorer(probs, torch.tensor([4, 3]), beam=1, eos=EOS)
    for token in prefix:
        scorer.extend(torch.tensor([token, token]))
    whole, padded = scorer.next_log_probs()[0].exp().tolist()
    assert whole == pytest.approx(by_enumeration(probs[0, 0], prefix), abs=1e-5)
    assert padded == pytest.approx(by_enumeration(probs[0, 1, :3], prefix), abs=1e-5)


def test_stays_exact_over_a_minute_of_sharp_frames():
    text = torch.randint(3, 30, (200,), generator=torch.Generator().manual_seed(0))
    logits = torch.zeros(1500, 30)
    logits[:, 0] = 20
    logits[torch.arange(200) * 7 + 3, text] = 40
    scorer = CtcPrefixScorer(logits.softmax(1)[None, None], torch.tensor([1500]), beam=1, eos=EOS)
    for token in text:
        assert scorer.next_log_probs()[0, 0, token] > -1e-3
        scorer.extend(token[None])
