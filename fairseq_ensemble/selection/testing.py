"""The contract that every selector must keep, for use in any package's tests.

@pytest.mark.parametrize("check", CONTRACT)
def test_contract(check):
    check(ready_selector("my_package:MySelector"))
"""

import copy
import random
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ..analysis.error_rates import count_errors
from ..support.registry import name_of
from . import Pool, ScoredText, Selector, build_selector
from .building import serialize_selector

_WORDS = ("Red", "green,", "blue", "café", "<i>", "one", "two", "three.", "four", "five")
_NOISE = (1.0, 2.0, 4.0)  # in each member's scores, in nats


def simulate_pools(count: int, seed: int = 0) -> tuple[list[Pool], list[str]]:
    """Make up pools of three members that prefer fewer errors, the first most reliably, and the true texts."""
    rng, pools, references = random.Random(seed), [], []
    for _ in range(count):
        truth = rng.choices(_WORDS, k=rng.randint(3, 9))
        drawn = (" ".join(rng.choice(_WORDS) if rng.random() < 0.2 else word for word in truth) for _ in range(6))
        texts = list(dict.fromkeys(drawn))
        errors = count_errors([" ".join(truth)] * len(texts), texts).errors.tolist()
        scores = [tuple(rng.gauss(-20 - 2 * wrong, noise) for noise in _NOISE) for wrong in errors]
        hypotheses = [ScoredText(text, -0.1 * rank, scores[rank]) for rank, text in enumerate(texts)]
        favourites = [by_text.index(max(by_text)) for by_text in zip(*scores, strict=True)]
        pools.append(Pool(hypotheses, favourites, [1 / 3] * 3))
        references.append(" ".join(truth))
    return pools, references


def ready_selector(name: str, options: str | Mapping[str, object] | None = None) -> Selector:
    """Build a selector, and fit it on simulated pools if it learns."""
    selector = build_selector(name, options=options)
    if selector.can_fit():
        selector.fit(*simulate_pools(60))
    return selector


def check_a_lone_text_is_kept(selector: Selector) -> None:
    """Check that a pool of one text gives that text."""
    for text in ("Red, café <i>", ""):
        pool = Pool([ScoredText(text, -1.0, (-3.0, -2.0, -1.0))], [0, 0, 0], [1 / 3] * 3)
        assert selector(pool) == selector(replace(pool, is_translation=True)) == text, "it changed the only text"


def check_no_word_is_invented(selector: Selector) -> None:
    """Check that every word of the output is in some hypothesis."""
    for pool in _pools():
        written = {word for hypothesis in pool.hypotheses for word in hypothesis.text.split()}
        assert set(selector(replace(pool, normalize=str.upper)).split()) <= written, "a word is in no hypothesis"


def check_pools_are_independent_and_unchanged(selector: Selector) -> None:
    """Check that a pool is not written to, and gives the same text whatever came before."""
    pools = _pools()
    before, chosen = copy.deepcopy(pools), list(map(selector, pools))
    assert pools == before, "the selector changed its input"
    assert list(map(selector, reversed(pools))) == chosen[::-1], "the same input gave two results"


def check_very_low_scores(selector: Selector) -> None:
    """Check that only differences of scores count. A long text's are far below what `exp` can hold."""
    for pool in _pools():
        lowered = [replace(text, member_scores=tuple(s - 5000 for s in text.member_scores)) for text in pool.hypotheses]
        assert selector(replace(pool, hypotheses=lowered)) == selector(pool), "only differences of scores may count"


def check_save_and_load(selector: Selector) -> None:
    """Check that the selector chooses the same once saved and loaded."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "state.json"
        path.write_text(serialize_selector(selector), "utf-8")
        loaded = build_selector(name_of(type(selector)), state=path)
    assert list(map(loaded, _pools())) == list(map(selector, _pools())), "it chooses otherwise once loaded"


CONTRACT: list[Callable[[Selector], None]] = [
    check_a_lone_text_is_kept,
    check_no_word_is_invented,
    check_pools_are_independent_and_unchanged,
    check_very_low_scores,
    check_save_and_load,
]


def _pools() -> list[Pool]:
    return simulate_pools(12, seed=1)[0]
