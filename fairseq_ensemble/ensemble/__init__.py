"""Loading members, and decoding and fitting with them from Python."""

from ..compat.root_logger import import_fairseq_quietly

import_fairseq_quietly()

from ..engine.results import Alternative, Decoded, Result, Segment, System, Word
from ..explanation import Explanation
from ..selection import ScoredText
from .ensemble import Ensemble

__all__ = ["Alternative", "Decoded", "Ensemble", "Explanation", "Result", "ScoredText", "Segment", "System", "Word"]
