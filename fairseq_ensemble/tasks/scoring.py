"""fairseq's scorers see references only after the dictionary has mangled them, and its "WER" counts subwords.

Scorers get no utterance id and `wer` cannot be registered again. So our tasks replace fairseq's `build_scorer`,
and the replacement recognises their calls by the dictionary that `fairseq-generate` builds it with.
"""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fairseq import scoring
from fairseq.data import Dictionary
from fairseq.scoring.tokenizer import EvaluationTokenizer

from ..analysis.error_rates import count_errors
from ..analysis.normalizers import Normalizer

_stock_build_scorer = scoring.build_scorer


@dataclass
class Scoring:
    """How one of our tasks wants `fairseq-generate` to score its output."""

    dictionary: Dictionary
    normalize: Normalizer
    by_words: bool  # whether `--scoring bleu`, which counts tokens, must count words instead
    bleu_tokenizer: str  # in place of fairseq's default
    references: deque[str] = field(default_factory=deque)  # in decoding order; while empty, fairseq's own serve

    def install(self) -> None:
        """Has fairseq build its scorers through this object from now on."""
        scoring.build_scorer = self._build_scorer

    def _build_scorer(self, choice: Any, dictionary: Dictionary) -> object:
        name = getattr(choice, "_name", choice)
        if dictionary is not self.dictionary or (name == "bleu" and not self.by_words):
            return _stock_build_scorer(choice, dictionary)
        if name == "sacrebleu" and str(choice.sacrebleu_tokenizer) == "13a":
            choice.sacrebleu_tokenizer = self.bleu_tokenizer
        scorer = _ErrorRateScorer(choice) if name == "wer" else _stock_build_scorer(choice, dictionary)
        add = _word_bleu_adder(scorer) if name == "bleu" else getattr(scorer, "add_string", None)

        def add_string(fairseq_reference: str, hypothesis: str) -> None:
            assert add is not None
            reference = self.references.popleft() if self.references else fairseq_reference
            add(self.normalize(reference), self.normalize(hypothesis))

        if add is not None:
            scorer.add_string = add_string
        return scorer


def _word_bleu_adder(scorer: "scoring.bleu.Scorer") -> Callable[[str, str], None]:
    words = Dictionary()
    return lambda reference, hypothesis: scorer.add(words.encode_line(reference), words.encode_line(hypothesis))


class _ErrorRateScorer(scoring.BaseScorer):
    def __init__(self, cfg: object) -> None:
        super().__init__(cfg)
        self._normalize = EvaluationTokenizer(
            tokenizer_type=getattr(cfg, "wer_tokenizer", "none"),
            lowercase=getattr(cfg, "wer_lowercase", False),
            punctuation_removal=getattr(cfg, "wer_remove_punct", False),
            character_tokenization=getattr(cfg, "wer_char_level", False),
        ).tokenize

    def score(self, characters: bool = False) -> float:
        references, hypotheses = ([self._normalize(text) for text in texts] for texts in (self.ref, self.pred))
        return 100 * count_errors(references, hypotheses, characters).rate

    def result_string(self) -> str:
        if not any(map(str.strip, self.ref)):
            return "WER: undefined, because every reference is empty"
        return f"WER: {self.score():.2f} CER: {self.score(characters=True):.2f}"
