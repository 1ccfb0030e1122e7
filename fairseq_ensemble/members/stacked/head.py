"""Between a decoder's own tokens and the search's."""

import torch
from torch import Tensor


class Head:
    """fairseq's members need no translating."""

    def model_ids(self, tokens: Tensor) -> Tensor:
        return tokens

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        """From [..., the model's vocabulary], which may be overwritten."""
        logits = logits.float()
        return torch.log_softmax(logits, -1, out=logits)
