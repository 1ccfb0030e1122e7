"""Plain text for members that have a tokenizer of their own: its files, and its batches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..support.errors import EnsembleError
from .datasets import Dataset, pad_tokens
from .tables import read_table, read_text, split_lines
from .vocabulary import PAD, SPECIAL_SYMBOLS


@dataclass(slots=True)
class Sentence:
    """A line to translate, with its reference `text` if there is one."""

    id: str
    source: str
    text: str | None = None
    origin: str = ""  # the file and line, for messages


def read_sentences(folder: Path, subset: str, source_lang: str | None, target_lang: str | None) -> list[Sentence]:
    """Reads a subset from `SUBSET.tsv`, or from parallel files `SUBSET.LANG` or `SUBSET.SOURCE-TARGET.LANG`."""
    table = folder / f"{subset}.tsv"
    stems = [f"{subset}.{source_lang}-{target_lang}", f"{subset}.{target_lang}-{source_lang}", subset]
    stem = next((stem for stem in stems if (folder / f"{stem}.{source_lang}").is_file()), None)
    if stem is not None:
        sentences = _read_parallel(folder / f"{stem}.{source_lang}", folder / f"{stem}.{target_lang}")
    elif table.is_file():
        sentences = []
        for index, (line, row) in enumerate(read_table(table, ["src_text"])):
            source, text = " ".join(row["src_text"].split()), row.get("tgt_text")
            text = text and " ".join(text.split())
            sentences.append(Sentence(row.get("id") or str(index), source, text, f"{table}, line {line}"))
    else:
        raise EnsembleError(
            f"{folder} has no plain text for the subset '{subset}'. Pretrained members read {table.name} with the "
            f"columns src_text and tgt_text, or {subset}.{source_lang or 'LANG'} as named by --source-lang."
        )
    if not sentences:
        raise EnsembleError(f"The subset '{subset}' in {folder} is empty.")
    return sentences


def _read_parallel(source_path: Path, target_path: Path) -> list[Sentence]:
    sources = split_lines(read_text(source_path))
    targets = split_lines(read_text(target_path)) if target_path.is_file() else [None for _ in sources]
    if len(sources) != len(targets):
        raise EnsembleError(f"{source_path} has {len(sources)} lines, but {target_path} has {len(targets)}.")
    return [
        Sentence(str(row), source, target, f"{source_path}, line {row + 1}")
        for row, (source, target) in enumerate(zip(sources, targets, strict=True))
    ]


def pack_text(text: str) -> Tensor:
    """Packs a text's bytes as ids above the special tokens, because `fairseq-interactive` forwards only tensors."""
    return torch.tensor(list(text.encode(errors="replace")), dtype=torch.long) + len(SPECIAL_SYMBOLS)


def unpack_text(row: Tensor) -> str:
    """The text that `pack_text` packed, from a row that may be padded."""
    return bytes((row[row != PAD] - len(SPECIAL_SYMBOLS)).tolist()).decode()


class SentenceDataset(Dataset):
    """Batches of packed text. `sizes` are the sources' lengths in the members' tokens; `encode` tokenizes a target."""

    def __init__(
        self,
        sentences: Sequence[Sentence],
        sizes: Sequence[int],
        encode: Callable[[str], Tensor],
        constraints: Tensor | None = None,
    ) -> None:
        self.sentences, self.sizes = sentences, np.array(sizes, dtype=np.int64)
        self._targets = [None if sentence.text is None else encode(sentence.text) for sentence in sentences]
        self._constraints = constraints

    def __getitem__(self, index: int) -> int:
        return index

    def collater(self, samples: Sequence[int]) -> dict[str, object]:
        if not samples:
            return {}
        rows = list(map(int, samples))
        sources = pad_tokens([pack_text(self.sentences[row].source) for row in rows])
        targets = [target for row in rows if (target := self._targets[row]) is not None]
        batch = {
            "id": torch.tensor(rows),
            "nsentences": len(rows),
            "net_input": {"src_tokens": sources, "src_lengths": torch.from_numpy(self.sizes[rows])},
            "target": pad_tokens(targets) if targets else None,
        }
        if self._constraints is not None:
            batch["constraints"] = self._constraints[rows]
        return batch

    def size(self, index: int) -> tuple[int, int]:
        target = self._targets[index]
        return self.num_tokens(index), 0 if target is None else len(target)
