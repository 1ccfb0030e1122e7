"""A combiner that is replayed as a CUDA graph."""

import copy
import logging
from collections.abc import Callable

import torch
from torch import Tensor

from ..combiners import Combiner
from ..runtime.graphs import bucket_size, capture

logger = logging.getLogger(__name__)


def why_uncapturable(combiner: Combiner, profile: Tensor) -> str | None:
    """Why a combiner cannot be a CUDA graph, if so. It is found out first, as a failed capture can spoil the device."""
    combiner(profile)  # its real errors are the user's to see
    earlier_mode = torch.cuda.get_sync_debug_mode() if profile.is_cuda else None
    try:
        copy.deepcopy(combiner).to("meta")(profile.to("meta"))  # a graph, too, has no values for the host to read
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode("error")
            combiner(profile)
    except Exception as error:  # a user's class can raise anything
        return str(error).partition("\n")[0]
    finally:
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode(earlier_mode)
    return None


class ReplayedCombiner:
    """Runs a combiner as a CUDA graph for each bucket of row counts, or as usual if it cannot be captured."""

    def __init__(self, combiner: Combiner) -> None:
        self._combiner = combiner
        self._buckets: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}
        self.is_captured: bool | None = None  # known after the first call

    def __call__(self, profile: Tensor) -> Tensor:
        if self.is_captured is None:
            reason = why_uncapturable(self._combiner, profile)
            self.is_captured = reason is None
            if reason is not None:
                logger.info("%s runs outside the CUDA graphs: %s", type(self._combiner).__name__, reason)
        if not self.is_captured:
            return self._combiner(profile)
        members, rows, tokens = profile.shape
        if (size := bucket_size(rows)) not in self._buckets:
            with torch.inference_mode(False):  # so that a caller in either mode can fill it
                fixed = torch.zeros(members, size, tokens, device=profile.device).log_softmax(2)
            self._buckets[size] = fixed, capture(lambda: self._combiner(fixed), profile.device)
        buffer, run = self._buckets[size]
        buffer[:, :rows] = profile
        return run()[:rows].clone()
