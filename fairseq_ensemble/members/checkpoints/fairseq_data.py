"""The parts of fairseq's data code that its checkpoints need: dictionaries, binarised text and feature transforms."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.data.data_utils import numpy_seed
from fairseq.tasks.translation import load_langpair_dataset

from ...options import Options
from ...support.errors import EnsembleError


class NamedPairs(LanguagePairDataset):
    """Sources that are in memory, with a name for each row in messages."""

    names: list[str]


def read_pairs(
    subset: str, languages: Sequence[str | None], dictionaries: Sequence[Dictionary], longest: int, options: Options
) -> LanguagePairDataset:
    """Reads a binarised subset as `fairseq-generate` does. `languages` and `dictionaries` are source, then target."""
    folder, (source, target) = Path(options.data or ""), languages
    try:
        return load_langpair_dataset(
            str(folder),
            subset,
            source,
            dictionaries[0],
            target,
            dictionaries[1],
            combine=False,
            dataset_impl=options.dataset_impl,
            upsample_primary=-1,
            left_pad_source=options.left_pad_source,
            left_pad_target=False,
            max_source_positions=longest,
            max_target_positions=options.max_target_positions,
            truncate_source=options.truncate_source,
            shuffle=subset != "test",
        )
    except FileNotFoundError:
        raise EnsembleError(f"{folder} has no binarised subset '{subset}' for {source}-{target}.") from None


def rows_in_generate_order(pairs: LanguagePairDataset) -> np.ndarray:
    """fairseq shuffles rows of equal length. This is the order of `fairseq-generate`, with its default seed."""
    with numpy_seed(1):
        return pairs.ordered_indices()
