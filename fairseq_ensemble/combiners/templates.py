"""Sparse decision templates, which `decision_template` and `dempster_shafer` share.

A token's template is the mean profile of the samples where it was the true token. Dense templates for 10,000 tokens
and five members take 2 GB. Each row here keeps its top K entries, the mean of the rest, and its exact norm.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .calibrated import Calibrated
from .fit_data import FitData
from .options import require_at_least

_DENSE_ELEMENTS = 20_000_000  # of the templates that are held dense at once while fitting
_GATHERED_ELEMENTS = 2_000_000


def dense_templates(data: FitData, pseudo_count: float) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the templates of a few true tokens at a time, [members, tokens, vocabulary], with those tokens' counts.

    Each is shrunk towards a template with the member's usual probability on the true token and the rest spread evenly.
    """
    size, members = data.vocabulary_size, data.members
    usual = data.samples.target_log_probs.exp().mean(1)[:, None]
    elsewhere = (1 - usual) / max(size - 1, 1)
    for tokens in torch.arange(size).split(max(1, _DENSE_ELEMENTS // (members * size))):
        batch = data.samples[(data.samples.targets >= tokens[0]) & (data.samples.targets <= tokens[-1])]
        rows, tail = batch.targets - tokens[0], batch.tail_log_probs.exp()
        counts = torch.bincount(rows, minlength=len(tokens)).float()
        pseudo = torch.where(counts > 0, pseudo_count, 1.0)  # an unseen token has nothing but the back-off

        level = torch.zeros(members, len(tokens)).index_add_(1, rows, tail) + pseudo * elsewhere
        sums = level[:, :, None].repeat(1, 1, size)
        above_tail = batch.top_log_probs.exp() - tail[:, :, None]
        sums.view(members, -1).index_add_(1, (rows[:, None] * size + batch.top_tokens).flatten(), above_tail.flatten(1))
        sums[:, tokens - tokens[0], tokens] += pseudo * (usual - elsewhere)
        yield sums.div_((counts + pseudo)[:, None]), counts


class TemplateRule(Calibrated):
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
    precisions: Tensor  # [members, vocabulary], the weight of each entry in a distance

    def learn_precisions(self, data: FitData) -> Tensor:
        return torch.ones(data.members, data.vocabulary_size)

    def learn(self, data: FitData) -> None:
        size, precisions = data.vocabulary_size, self.learn_precisions(data)
        kept = min(self.config.top_k, size)
        parts = []
        for templates, _ in dense_templates(data, self.config.pseudo_count):
            values, tokens = templates.topk(kept)
            tail = (templates.sum(2) - values.sum(2)).clamp_min(0) / max(size - kept, 1)
            parts.append((values, tokens.int(), tail, (templates.square_() @ precisions[:, :, None])[..., 0]))
        values, tokens, tail, norms = (torch.cat(part, dim=1) for part in zip(*parts, strict=True))
        self.remember(top_values=values, top_tokens=tokens, tail_means=tail, square_norms=norms, precisions=precisions)

    def square_distances(self, probs: Tensor) -> Tensor:
        """Between each member's distribution and its row of each template: [members, rows, true token]."""
        scaled = probs * self.precisions[:, None]
        above_tail = self.top_values - self.tail_means[:, :, None]
        top_products = [
            embedding_bag(tokens, own.T.contiguous(), per_sample_weights=weights, mode="sum").T
            for own, tokens, weights in zip(scaled, self.top_tokens, above_tail, strict=True)
        ]
        products = torch.stack(top_products) + self.tail_means[:, None] * scaled.sum(2, keepdim=True)
        return ((scaled * probs).sum(2, keepdim=True) + self.square_norms[:, None] - 2 * products).clamp_min_(0)

    def overlaps(self, probs: Tensor) -> Tensor:
        """The sum of min(profile, template) over all members and entries: [rows, true token]."""
        _, rows, size = probs.shape
        ordered = probs.sort(2).values
        tails = self.tail_means[:, None].expand(-1, rows, -1).contiguous()
        below = torch.searchsorted(ordered, tails)
        prefix_sums = torch.nn.functional.pad(ordered.cumsum(2), (1, 0))
        total = (prefix_sums.gather(2, below) + (size - below) * tails).sum(0)  # as if the templates were all tail

        for own, tokens, values, tail in zip(probs, self.top_tokens, self.top_values, self.tail_means, strict=True):
            by_token, step = own.T.contiguous(), max(1, _GATHERED_ELEMENTS // (rows * tokens.size(1)))
            for start in range(0, size, step):
                part = slice(start, start + step)
                # min(x, top) - min(x, tail) is clamp(x, tail, top) - tail
                gathered = by_token.index_select(0, tokens[part].flatten()).view(*tokens[part].shape, rows)
                clamped = gathered.clamp_(tail[part, None, None], values[part, :, None])
                total[:, part] += (clamped.sum(1) - tokens.size(1) * tail[part, None]).T
        return total
