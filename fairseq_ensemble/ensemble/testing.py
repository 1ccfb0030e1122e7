"""The contract that every kind of member must keep, for use in any package's tests.

TRIAL = Trial("mine.pt2", ["a.wav", "b.wav"], partner="openai/whisper-tiny.en")

@pytest.mark.parametrize("check", CONTRACT)
def test_contract(check):
    check(TRIAL)
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from os import PathLike
from typing import Any

import torch

from ..combiners import build_combiner
from ..engine.inputs import Source, build_dataset
from ..engine.results import System
from ..search.beam.loop import FORCED_END_FLOOR
from ..search.beam.scoring import as_hypotheses, member_totals, walk_profiles
from ..search.drafts import drafts_of
from ..search.encoded import Encoded
from ..search.hypothesis import Hypothesis
from ..search.pipeline import decode_batch
from ..search.setup import DecodingSetup
from ..support.text import words_only
from .ensemble import Ensemble

_TOLERANCE = 1e-3
_MEMBER, _COPY, _PARTNER = range(3)


class Trial:
    """A member with a few inputs of different lengths, and a `partner` with a decoder and other tokens.

    `text` is one that both can write. `options` are those of `Ensemble.load`. Nothing loads until a check runs.
    """

    def __init__(
        self,
        member: str | PathLike[str],
        sources: Sequence[Source],
        partner: str | PathLike[str],
        text: str = "no one",
        **options: Any,
    ) -> None:
        self.sources, self.text = sources, text
        self._members = [member, member, partner]
        self._options: dict[str, Any] = {"beam": 2} | options

    @cached_property
    def ensemble(self) -> Ensemble:
        """The member, a copy of it, and the partner."""
        return Ensemble.load(self._members, None, **self._options)

    def encode(self, sources: Sequence[Source], positions: Sequence[int] | None = None) -> tuple[list[int], Encoded]:
        """Encodes some inputs in one batch, and says which of them each row is."""
        engine = self.ensemble.engine
        batches = list(engine.batches(build_dataset(engine.corpus, sources), positions=positions))
        assert len(batches) == 1, "the inputs must fit in one batch"
        return batches[0].rows, batches[0].encoded

    @cached_property
    def batch(self) -> tuple[list[int], Encoded]:
        """All the inputs, encoded by all three."""
        return self.encode(self.sources)

    def setup(self, *positions: int) -> DecodingSetup:
        """The geometric mean of these members."""
        return self.ensemble.engine.setup(System(build_combiner("geometric"), positions, search="beam"))

    @cached_property
    def alone(self) -> list[Hypothesis]:
        """What the member alone finds for each row of the batch."""
        return [nbest[0] for nbest in decode_batch(self.batch[1], self.setup(_MEMBER))]


def check_each_step_is_a_distribution(trial: Trial) -> None:
    """Check that its probabilities sum to 1 after every prefix of its own texts."""
    for step in walk_profiles(trial.batch[1].select([_MEMBER]), [hypothesis.tokens for hypothesis in trial.alone]):
        assert step.log_probs.dtype == torch.float32, "combiners take float32"
        assert step.log_probs.logsumexp(2).abs().max() < _TOLERANCE, f"step {step.position} does not sum to 1"


def check_given_texts_score_as_in_a_search(trial: Trial) -> None:
    """Check that a text has the same scores whether it is found or given."""
    given = as_hypotheses(trial.batch[1], trial.setup(_MEMBER), [[hypothesis.tokens] for hypothesis in trial.alone])
    _require_equal([nbest[0] for nbest in given], trial.alone, "a given text")


def check_the_batch_changes_nothing(trial: Trial) -> None:
    """Check that each input gives the same in a batch of its own."""
    singly = (trial.encode([trial.sources[row]], [_MEMBER])[1] for row in trial.batch[0])
    _require_equal(
        [decode_batch(encoded, trial.setup(_MEMBER))[0][0] for encoded in singly], trial.alone, "a batch of one"
    )


def check_a_copy_changes_nothing(trial: Trial) -> None:
    """Check that it gives the same when it is combined with itself."""
    together = decode_batch(trial.batch[1], trial.setup(_MEMBER, _COPY))
    _require_equal([nbest[0] for nbest in together], trial.alone, "an ensemble with itself")


def check_it_scores_as_a_follower(trial: Trial) -> None:
    """Check that, scoring word by word as a follower, it gives a text the score that it gives when it leads."""
    setup, encoded = trial.setup(_MEMBER), trial.batch[1]
    encode = setup.token_set.tokenizer.encode
    # A CTC model scores its own draft: an unlikely text would reach a floor, and a follower's floor is different.
    drafts = [" ".join(filter(words_only, draft.text.split())) for draft in drafts_of(encoded, _MEMBER)]
    can_score_any_text = encoded.part_of(_MEMBER).capabilities.score_texts is not None
    texts = [trial.text if can_score_any_text else text or trial.text for text in drafts]
    leading = member_totals(encoded, setup, [[encode(text).to(trial.alone[0].tokens.device)] for text in texts])
    following = encoded.text_scorer(_MEMBER, setup.token_set).score_texts([[text] for text in texts])
    for ((led,),), (followed,) in zip(leading, following, strict=True):
        assert math.isclose(followed, led, abs_tol=10 * _TOLERANCE), f"it gives {followed} following and {led} leading"


def check_it_leads_and_follows(trial: Trial) -> None:
    """Check that a search with the partner ends with a finite score, in either order."""
    for positions in ((_MEMBER, _PARTNER), (_PARTNER, _MEMBER)):
        assert (setup := trial.setup(*positions)).followers, "the partner must have other tokens"
        assert all(math.isfinite(nbest[0].score) for nbest in decode_batch(trial.batch[1], setup)), (
            "a score is not finite"
        )


def _require_equal(found: Sequence[Hypothesis], alone: Sequence[Hypothesis], what: str) -> None:
    for hypothesis, expected in zip(found, alone, strict=True):
        assert torch.equal(hypothesis.tokens, expected.tokens), f"{what} gives other tokens"
        first, second = (each.token_scores.clamp_min(FORCED_END_FLOOR) for each in (hypothesis, expected))
        assert torch.allclose(first, second, rtol=0, atol=_TOLERANCE), f"{what} gives other scores"


CONTRACT: list[Callable[[Trial], None]] = [
    check_each_step_is_a_distribution,
    check_given_texts_score_as_in_a_search,
    check_the_batch_changes_nothing,
    check_a_copy_changes_nothing,
    check_it_scores_as_a_follower,
    check_it_leads_and_follows,
]
