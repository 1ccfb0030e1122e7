"""Text as `fairseq-preprocess` writes it, for fairseq's translation models.

Only this kind of corpus needs fairseq, so its datasets are imported on use.
"""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from ...data.checkpoints import MemberFile
from ...data.sentences import Sentence
from ...data.vocabulary import EOS, PAD, Vocabulary, read_symbols
from ...options import Options
from ...search.sources import Sources
from ...support.errors import EnsembleError
from ...support.fairseq_extra import require_fairseq
from .base import Corpus, TextCodec

Pairs: TypeAlias = Any  # fairseq's LanguagePairDataset, which has the methods of our Dataset
_BINARIZED_NAME = re.compile(r"[^.]*\.([^.-]*)-([^.-]*)\.")  # as in train.de-en.de.bin


class BinarizedText(Corpus[str, Pairs]):
    """The corpus of fairseq's translation models: token ids, with a dictionary for each side."""

    tokenizer: Vocabulary

    def _choose_tokenizer(self) -> Vocabulary:
        require_fairseq("Binarised text")
        from ...members.checkpoints.fairseq_data import as_dictionary

        files = [spec.location.checkpoint for spec in self.specs if spec.location.checkpoint is not None]
        folder = self.root if self.options.data else None
        self.languages = find_languages(self.root, self.options.source_lang, self.options.target_lang, files)
        self.source_symbols, symbols = find_symbols(folder, self.languages, files)
        self.language = self.languages[1]
        self.source_dictionary, self.target_dictionary = as_dictionary(self.source_symbols), as_dictionary(symbols)
        return Vocabulary(symbols)

    def dataset(self, subset: str) -> Pairs:
        from ...members.checkpoints.fairseq_data import read_pairs

        longest = self.options.max_source_positions or self.longest_source
        dictionaries = self.source_dictionary, self.target_dictionary
        return read_pairs(subset, self.languages, dictionaries, longest, self.options)

    def ordered_rows(self, dataset: Pairs) -> np.ndarray:
        from ...members.checkpoints.fairseq_data import rows_in_generate_order

        return rows_in_generate_order(dataset)

    def sentences(self, subset: str) -> list[Sentence]:
        """A subset's sentences, as tokens with spaces between."""
        pairs = self.dataset(subset)
        return [
            Sentence(
                str(row),
                self.source_dictionary.string(pairs.src[row]),
                None if pairs.tgt is None else self.target_dictionary.string(pairs.tgt[row], escape_unk=True),
                f"{self.root}, sentence {row + 1} of {subset}",
            )
            for row in range(len(pairs))
        ]

    def dataset_of(self, named: Sequence[tuple[str, str]], constraints: Tensor | None = None) -> Pairs:
        from ...members.checkpoints.fairseq_data import NamedPairs

        sources = [torch.tensor([*map(self.source_dictionary.index, text.split()), EOS]) for _, text in named]
        options = {"tgt_dict": self.target_dictionary, "left_pad_source": self.options.left_pad_source}
        pairs = NamedPairs(sources, list(map(len, sources)), self.source_dictionary, constraints=constraints, **options)
        pairs.names = [name for name, _ in named]
        return pairs

    def sources(self, sample: dict[str, Any]) -> Sources:
        tokens, symbols = sample["net_input"]["src_tokens"], self.source_dictionary.symbols
        items = [" ".join(symbols[token] for token in row if token not in (PAD, EOS)) for row in tokens.tolist()]
        return Sources(items, sample["net_input"]["src_lengths"], "binarized", tokens=tokens)

    def reference(self, dataset: Pairs, row: int) -> tuple[str, str]:
        target = dataset[row]["target"]
        if target is None:
            return str(row), ""
        return str(row), self.target_dictionary.string(target, self.options.post_process, escape_unk=True)

    def source_texts(self, dataset: Pairs) -> list[str]:
        return [
            self.source_dictionary.string(dataset.src[row], self.options.post_process) for row in range(len(dataset))
        ]

    def describe_data(self, dataset: Pairs) -> object:
        return [(dataset[row]["source"].tolist(), self.reference(dataset, row)) for row in range(len(dataset))]

    def _build_codec(self) -> TextCodec:
        return TextCodec(self.tokenizer, self.options.post_process)

    def limits_in_batches(self, limits: tuple[int, int], max_tokens: int | None) -> tuple[int, int]:
        """A pair counts as its longer side."""
        return min(limits[0], max_tokens or limits[0]), min(limits[1], max_tokens or limits[1])

    def check_search(self, search: Options) -> None:
        """Every flag has a meaning here."""

    def explain_too_long(self, dataset: Pairs, row: int, limits: tuple[int, int]) -> str:
        return explain_long_sentence(dataset, row, limits)


def explain_long_sentence(dataset: Pairs, row: int, limits: tuple[int, int]) -> str:
    """The message that refuses a sentence pair beyond the limits."""
    name = dataset.names[row] if hasattr(dataset, "names") else f"Sentence {row + 1}"
    return (
        "{} has {} source and {} target tokens; the limits are {} and {}. Split or remove it, or raise "
        "--max-tokens, --max-source-positions or --max-target-positions if the members allow."
    ).format(name, *dataset.size(row), *limits)


def find_languages(
    folder: Path, source: str | None, target: str | None, files: Sequence[MemberFile] = ()
) -> tuple[str | None, str | None]:
    """The source and target languages: as given, or as the folder's files are named, or as a member was trained."""
    names = (_BINARIZED_NAME.match(path.name) for path in (folder.iterdir() if folder.is_dir() else ()))
    inferred = [(match[1], match[2]) for match in names if match][:1]
    stored = [(file.task_config.get("source_lang"), file.task_config.get("target_lang")) for file in files]
    pairs = [(source, target), *inferred, *stored]
    matching = (pair for pair in pairs if all(pair) and source in (None, pair[0]) and target in (None, pair[1]))
    return next(matching, (source, target))


def find_symbols(
    folder: Path | None, languages: tuple[str | None, str | None], files: Sequence[MemberFile] = ()
) -> tuple[list[str], list[str]]:
    """The data folder's dictionaries, by which its text was binarised; without them, those stored in a member."""
    paths = [(folder or Path()) / f"dict.{language}.txt" for language in languages]
    if all(path.is_file() for path in paths):
        return read_symbols(paths[0]), read_symbols(paths[1])
    for file in files:
        if file.settings is not None and file.settings.source_symbols is not None:
            return file.settings.source_symbols, file.settings.vocabulary.symbols
    remedy = "Give the folder that fairseq-preprocess wrote"
    if folder is None:
        raise EnsembleError(f"{files[0].path if files else 'The model'} holds no dictionaries. {remedy} as --data.")
    remedy += ", with --source-lang and --target-lang."
    if not all(languages):
        raise EnsembleError(f"Cannot tell the languages of {folder}. {remedy}")
    raise EnsembleError(f"Cannot find the dictionaries {paths[0]} and {paths[1].name}. {remedy}")
