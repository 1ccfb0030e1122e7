"""A rule that is learned from a file of disputes, with no model running, and then used for decoding:

fairseq-ensemble decode data --ensemble english --gen-subset dev --output dev.jsonl --disputes disputes.jsonl
python examples/my_learned_rule.py disputes.jsonl rule.json
fairseq-ensemble transcribe --combiner examples/my_learned_rule.py:Learned --combiner-options file=rule.json talk.wav
"""

import json
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from fairseq_ensemble import Combiner


def features(dispute):
    """For each alternative: how far each member rates it below its best, its words, and how many wrote it."""
    alternatives = dispute["alternatives"]
    scores = np.array([one["scores"] for one in alternatives], float)  # NaN for a member that gave none
    below_best = np.nan_to_num(scores - scores.max(0)).clip(min=-20)
    counts = [(len(one["text"].split()), len(one["proposers"])) for one in alternatives]
    return np.hstack([below_best, counts])


def learn(disputes_file, rule_file):
    """Fits weights under which an alternative with fewer errors scores higher."""
    differences = []
    for dispute in map(json.loads, Path(disputes_file).read_text().splitlines()):
        rows, errors = features(dispute), np.array([one["errors"] for one in dispute["alternatives"]])
        differences += list(rows[errors.argmin()] - rows[errors > errors.min()])
    both_ways, is_better = np.vstack([differences, np.negative(differences)]), np.repeat([1, 0], len(differences))
    model = LogisticRegression(fit_intercept=False).fit(both_ways, is_better)
    Path(rule_file).write_text(json.dumps(model.coef_[0].tolist()))


class Learned(Combiner):
    """A weighted sum of those features. It is for consensus search, with the members that it was learned on."""

    @dataclass
    class Config:
        file: str  # that `learn` wrote

    takes_context = True

    def __init__(self, config):
        super().__init__(config)
        self.coefficients = json.loads(Path(config.file).read_text())

    def forward(self, log_probs, context):
        scores = torch.zeros_like(log_probs[0])
        for row, dispute in enumerate(context.disputes):
            scores[row, : len(dispute.alternatives)] = torch.from_numpy(features(asdict(dispute)) @ self.coefficients)
        return scores


if __name__ == "__main__":
    learn(*sys.argv[1:])
