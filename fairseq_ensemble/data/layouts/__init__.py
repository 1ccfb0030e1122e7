"""Corpora in other toolkits' layouts. A source is one subset, or a folder of several."""

import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from ...support.errors import EnsembleError
from ..manifest import Utterance, prefix_errors, require_new_id
from ..raw_corpora import RawCorpus, choose_subsets
from . import audiofolder, kaldi, lhotse, nemo

logger = logging.getLogger(__name__)

# Each gives a source's subsets by name, with absolute locations. Only those that are iterated over need be valid.
LAYOUTS: dict[str, Callable[[Path], Mapping[str, Iterable[Utterance]]]] = {
    "kaldi": kaldi.find_subsets,
    "nemo": nemo.find_subsets,
    "lhotse": lhotse.find_subsets,
    "audiofolder": audiofolder.find_subsets,
}


def read_layout(layout: str, source: Path, wanted: Sequence[str] | None = None) -> RawCorpus:
    """Reads the wanted subsets, or all."""
    present = LAYOUTS[layout](Path(os.path.abspath(source)))  # noqa: PTH100 (a link keeps its name, and `..` gets one)
    subsets = {name: _checked(present[name], name, source) for name in choose_subsets(present, wanted, source)}
    return RawCorpus(None, subsets)


def _checked(rows: Iterable[Utterance], subset: str, source: Path) -> list[Utterance]:
    utterances: dict[str, Utterance] = {}
    for row in rows:
        row.id, row.speaker = " ".join(row.id.split()), " ".join(row.speaker.split())
        row.text = row.text and " ".join(row.text.split())
        with prefix_errors(row.origin):
            require_new_id(row.id, utterances)
        utterances[row.id] = row
    if not utterances:
        raise EnsembleError(f"{source}: the subset {subset} has no utterances.")
    untranscribed = [row for row in utterances.values() if row.text is None]
    if len(untranscribed) == len(utterances):
        logger.warning("%s has no transcripts. It can be decoded, but not scored or trained on.", subset)
    elif untranscribed:
        first = untranscribed[0]
        raise EnsembleError(f"{first.origin}: '{first.id}' has no transcript, and others do. Add one, or remove it.")
    return list(utterances.values())
