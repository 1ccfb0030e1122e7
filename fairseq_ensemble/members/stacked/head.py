"""Between a decoder's own tokens and the search's."""

import torch
from torch import Tensor


class Head:
    """Translates between a decoder's tokens and the search's. This one, for fairseq's members, changes none."""

    def model_ids(self, tokens: Tensor) -> Tensor:
        """The model's ids for the search's tokens."""
        return tokens

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        """The search's log-probabilities, from logits [..., the model's vocabulary] that may be overwritten."""
        logits = logits.float()
        return torch.log_softmax(logits, -1, out=logits)
