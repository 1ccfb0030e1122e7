"""The contract that every combiner must keep, for use in any package's tests.

@pytest.mark.parametrize("check", CONTRACT)
def test_contract(check):
    check(ready_combiner("my_package:MyCombiner"))
"""

import math
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from torch import Tensor

from .combiners import Combiner, FitData, build_combiner, save_combiner
from .combiners.building import build_fittable
from .support.registry import name_of

MEMBERS, VOCABULARY_SIZE = 3, 12


def simulate_members(
    rows: int, members: int = MEMBERS, vocabulary_size: int = VOCABULARY_SIZE, seed: int = 0
) -> tuple[Tensor, Tensor]:
    """Make up the log-probabilities of members that are mostly right, the first most often, and the true tokens."""
    random = torch.Generator().manual_seed(seed)
    targets = torch.randint(vocabulary_size, (rows,), generator=random)
    logits = 1.5 * torch.randn(members, rows, vocabulary_size, generator=random)
    skill = math.log(vocabulary_size) + torch.linspace(2.5, 1.0, members)
    logits[:, torch.arange(rows), targets] += skill[:, None]
    return logits.log_softmax(2), targets


def ready_combiner(name: str, options: str | Mapping[str, object] | None = None) -> Combiner:
    """Build a combiner, and fit it on simulated members if it learns."""
    combiner = build_combiner(name, options=options)
    if combiner.can_fit():
        build_fittable(combiner).fit(FitData.from_log_probs(*simulate_members(600)))
    return combiner


def check_output_is_normalised(combiner: Combiner) -> None:
    """Check that each row of the result is a distribution."""
    _require_distribution(combiner, _profile())


def check_input_is_left_unchanged(combiner: Combiner) -> None:
    """Check that the profile is not written to, and gives the same result again."""
    profile = _profile()
    first = combiner(profile)
    assert torch.equal(profile, _profile()), "the combiner changed its input"
    assert torch.equal(first, combiner(profile)), "the same input gave two results"


def check_impossible_tokens(combiner: Combiner) -> None:
    """Check that tokens with a probability of 0 still leave a distribution."""
    profile = _profile()
    profile[:, :, 0] = profile[0, :, 1] = -math.inf
    # One row where every token is ruled out by some member.
    profile[:, 0] = torch.eye(VOCABULARY_SIZE)[:MEMBERS].log()
    _require_distribution(combiner, profile.log_softmax(2))


def check_half_precision(combiner: Combiner) -> None:
    """Check that a 16-bit profile gives what its float32 copy does."""
    for dtype in (torch.float16, torch.bfloat16):
        profile = _profile().to(dtype)
        _require_distribution(combiner, profile)
        torch.testing.assert_close(combiner(profile), combiner(profile.float()))


def check_rows_are_independent(combiner: Combiner) -> None:
    """Check that a row's result does not depend on the rest of its batch."""
    profile = _profile()
    one_by_one = torch.cat([combiner(row) for row in profile.split(1, dim=1)])
    torch.testing.assert_close(one_by_one, combiner(profile), atol=1e-3, rtol=1e-4)


def check_save_and_load(combiner: Combiner) -> None:
    """Check that the combiner gives the same result once saved and loaded."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "state.safetensors"
        save_combiner(combiner, path)
        loaded = build_combiner(name_of(type(combiner)), state=path)
        torch.testing.assert_close(loaded(_profile()), combiner(_profile()))


CONTRACT: list[Callable[[Combiner], None]] = [
    check_output_is_normalised,
    check_input_is_left_unchanged,
    check_impossible_tokens,
    check_half_precision,
    check_rows_are_independent,
    check_save_and_load,
]


def _profile() -> Tensor:
    return simulate_members(16, seed=1)[0]


def _require_distribution(combiner: Combiner, profile: Tensor) -> None:
    output = combiner(profile)
    assert output.dtype == torch.float32 and output.shape == profile.shape[1:], "expected float32 [rows, vocabulary]"
    assert not output.isnan().any(), "the output holds NaN"
    torch.testing.assert_close(output.exp().sum(1), torch.ones(len(output)), atol=1e-3, rtol=0)
