"""A sample of a fairseq dataset's rows."""

from typing import Any

import numpy as np
from fairseq.data import BaseWrapperDataset, FairseqDataset


class SampledDataset(BaseWrapperDataset):
    """Some rows of a fairseq dataset, which may repeat. They keep their ids."""

    def __init__(self, dataset: FairseqDataset, rows: np.ndarray) -> None:
        super().__init__(dataset)
        self._rows = rows

    def ordered_indices(self) -> np.ndarray:
        indices = self.dataset.ordered_indices()
        return indices.repeat(np.bincount(self._rows, minlength=len(self.dataset))[indices])

    def filter_indices_by_size(self, indices: np.ndarray, max_sizes: tuple[int, int]) -> tuple[np.ndarray, list[int]]:
        return self.dataset.filter_indices_by_size(indices, max_sizes)

    def __getattr__(self, name: str) -> Any:
        """Forwards the wrapped dataset's other attributes, such as the rows' names and texts."""
        if name == "dataset":  # while unpickling
            raise AttributeError(name)
        return getattr(self.dataset, name)
