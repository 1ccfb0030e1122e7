"""Batches of speech for decoding. `fairseq-interactive` forwards only `src_tokens`, so that carries the recordings."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..features import Audio
from .speech_dataset import Item, SpeechDataset

_HEADER = 3  # the number of values, the sample rate of a recording and the bins of stored features


def pack(content: Audio | Tensor) -> Tensor:
    values, rate, bins = (
        (content.samples, content.sample_rate, 0) if isinstance(content, Audio) else (content, 0, content.size(1))
    )
    header = torch.tensor([values.numel(), rate, bins], dtype=torch.int32)
    return torch.cat([header.view(torch.float32), values.flatten()])


def unpack(row: Tensor) -> Audio | Tensor:
    count, rate, bins = row[:_HEADER].view(torch.int32).tolist()
    values = row[_HEADER : _HEADER + count].cpu()
    return Audio(values, rate) if rate else values.view(-1, bins)


class RecordingDataset(SpeechDataset):
    """Its items are packed recordings, and its `src_lengths` still count frames."""

    subset = ""
    originals: int | None = None  # any rows beyond this many are copies of those, in order

    def frames_of(self, item: Item) -> int:
        return self.num_tokens(item[0])

    def collater(self, samples: Sequence[Item]) -> dict:
        batch = super().collater(samples)
        return batch and batch | {"subset": self.subset}
