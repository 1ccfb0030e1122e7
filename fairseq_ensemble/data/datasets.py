"""Datasets: the base class, and batches of speech as features for training or as recordings for decoding."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..features import Audio
from ..features.spec_augment import SpecAugment
from ..support.errors import EnsembleError
from .manifest import Utterance
from .vocabulary import EOS, PAD, UNK, Tokenizer

Item = tuple[int, Tensor]  # a row's index, and its features or its packed recording
_PACKED_HEADER = 3  # the number of values, the sample rate of a recording and the bins of stored features


class Dataset(ABC):
    """Rows to decode or train on. The methods have fairseq's names, so that its binarised datasets serve as well."""

    sizes: np.ndarray  # each row's source length, in frames or tokens

    def __len__(self) -> int:
        return len(self.sizes)

    @abstractmethod
    def __getitem__(self, index: int) -> Any:
        """Reads one row, as `collater` takes it."""

    @abstractmethod
    def collater(self, samples: Sequence[Any]) -> dict[str, Any]:
        """Joins rows into a batch with fairseq's keys: `id`, `net_input`, `target` and so on."""

    @abstractmethod
    def size(self, index: int) -> tuple[int, int]:
        """The lengths of a row's source and target."""

    def num_tokens(self, index: int) -> int:
        """What a row counts towards `--max-tokens`."""
        return int(self.sizes[index])

    def ordered_indices(self) -> np.ndarray:
        """The rows in the order in which they are batched: longest first."""
        return np.argsort(-self.sizes, kind="stable")

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
        """Splits rows into those within the limits on source and target length, and those beyond."""
        fits = (np.array([self.size(index) for index in indices]).reshape(-1, 2) <= max_sizes).all(axis=1)
        return indices[fits], indices[~fits].tolist()

    def batch_by_size(self, indices: np.ndarray, max_tokens: int | None, max_sentences: int | None) -> list[np.ndarray]:
        """Cuts rows, in this order, into the largest batches within the limits. Padding counts as tokens."""
        starts, longest = [0], 0
        for position, index in enumerate(indices):
            length, rows = self.num_tokens(index), position - starts[-1] + 1
            longest = max(longest, length)
            is_too_large = rows * longest > (max_tokens or math.inf) or rows > (max_sentences or math.inf)
            if is_too_large and rows > 1:
                starts.append(position)
                longest = length
        return np.split(indices, starts[1:]) if len(indices) else []


def pad_tokens(rows: Sequence[Tensor]) -> Tensor:
    """Rows of token indices as one tensor, padded on the right."""
    return pad_sequence(list(rows), batch_first=True, padding_value=PAD)


@dataclass(frozen=True)
class Augmentation:
    """How training varies an utterance: a speed drawn from `speeds`, then SpecAugment."""

    speeds: tuple[float, ...]
    spec_augment: SpecAugment
    seed: int

    @classmethod
    def parse(cls, speeds: str, spec_augment: str, seed: int) -> "Augmentation":
        """Builds it from the values of `--speed-perturb` and `--spec-augment`."""
        try:
            factors = tuple(float(speed) for speed in speeds.split(","))
        except ValueError:
            factors = ()
        if not factors or not all(0.5 <= factor <= 2 for factor in factors):
            raise EnsembleError(f"--speed-perturb is '{speeds}'. Give factors from 0.5 to 2, as in 0.9,1.0,1.1.")
        return cls(factors, SpecAugment.parse(spec_augment), seed)


