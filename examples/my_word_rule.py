"""A combiner that reads the words at each dispute:

fairseq-ensemble transcribe --combiner examples/my_word_rule.py:KnownWords --combiner-options words=list.txt talk.wav
"""

from dataclasses import dataclass
from pathlib import Path

from fairseq_ensemble import Combiner


class KnownWords(Combiner):
    """The geometric mean, with a penalty for each word that a list lacks."""

    @dataclass
    class Config:
        words: str  # a file with the list
        penalty: float = 3.0  # in nats

    takes_weights = takes_context = True

    def __init__(self, config):
        super().__init__(config)
        self.known = set(Path(config.words).read_text().lower().split())

    def forward(self, log_probs, context):  # [members, disputes, alternatives] -> [disputes, alternatives]
        scores = (self.member_weights(log_probs) * log_probs).sum(0)
        for row, dispute in enumerate(context.disputes if context else ()):
            for column, alternative in enumerate(dispute.alternatives):
                words = [word.strip(".,?!") for word in alternative.text.lower().split()]
                scores[row, column] -= self.config.penalty * sum(word not in self.known for word in words)
        return scores
