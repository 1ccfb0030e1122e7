"""Loading members, and decoding and fitting with them from Python."""

from ..adaptation.run import Adaptation
from ..engine.results import Alternative, Decoded, Result, Segment, System, Word
from ..selection import ScoredText
from .ensemble import Ensemble
from .explanation import Explanation

__all__ = [
    "Adaptation",
    "Alternative",
    "Decoded",
    "Ensemble",
    "Explanation",
    "Result",
    "ScoredText",
    "Segment",
    "System",
    "Word",
]
