"""What a combiner learns from, which is decision profiles along held-out references, and the means to fit to them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..support.errors import EnsembleError
from .base import LOG_ZERO, Array, as_profile
from .context import Context

# Vocabularies up to this size are kept whole. Larger ones keep their TOP_TOKENS most likely tokens.
DENSE_VOCABULARY = 128
TOP_TOKENS = 64
_DENSE_ELEMENTS_PER_BATCH = 8_000_000
_HELD_OUT_SHARE = 0.25


@dataclass(frozen=True)
class ProfileBatch:
    """Profiles with their true tokens. Each keeps the tokens that some member rates highest, and the rest's mean."""

    top_log_probs: Tensor  # [members, rows, K]
    top_tokens: Tensor  # [rows, K]
    tail_log_probs: Tensor  # [members, rows]
    targets: Tensor  # [rows], the true tokens
    utterances: Tensor  # [rows], indices into FitData.utterance_ids
    vocabulary_size: int
    context: Context | None = None  # of each row, if the samples were collected with one

    @classmethod
    def from_profile(cls, log_probs: Array, targets: Array, utterances: Array | None = None) -> "ProfileBatch":
        """Compress a full profile [members, rows, vocabulary]. By default each row is an utterance of its own."""
        profile, targets = as_profile(log_probs), torch.as_tensor(targets).long()
        members, rows, size = profile.shape
        if targets.shape != (rows,) or not ((targets >= 0) & (targets < size)).all():
            raise EnsembleError(f"The targets must be {rows} class indices from 0 to {size - 1}.")
        if size <= DENSE_VOCABULARY:
            tokens = torch.arange(size).expand(rows, -1)
            top = profile
            tail = torch.full((members, rows), LOG_ZERO)
        else:
            tokens = profile.amax(0).topk(TOP_TOKENS).indices
            index = tokens.expand(members, -1, -1)
            top = profile.gather(2, index)
            tail = (profile.exp().scatter_(2, index, 0).sum(2) / (size - TOP_TOKENS)).log().clamp_min(LOG_ZERO)
        utterances = torch.arange(rows) if utterances is None else torch.as_tensor(utterances)
        return cls(top.cpu(), tokens.cpu(), tail.cpu(), targets.cpu(), utterances.cpu(), size)

    @classmethod
    def join(cls, batches: Sequence["ProfileBatch"]) -> "ProfileBatch":
        """Concatenate the batches' rows. The context is kept only if every batch has one."""
        contexts = [batch.context for batch in batches if batch.context]
        return cls(
            torch.cat([batch.top_log_probs for batch in batches], 1),
            torch.cat([batch.top_tokens for batch in batches]),
            torch.cat([batch.tail_log_probs for batch in batches], 1),
            torch.cat([batch.targets for batch in batches]),
            torch.cat([batch.utterances for batch in batches]),
            batches[0].vocabulary_size,
            Context.join(contexts) if len(contexts) == len(batches) else None,
        )

    def __len__(self) -> int:
        return len(self.targets)

    def __getitem__(self, rows: slice | Tensor) -> "ProfileBatch":
        return ProfileBatch(
            self.top_log_probs[:, rows],
            self.top_tokens[rows],
            self.tail_log_probs[:, rows],
            self.targets[rows],
            self.utterances[rows],
            self.vocabulary_size,
            None if self.context is None else self.context[rows],
        )

    @property
    def log_probs(self) -> Tensor:
        """The full profile, [members, rows, vocabulary]."""
        dense = self.tail_log_probs[:, :, None].repeat(1, 1, self.vocabulary_size)
        return dense.scatter_(2, self.top_tokens.expand_as(self.top_log_probs), self.top_log_probs)

    @property
    def labels(self) -> Tensor:
        """Each member's top token, [members, rows]."""
        columns = self.top_log_probs.argmax(2, keepdim=True)
        return self.top_tokens.expand_as(self.top_log_probs).gather(2, columns)[..., 0]

    @property
    def target_log_probs(self) -> Tensor:
        """Each member's log-probability of the true token, [members, rows]."""
        log_probs, _, columns = self.compact()
        return log_probs[:, torch.arange(len(self)), columns]

    def compact(self) -> tuple[Tensor, Tensor, Tensor]:
        """The profile with one column for the whole tail: log-probabilities [members, rows, K + 1], the number of
        tokens that each column stands for [K + 1], and the true token's column [rows]."""
        kept = self.top_tokens.size(1)
        counts = torch.tensor([1.0] * kept + [self.vocabulary_size - kept])
        is_target = self.top_tokens == self.targets[:, None]
        columns = torch.where(is_target.any(1), is_target.byte().argmax(1), kept)
        return torch.cat([self.top_log_probs, self.tail_log_probs[:, :, None]], 2), counts, columns


