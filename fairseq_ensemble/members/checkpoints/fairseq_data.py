"""The parts of fairseq's data code that its checkpoints need: dictionaries, binarised text and feature transforms."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from fairseq.data import Dictionary, LanguagePairDataset
from fairseq.data.audio.feature_transforms import AUDIO_FEATURE_TRANSFORM_REGISTRY, CompositeAudioFeatureTransform
from fairseq.data.data_utils import numpy_seed
from fairseq.tasks.translation import load_langpair_dataset

from ...data.folder import DataFolder
from ...options import Options
from ...support.errors import EnsembleError


def as_dictionary(symbols: Sequence[str], cls: type[Dictionary] = Dictionary) -> Dictionary:
    """Builds a fairseq dictionary from all its symbols, the four special ones included."""
    dictionary = cls()
    for symbol in symbols[dictionary.nspecial :]:
        dictionary.add_symbol(symbol, overwrite=True)
    return dictionary


def stock_transform(folder: DataFolder, subset: str) -> Callable[[np.ndarray], np.ndarray] | None:
    """The feature transforms that stock fairseq applies to a held-out subset, as one function."""
    transforms = []
    for name, settings in folder.stock_transforms(subset):
        if name not in AUDIO_FEATURE_TRANSFORM_REGISTRY:
            known = ", ".join(AUDIO_FEATURE_TRANSFORM_REGISTRY)
            raise EnsembleError(f"{folder.config_path} names the transform '{name}'. fairseq has: {known}.")
        transforms.append(AUDIO_FEATURE_TRANSFORM_REGISTRY[name].from_config_dict(settings))
    return CompositeAudioFeatureTransform(transforms) if transforms else None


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
