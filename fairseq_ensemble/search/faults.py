"""Detecting NaN in a member's or a combiner's scores, which a search would otherwise ignore in silence."""

from collections.abc import Sequence

from torch import Tensor

from ..combiners import Combiner
from ..data.vocabulary import EOS
from ..support.errors import EnsembleError


def nan_message(name: str) -> str:
    """The error message for a member whose scores are NaN."""
    return f"{name} gives NaN for its scores. Its weights are damaged, or overflow at this precision."


class NanDetector:
    """Notices NaN in scores. A softmax spreads one NaN over its row, so one column is enough."""

    def __init__(self, messages: Sequence[str]) -> None:
        self._messages = messages
        self._seen: Tensor | None = None

    def record(self, log_probs: Tensor) -> None:
        """Records any NaN in [scorers, rows, vocabulary], a scorer for each message. A GPU waits only at `check`."""
        seen = log_probs[:, :, EOS].isnan().any(1)
        self._seen = seen if self._seen is None else self._seen | seen
        if not seen.is_cuda:
            self.check()

    def check(self) -> None:
        """Raises the message of the first scorer that gave NaN."""
        seen = [] if self._seen is None else self._seen.tolist()
        if True in seen:
            raise EnsembleError(self._messages[seen.index(True)])


def nan_in_combiner(combiner: Combiner) -> EnsembleError:
    """The error for a combiner whose scores are not numbers."""
    name = type(combiner).__name__
    return EnsembleError(f"The combiner {name} gives NaN or +inf, or gives every token -inf. Mend its forward.")


def combiner_nan_detector(combiner: Combiner) -> NanDetector:
    """Detects NaN in one combiner's output."""
    return NanDetector([str(nan_in_combiner(combiner))])
