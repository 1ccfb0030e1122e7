"""From a decision profile to one distribution. This package imports torch, and never fairseq."""

# Importing a rule's module registers it, and `fairseq-ensemble combiners` lists them in this order.
from . import fixed_rules, votes, reliable, specialist, weighted, log_linear, templates, label_counts  # isort: skip
from . import stacking, mixture_of_experts, corrected_product  # isort: skip
from .base import Combiner, combiner_names, register_combiner
from .building import build_combiner
from .context import Context, Dispute, DisputeAlternative
from .fit_data import FitData, ProfileBatch
from .state import save_combiner

__all__ = [
    "Combiner",
    "Context",
    "Dispute",
    "DisputeAlternative",
    "FitData",
    "ProfileBatch",
    "build_combiner",
    "combiner_names",
    "register_combiner",
    "save_combiner",
]
