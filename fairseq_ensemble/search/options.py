"""The search's settings, named as `fairseq-generate`'s flags are, and checked once."""

import math
from dataclasses import dataclass, fields
from typing import Any

from ..errors import EnsembleError
from ..flags import as_flag

BEAM_STOPS = ("stock", "leading", "exact")


@dataclass(frozen=True)
class SearchOptions:
    beam: int = 5
    beam_stop: str | None = None  # one of BEAM_STOPS; by default as suits the members
    nbest: int | None = None  # None asks for no list
    candidates: int | None = None
    max_len_a: float = 0.0
    max_len_b: int = 200
    min_len: int = 1
    match_source_len: bool = False
    lenpen: float = 1.0
    unnormalized: bool = False
    unkpen: float = 0.0
    temperature: float = 1.0
    lm_weight: float = 0.0
    word_bonus: float = 0.0
    prefix_size: int = 0
    no_repeat_ngram_size: int = 0
    sampling: bool = False
    sampling_topk: int = -1
    sampling_topp: float = -1.0
    diverse_beam_groups: int = -1
    diverse_beam_strength: float = 0.5
    diversity_rate: float = -1.0
    constraints: str | None = None
    print_alignment: str | None = None
    score_reference: bool = False
    # fairseq's models read these as they load.
    no_beamable_mm: bool = False
    retain_dropout: bool = False
    retain_dropout_modules: Any = None

    @classmethod
    def of(cls, arguments: object, **overrides: Any) -> "SearchOptions":
        """From fairseq's generation config, or a namespace with only some of its flags."""
        given = {field.name: getattr(arguments, field.name, None) for field in fields(cls)} | overrides
        return cls(**{name: value for name, value in given.items() if value is not None})

    def __post_init__(self) -> None:
        least = dict.fromkeys(("beam", "nbest", "candidates"), 1)
        least |= dict.fromkeys(("max_len_a", "max_len_b", "prefix_size", "no_repeat_ngram_size"), 0)
        for name, bound in least.items():
            if getattr(self, name) is not None and not getattr(self, name) >= bound:
                raise EnsembleError(f"{as_flag(name)} must be at least {bound}, not {getattr(self, name)}.")
        if not math.isfinite(self.lm_weight + self.word_bonus):
            raise EnsembleError("--lm-weight and --word-bonus must be finite numbers.")
        if not self.temperature > 0:
            raise EnsembleError(f"--temperature must be above 0, not {self.temperature}.")
        if self.beam_stop not in (None, *BEAM_STOPS):
            raise EnsembleError(f"Unknown --beam-stop '{self.beam_stop}'. Choose from: {', '.join(BEAM_STOPS)}.")
        if len(strategies := self.strategies) > 1:
            raise EnsembleError(f"{' and '.join(strategies)} are different searches. Give one.")
        if not self.sampling and (self.sampling_topk >= 0 or self.sampling_topp >= 0):
            raise EnsembleError("--sampling-topk and --sampling-topp need --sampling.")
        if self.diverse_beam_groups > 0 and self.beam % self.diverse_beam_groups:
            raise EnsembleError(f"--beam {self.beam} must be a multiple of --diverse-beam-groups.")
        if self.beam_stop not in (None, "stock") and (other := strategies or self.print_alignment):
            flag = other[0] if strategies else "--print-alignment"
            raise EnsembleError(f"--beam-stop {self.beam_stop} is for plain beam search, and {flag} uses fairseq's.")

    @property
    def strategies(self) -> list[str]:
        """The flags that ask for something other than plain beam search."""
        asked = {
            "sampling": self.sampling,
            "diverse_beam_groups": self.diverse_beam_groups > 0,
            "match_source_len": self.match_source_len,
            "diversity_rate": self.diversity_rate > -1,
            "constraints": self.constraints,
        }
        return [as_flag(name) for name, is_asked in asked.items() if is_asked]

    def normalizer_of(self, length: int) -> float:
        """What the total score of this many tokens is divided by."""
        return 1.0 if self.unnormalized else length**self.lenpen
