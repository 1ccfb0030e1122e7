"""A speech model's input, by its own feature extractor."""

from typing import Any

import torch
from torch import Tensor

from ...features import Audio

# Convolutions need some input to work on.
_SHORTEST_SECONDS = 0.1


def extract(extractor: Any, audio: Audio) -> Tensor:
    """Samples or features for one recording, as the model takes them less the batch dimension."""
    rate = extractor.sampling_rate
    samples = audio.at_rate(rate)
    samples = torch.nn.functional.pad(samples, (0, max(0, int(_SHORTEST_SECONDS * rate) - len(samples))))
    extracted = extractor(samples.numpy(), sampling_rate=rate, return_tensors="pt")
    source, mask = extracted[extractor.model_input_names[0]][0], extracted.get("attention_mask")
    return source[: int(mask.sum())] if mask is not None and mask.size(1) == len(source) else source
