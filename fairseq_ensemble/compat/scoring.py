"""fairseq's scorers see references only after the dictionary has mangled them, and its "WER" counts subwords.

Scorers get no utterance id and `wer` cannot be registered again, so our tasks hand their references over here.
`fairseq-generate` builds its scorer from the task's dictionary, which is how the patch knows them from other tasks.
"""

from collections import deque
from typing import Any

from fairseq import scoring
from fairseq.scoring.tokenizer import EvaluationTokenizer

from ..analysis.error_rates import count_errors

_ATTRIBUTE = "fairseq_ensemble_references"
_stock_build_scorer = scoring.build_scorer


def hand_over_references(dictionary: Any) -> deque[str]:
    """A queue for the true text of each sentence, in decoding order. While it is empty, fairseq's own text is used."""
    scoring.build_scorer = _build_scorer
    return vars(dictionary).setdefault(_ATTRIBUTE, deque())


class _ErrorRateScorer(scoring.BaseScorer):
    def __init__(self, cfg: Any) -> None:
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


def _build_scorer(choice: Any, dictionary: Any) -> Any:
    references = getattr(dictionary, _ATTRIBUTE, None)
    if references is None:
        return _stock_build_scorer(choice, dictionary)
    is_wer = getattr(choice, "_name", choice) == "wer"
    scorer = _ErrorRateScorer(choice) if is_wer else _stock_build_scorer(choice, dictionary)
    if hasattr(scorer, "add_string"):
        add = scorer.add_string
        scorer.add_string = lambda rebuilt, hypothesis: add(references.popleft() if references else rebuilt, hypothesis)
    return scorer
