"""Two combiners of a user's own. Neither needs a change to the package:

fairseq-generate ... --combiner examples/my_combiner.py:TrimmedMean --combiner-options drop=1
fairseq-ensemble fit ... --combiner examples/my_combiner.py:BestPerToken --output best.safetensors
"""

from dataclasses import dataclass

import torch

from fairseq_ensemble import Combiner


class TrimmedMean(Combiner):
    """The average, without the members that rate each token lowest."""

    @dataclass
    class Config:
        drop: int = 1

    def forward(self, log_probs):  # [members, rows, vocabulary] -> [rows, vocabulary]
        kept = max(1, len(log_probs) - self.config.drop)
        return log_probs.topk(kept, dim=0).values.logsumexp(0)


class BestPerToken(Combiner):
    """An average that trusts each member most on the tokens that it recognised best."""

    def fit(self, data):
        support = torch.ones(data.members, data.vocabulary_size)
        for batch in data:
            support.index_add_(1, batch.targets, batch.target_log_probs.exp())
        self.remember(log_trust=(support / support.sum(0)).log())

    def forward(self, log_probs):
        return (self.log_trust[:, None] + log_probs).logsumexp(0)
