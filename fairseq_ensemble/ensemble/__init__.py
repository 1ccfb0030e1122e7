"""Loading members, and decoding and fitting with them from Python."""

from ..compat.root_logger import import_fairseq_quietly

import_fairseq_quietly()

from ..recordings.transcript import Segment
from ..selection import ScoredText
from .ensemble import Ensemble
from .results import Decoded, Result, System, Word

__all__ = ["Decoded", "Ensemble", "Result", "ScoredText", "Segment", "System", "Word"]
