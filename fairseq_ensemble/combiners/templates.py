"""Decision templates, and the two rules that compare a profile with them.

A token's template is the mean profile of the samples where it was the true token. Dense templates for 10,000 tokens
and five members take 2 GB. Each row here keeps its top K entries, the mean of the rest, and its exact norm.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from ..support.registry import require_at_least
from .base import register_combiner
from .calibrated import Calibrated
from .fit_data import DENSE_VOCABULARY, FitData

_DENSE_ELEMENTS = 20_000_000  # of the templates that are held dense at once while fitting
_GATHERED_ELEMENTS = 2_000_000
# The full covariance is singular, and the diagonal is near 0 for rare tokens.
_VARIANCE_FLOOR = 1e-2


def _back_off(data: FitData) -> tuple[Tensor, Tensor]:
    """An unseen token's template: each member's mean probability of the true token, and the rest for each other."""
    on_target = data.samples.target_log_probs.exp().mean(1)[:, None]
    return on_target, (1 - on_target) / max(data.vocabulary_size - 1, 1)


def dense_templates(data: FitData, pseudo_count: float) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield the true tokens that were seen, a few at a time, with their templates and their counts.

    The templates are [members, tokens, vocabulary]. Each is shrunk towards its token's back-off.
    """
    size, members = data.vocabulary_size, data.members
    on_target, off_target = _back_off(data)
    for tokens in data.samples.targets.unique().split(max(1, _DENSE_ELEMENTS // (members * size))):
        batch = data.samples[(data.samples.targets >= tokens[0]) & (data.samples.targets <= tokens[-1])]
        rows, tail = torch.searchsorted(tokens, batch.targets), batch.tail_log_probs.exp()
        counts = torch.bincount(rows, minlength=len(tokens)).float()

        level = torch.zeros(members, len(tokens)).index_add_(1, rows, tail) + pseudo_count * off_target
        sums = level[:, :, None].repeat(1, 1, size)
        above_tail = batch.top_log_probs.exp() - tail[:, :, None]
        sums.view(members, -1).index_add_(1, (rows[:, None] * size + batch.top_tokens).flatten(), above_tail.flatten(1))
        sums[:, torch.arange(len(tokens)), tokens] += pseudo_count * (on_target - off_target)
        yield tokens, sums.div_((counts + pseudo_count)[:, None]), counts


class TemplateRule(Calibrated):
    """A rule that learns a sparse template for each token."""

    @dataclass
    class Config(Calibrated.Config):
        top_k: int = 32
        pseudo_count: float = 10.0

        def __post_init__(self) -> None:
            super().__post_init__()
            require_at_least(self, top_k=1)

    top_values: Tensor  # [members, true token, K]
    top_tokens: Tensor  # [members, true token, K]
    tail_means: Tensor  # [members, true token]
    square_norms: Tensor  # [members, true token]
    precisions: Tensor  # [members, vocabulary]

    def learn_precisions(self, data: FitData) -> Tensor:
        """The weight of each entry in a distance, [members, vocabulary]."""
        return torch.ones(data.members, data.vocabulary_size)

    def learn(self, data: FitData) -> None:
        size, precisions = data.vocabulary_size, self.learn_precisions(data)
        kept = min(self.config.top_k, size)
        on_target, off_target = _back_off(data)
        values = off_target[:, :, None].repeat(1, size, kept)
        values[:, :, 0] = on_target
        tokens = ((torch.arange(size)[:, None] + torch.arange(kept)) % size).int().repeat(data.members, 1, 1)
        tail = off_target.repeat(1, size) if kept < size else torch.zeros(data.members, size)
        at_true_token = (on_target.square() - off_target.square()) * precisions
        norms = off_target.square() * precisions.sum(1, keepdim=True) + at_true_token
        for seen, templates, _ in dense_templates(data, self.config.pseudo_count):
            top = templates.topk(kept)
            values[:, seen], tokens[:, seen] = top.values, top.indices.int()
            tail[:, seen] = (templates.sum(2) - top.values.sum(2)).clamp_min(0) / max(size - kept, 1)
            norms[:, seen] = (templates.square_() @ precisions[:, :, None])[..., 0]
        self.remember(top_values=values, top_tokens=tokens, tail_means=tail, square_norms=norms, precisions=precisions)

    def _entries(self) -> list[tuple[Tensor | slice, Tensor, Tensor]]:
        """The kept entries in parts: which templates, and their tokens and values, both [members, templates, K].

        In a large vocabulary most tokens were never seen, and only their first entry differs from the tail. Finding
        them would make a GPU wait.
        """
        if self.top_values.device.type != "cpu" or self.top_values.size(1) <= DENSE_VOCABULARY:
            return [(slice(None), self.top_tokens, self.top_values)]
        first = (slice(None), self.top_tokens[..., :1], self.top_values[..., :1])
        seen = (self.top_values[..., 1:2] > self.tail_means[..., None]).any(2).any(0).nonzero()[:, 0]
        return [first, (seen, self.top_tokens[:, seen, 1:], self.top_values[:, seen, 1:])] if len(seen) else [first]

    def square_distances(self, probs: Tensor) -> Tensor:
        """The squared distance from each member's distribution to its row of each template: [members, rows, token]."""
        scaled = probs * self.precisions[:, None]
        products = self.tail_means[:, None] * scaled.sum(2, keepdim=True)
        for templates, tokens, values in self._entries():
            above_tail = values - self.tail_means[:, templates, None]
            for total, member_probs, indices, weights in zip(products, scaled, tokens, above_tail, strict=True):
                by_token = member_probs.T.contiguous()
                total[:, templates] += embedding_bag(indices, by_token, per_sample_weights=weights, mode="sum").T
        return ((scaled * probs).sum(2, keepdim=True) + self.square_norms[:, None] - 2 * products).clamp_min_(0)

    def overlaps(self, probs: Tensor) -> Tensor:
        """The sum of min(profile, template) over all members and entries: [rows, true token]."""
        size, ordered = probs.size(2), probs.sort(2).values
        tails = self.tail_means[:, None].expand_as(probs).contiguous()
        below = torch.searchsorted(ordered, tails)
        prefix_sums = torch.nn.functional.pad(ordered.cumsum(2), (1, 0))
        total = (prefix_sums.gather(2, below) + (size - below) * tails).sum(0)  # as if the templates were all tail
        for templates, tokens, values in self._entries():
            for by_member in zip(probs, tokens, values, self.tail_means[:, templates], strict=True):
                total[:, templates] += _overlaps_above_tail(*by_member)
        return total


def _overlaps_above_tail(probs: Tensor, tokens: Tensor, values: Tensor, tail: Tensor) -> Tensor:
    """For one member, min(x, top) - min(x, tail), which is clamp(x, tail, top) - tail: [rows, templates]."""
    by_token, step = probs.T.contiguous(), max(1, _GATHERED_ELEMENTS // (len(probs) * tokens.size(1)))
    sums = []
    for block, top, floor in zip(tokens.split(step), values.split(step), tail[:, None].split(step), strict=True):
        gathered = by_token.index_select(0, block.flatten()).view(*block.shape, len(probs))
        sums.append(gathered.clamp_(floor[:, :, None], top[:, :, None]).sum(1) - tokens.size(1) * floor)
    return torch.cat(sums).T


@register_combiner("decision_template")
class DecisionTemplate(TemplateRule):
    """The token whose typical profile is most like this one."""

    @dataclass
    class Config(TemplateRule.Config):
        similarity: Literal["swain_ballard", "euclidean", "mahalanobis"] = "swain_ballard"

    def default_sharpness(self, vocabulary_size: int) -> float:
        return {"swain_ballard": 4.0, "euclidean": 8.0, "mahalanobis": 0.1}[self.config.similarity]

    def learn_precisions(self, data: FitData) -> Tensor:
        if self.config.similarity != "mahalanobis":
            return super().learn_precisions(data)
        # The pooled variance within classes: the mean square, less the mean square of the class means.
        samples = data.samples
        tail = (2 * samples.tail_log_probs).exp()
        above_tail = (2 * samples.top_log_probs).exp() - tail[:, :, None]
        squares = tail.sum(1, keepdim=True).repeat(1, data.vocabulary_size)
        squares.index_add_(1, samples.top_tokens.flatten(), above_tail.flatten(1))
        for _, templates, counts in dense_templates(data, pseudo_count=0.0):
            squares -= torch.einsum("t,mtv->mv", counts, templates.square_())
        return 1 / (squares / data.tokens).clamp_min(_VARIANCE_FLOOR)

    def support(self, log_probs: Tensor) -> Tensor:
        """The textbook similarity. For Mahalanobis it is minus the squared distance."""
        members, _, size = log_probs.shape
        if self.config.similarity == "swain_ballard":
            return self.overlaps(log_probs.exp()) / members  # each row of a template sums to 1
        distances = self.square_distances(log_probs.exp()).sum(0)
        return 1 - distances / (members * size) if self.config.similarity == "euclidean" else -distances

    def scores(self, log_probs: Tensor) -> Tensor:
        if self.config.similarity == "swain_ballard":
            return self.support(log_probs).clamp_min(1e-10).log()
        return -self.square_distances(log_probs.exp()).mean(0)


@register_combiner("dempster_shafer")
class DempsterShafer(TemplateRule):
    """The product of each member's belief, from its proximity to each token's template."""

    def scores(self, log_probs: Tensor) -> Tensor:
        closeness = 1 / (1 + self.square_distances(log_probs.exp()))
        proximity = closeness / closeness.sum(2, keepdim=True)
        log_against = (-proximity).log1p()
        log_no_other = log_against.sum(2, keepdim=True) - log_against  # ln Q
        return (proximity.log() + log_no_other - (proximity * log_no_other.expm1()).log1p()).sum(0)