class SpeechDataset(Dataset):
    """Batches of utterances' features and targets, longest first."""

    def __init__(
        self,
        utterances: Sequence[Utterance],
        features: Callable[[Utterance, float], Tensor],
        vocabulary: Tokenizer,
        augmentation: Augmentation | None = None,
        language_tags: bool = False,
        constraints: Tensor | None = None,
    ) -> None:
        self.utterances = utterances
        self.sizes = np.array([utterance.frames for utterance in utterances], dtype=np.int64)
        self._features = features
        self._vocabulary = vocabulary
        self._augmentation = augmentation
        self._language_tags = {symbol: index for index, symbol in enumerate(vocabulary.symbols) if language_tags}
        self._constraints = constraints
        # Shared memory, because fairseq keeps its loader's worker processes from one epoch to the next.
        self._epoch = torch.ones((), dtype=torch.long)
        if augmentation is not None:
            self._epoch.share_memory_()

    def __getitem__(self, index: int) -> Item:
        if self._augmentation is None:
            return index, self._features(self.utterances[index], 1.0)
        random = np.random.default_rng([self._augmentation.seed, int(self._epoch), index])
        features = self._features(self.utterances[index], float(random.choice(self._augmentation.speeds)))
        return index, self._augmentation.spec_augment(features, random)

    def set_epoch(self, epoch: int) -> None:
        """fairseq calls this as each epoch starts."""
        self._epoch.fill_(epoch)

    def target(self, index: int) -> Tensor:
        """A row's reference as token indices, after its language's tag if those are used."""
        utterance = self.utterances[index]
        tokens = self._vocabulary.encode(utterance.text or "")
        if not self._language_tags:
            return tokens
        return torch.cat([torch.tensor([self._language_tags.get(f"<lang:{utterance.language}>", UNK)]), tokens])

    def frames_of(self, item: Item) -> int:
        """An item's length in frames."""
        return len(item[1])

    def collater(self, samples: Sequence[Item]) -> dict[str, object]:
        if not samples:
            return {}
        items = sorted(samples, key=lambda item: -self.frames_of(item))
        indices, features = zip(*items, strict=True)
        net_input = {
            "src_tokens": pad_sequence(list(features), batch_first=True),  # [batch, frames, width]
            "src_lengths": torch.tensor(list(map(self.frames_of, items))),
        }
        batch = {"id": torch.tensor(indices), "nsentences": len(indices), "net_input": net_input, "target": None}
        if self._constraints is not None:
            batch["constraints"] = self._constraints[list(indices)]
        if all(self.utterances[index].text is not None for index in indices):
            targets = [self.target(index) for index in indices]
            shifted = [torch.cat([torch.tensor([EOS]), target[:-1]]) for target in targets]
            net_input["prev_output_tokens"] = pad_tokens(shifted)
            batch["target"] = pad_tokens(targets)
            batch["target_lengths"] = torch.tensor([len(target) for target in targets])
            batch["ntokens"] = sum(map(len, targets))
        return batch

    def size(self, index: int) -> tuple[int, int]:
        return self.num_tokens(index), len(self.target(index))

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
        max_frames, max_tokens = max_sizes
        fits = self.sizes[indices] <= max_frames
        for position, index in enumerate(indices):
            # No token is shorter than a byte, so most texts need no tokenising to pass.
            if len((self.utterances[index].text or "").encode()) + 3 > max_tokens:
                fits[position] &= len(self.target(index)) <= max_tokens
        return indices[fits], indices[~fits].tolist()

    def explain_too_long(self, index: int, limits: tuple[int, int]) -> str:
        """The message for a row that exceeds the `limits` on frames and tokens."""
        (frames, tokens), utterance = self.size(index), self.utterances[index]
        return (
            f"{utterance.origin or utterance.audio}: '{utterance.id}' has {frames} frames and {tokens} tokens; "
            f"the limits are {limits[0]} and {limits[1]}. Remove the row, or raise "
            "--max-source-positions, --max-tokens or --max-target-positions."
        )


def pack(content: Audio | Tensor) -> Tensor:
    """Packs a recording or stored features into one row of floats, so that either can travel in a fairseq batch."""
    values = content.samples if isinstance(content, Audio) else content
    rate, bins = (content.sample_rate, 0) if isinstance(content, Audio) else (0, content.size(1))
    header = torch.tensor([values.numel(), rate, bins], dtype=torch.int32)
    return torch.cat([header.view(torch.float32), values.flatten()])


def unpack(row: Tensor) -> Audio | Tensor:
    """The recording or stored features that `pack` packed, from a row that may be padded."""
    count, rate, bins = row[:_PACKED_HEADER].view(torch.int32).tolist()
    values = row[_PACKED_HEADER : _PACKED_HEADER + count].cpu()
    return Audio(values, rate) if rate else values.view(-1, bins)


class RecordingDataset(SpeechDataset):
    """Batches of packed recordings, for decoding. Its `src_lengths` still count frames."""

    subset = ""
    originals: int | None = None  # any rows beyond this many are damaged copies of those, in order
    origins: Sequence[Any] = ()  # where each row comes from

    def frames_of(self, item: Item) -> int:
        return self.num_tokens(item[0])

    def collater(self, samples: Sequence[Item]) -> dict[str, object]:
        batch: dict[str, Any] = super().collater(samples)
        return batch and batch | {"subset": self.subset, "origins": [self.origins[row] for row in batch["id"].tolist()]}


class SampledDataset(Dataset):
    """Some rows of a dataset, which may repeat. They keep their indices."""

    def __init__(self, dataset: Dataset, rows: np.ndarray) -> None:
        self.dataset = dataset
        self._rows = rows

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> Any:
        return self.dataset[index]

    def collater(self, samples: Sequence[Any]) -> dict[str, Any]:
        return self.dataset.collater(samples)

    def size(self, index: int) -> tuple[int, int]:
        return self.dataset.size(index)

    def num_tokens(self, index: int) -> int:
        return self.dataset.num_tokens(index)

    def ordered_indices(self) -> np.ndarray:
        indices = self.dataset.ordered_indices()
        return indices.repeat(np.bincount(self._rows, minlength=len(self.dataset))[indices])

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
        return self.dataset.filter_indices_by_size(indices, max_sizes)

    def __getattr__(self, name: str) -> Any:
        """Forwards the wrapped dataset's other attributes, such as the rows' names and texts."""
        if name == "dataset":  # while unpickling
            raise AttributeError(name)
        return getattr(self.dataset, name)