@dataclass
class FitData:
    """The samples that a combiner is fitted on.

    Iterate over it, any number of times, for `ProfileBatch`es whose full profiles fit easily in memory.
    """

    samples: ProfileBatch
    utterance_ids: Sequence[str] = ()
    is_translation: bool = False
    measure_error_rates: Callable[[], Sequence[float]] | None = None
    run_corrupted: Callable[[], ProfileBatch] | None = None

    def __post_init__(self) -> None:
        if not len(self.samples):
            raise EnsembleError("There are no samples to fit on.")

    @classmethod
    def from_log_probs(cls, log_probs: Array, targets: Array, utterances: Array | None = None) -> "FitData":
        """Build it from any classifiers' log-probabilities [members, samples, classes] and true classes [samples]."""
        return cls(ProfileBatch.from_profile(log_probs, targets, utterances))

    @property
    def members(self) -> int:
        return len(self.samples.top_log_probs)

    @property
    def vocabulary_size(self) -> int:
        return self.samples.vocabulary_size

    @property
    def tokens(self) -> int:
        return len(self.samples)

    def __iter__(self) -> Iterator[ProfileBatch]:
        rows = max(1, _DENSE_ELEMENTS_PER_BATCH // (self.members * max(self.vocabulary_size, DENSE_VOCABULARY)))
        return (self.samples[start : start + rows] for start in range(0, self.tokens, rows))

    def accuracies(self) -> Tensor:
        """How often each member's top token is the true one."""
        return (self.samples.labels == self.samples.targets).float().mean(1)

    def error_rates(self) -> Tensor:
        """Each member's error rate when it decodes alone. For plain classifiers that is one minus the accuracy."""
        if self.measure_error_rates is None:
            return 1 - self.accuracies()
        return torch.tensor(self.measure_error_rates())

    def corrupted(self) -> "FitData":
        """The same references, each with one member given damaged input.

        Where the members cannot be run again, that member's distribution is taken from another sample.
        """
        if self.run_corrupted is not None:
            samples = self.run_corrupted()
            return FitData(samples[torch.isin(samples.utterances, self.samples.utterances)], self.utterance_ids)
        random = torch.Generator().manual_seed(0)
        batches = []
        for batch in self:
            profile, rows = batch.log_probs, torch.arange(len(batch))
            corrupted_members = torch.randint(self.members, (len(batch),), generator=random)
            profile[corrupted_members, rows] = profile[corrupted_members, torch.randperm(len(batch), generator=random)]
            batches.append(ProfileBatch.from_profile(profile, batch.targets, batch.utterances))
        return FitData(ProfileBatch.join(batches), self.utterance_ids)

    def sample(self, tokens: int) -> "FitData":
        """Draw at most this many tokens at random."""
        if tokens >= self.tokens:
            return self
        rows = torch.randperm(self.tokens, generator=torch.Generator().manual_seed(0))[:tokens]
        return replace(self, samples=self.samples[rows])

    def split(self) -> tuple["FitData", "FitData"]:
        """Split the utterances into three quarters and a quarter. A single utterance serves as both."""
        utterances = self.samples.utterances.unique()
        if len(utterances) == 1:
            return self, self
        order = torch.randperm(len(utterances), generator=torch.Generator().manual_seed(0))
        held_out = torch.isin(self.samples.utterances, utterances[order[: max(1, int(_HELD_OUT_SHARE * len(order)))]])
        return replace(self, samples=self.samples[~held_out]), replace(self, samples=self.samples[held_out])


def compact_cross_entropy(scores: Tensor, counts: Tensor, columns: Tensor) -> Tensor:
    """The mean cross-entropy of log-scores [rows, K + 1], with the counts and columns of `ProfileBatch.compact`."""
    return ((scores + counts.log()).logsumexp(1) - scores.gather(1, columns[:, None])[:, 0]).mean()


@torch.enable_grad()
def minimize(loss: Callable[[Tensor], Tensor], start: Tensor) -> Tensor:
    """Find a minimum by L-BFGS, which suits a few parameters and a smooth loss."""
    point = start.clone().requires_grad_()
    optimizer = torch.optim.LBFGS([point], max_iter=40, tolerance_change=1e-7, line_search_fn="strong_wolfe")

    def evaluate() -> Tensor:
        optimizer.zero_grad()
        value = loss(point)
        value.backward()
        return value

    optimizer.step(evaluate)
    return point.detach()
