"""Selectors choose among finished hypotheses. Nothing here imports fairseq. docs/searches.md describes each."""

from . import methods  # noqa: F401 (importing a selector registers it)
from .base import Pool, ScoredText, Selector, register_selector, selector_names
from .building import build_selector

__all__ = ["Pool", "ScoredText", "Selector", "build_selector", "register_selector", "selector_names"]
