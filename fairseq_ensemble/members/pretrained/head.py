"""A Hugging Face decoder's output, with what its generation settings forbid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..stacked.head import Head
from .tokens import Layout

# A suppressed token loses this many nats. It then never wins, but a given text that holds one keeps a finite score.
SUPPRESSION = 30.0


class PretrainedHead(Head):
    def __init__(self, layout: Layout, suppressed: Sequence[int] = (), suppressed_first: Sequence[int] = ()) -> None:
        self._layout, self._penalties = layout, {}
        for is_first, forbidden in ((False, suppressed), (True, [*suppressed, *suppressed_first])):
            penalties = torch.zeros(layout.size)
            penalties[[index for index in forbidden if index < layout.size]] = SUPPRESSION
            self._penalties[is_first] = penalties.to(layout.ids.device)

    def model_ids(self, tokens: Tensor) -> Tensor:
        return self._layout.ids[tokens]

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        penalised = logits.flatten(0, -2).float().sub_(self._penalties[is_first])
        return self._layout.log_probs(penalised).unflatten(0, logits.shape[:-1])
