"""Loading members, and decoding and fitting with them from Python."""

from .ensemble import Ensemble
from .results import Result, System

__all__ = ["Ensemble", "Result", "System"]
