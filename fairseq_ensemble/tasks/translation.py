"""`ensemble_translation`: fairseq's binarised text, or plain text for pretrained members."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary, FairseqDataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from omegaconf import DictConfig
from torch import Tensor

from ..data.checkpoints import MemberSettings
from ..data.datasets import Dataset, SampledDataset
from ..data.vocabulary import EOS, PAD, Vocabulary
from ..engine.corpora import BinarizedText, Corpus
from ..engine.corpora.binarized import explain_long_sentence, find_languages, find_symbols
from ..engine.spec import EnsembleSpec
from ..members.checkpoints.fairseq_data import as_dictionary
from ..support.arguments import split_paths
from ..support.errors import EnsembleError
from ..training.distillation import TeacherInputs
from .adapters import PlainSourceDictionary
from .base import EnsembleTask, TaskDataset, for_fairseq
from .config import EnsembleConfig, config_of_options


@dataclass
class EnsembleTranslationConfig(config_of_options("text"), TranslationConfig, EnsembleConfig):  # type: ignore[misc]
    """The translation task's flags."""


@register_task("ensemble_translation", dataclass=EnsembleTranslationConfig)
class EnsembleTranslationTask(EnsembleTask, TranslationTask):
    """Trains one translation member, or decodes text with an ensemble."""

    reads = "text"
    config_class = EnsembleTranslationConfig

    def __init__(
        self, cfg: TranslationConfig, src_dict: Dictionary, tgt_dict: Dictionary, spec: EnsembleSpec | None = None
    ) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.set_ensemble(spec)
        self.settings = MemberSettings(Vocabulary(list(tgt_dict.symbols)), source_symbols=list(src_dict.symbols))
        self._lines_read = 0

    @classmethod
    def setup_task(cls, cfg: DictConfig, **_: object) -> "EnsembleTranslationTask":
        spec = cls.spec_from_config(cfg)
        if spec is None:
            folder = Path(next(iter(split_paths(cfg.data)), ""))
            cfg.source_lang, cfg.target_lang = languages = find_languages(folder, cfg.source_lang, cfg.target_lang)
            return cls(cfg, *map(as_dictionary, find_symbols(folder, languages)))
        # Copies of the dictionaries, because fairseq-generate adds words to them.
        if not isinstance(spec.corpus, BinarizedText):
            return cls(cfg, PlainSourceDictionary(), as_dictionary(spec.symbols), spec)
        cfg.source_lang, cfg.target_lang = spec.corpus.languages
        return cls(cfg, as_dictionary(spec.corpus.source_dictionary.symbols), as_dictionary(spec.symbols), spec)

    def explain_too_long(self, dataset: FairseqDataset, row: int, limits: tuple[int, int]) -> str:
        return explain_long_sentence(dataset, row, limits)

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **options: object) -> None:
        if self.spec is not None:
            self.load_members_dataset(self.spec, split)
            return
        try:
            super().load_dataset(split, epoch, combine, **options)
        except FileNotFoundError:
            pair = f"{self.cfg.source_lang}-{self.cfg.target_lang}"
            raise EnsembleError(f"{self.cfg.data} has no binarised subset '{split}' for {pair}.") from None
        rows = self.resampled_rows(split, map(str, range(len(self.datasets[split]))))
        if rows is not None:
            self.datasets[split] = TaskDataset(SampledDataset(self.datasets[split], rows))

    def teacher_inputs(self, sample: dict[str, Any], corpus: Corpus) -> TeacherInputs:
        padded, symbols = sample["net_input"]["src_tokens"].cpu().numpy(), self.src_dict.symbols
        sources = [row[kept] for row, kept in zip(padded, (padded != PAD) & (padded != EOS), strict=True)]

        def dataset_of(rows: list[int]) -> Dataset:
            texts = (" ".join(symbols[token] for token in sources[row]) for row in rows)
            return corpus.dataset_of([(f"The training sentence '{text[:40]}'", text) for text in texts])

        return TeacherInputs([source.tobytes() for source in sources], dataset_of)

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: object) -> tuple[list[Any], list[int]]:
        if not isinstance(self.src_dict, PlainSourceDictionary):
            return super().get_interactive_tokens_and_lengths(lines, encode_fn)
        return lines, [len(line) for line in lines]

    def build_dataset_for_inference(
        self, src_tokens: list[str | Tensor], src_lengths: list[int], constraints: Tensor | None = None
    ) -> FairseqDataset:
        if self.spec is None:
            return super().build_dataset_for_inference(src_tokens, src_lengths, constraints)
        texts = [source if isinstance(source, str) else self.src_dict.string(source) for source in src_tokens]
        named = [(f"Line {number}", text) for number, text in enumerate(texts, self._lines_read + 1)]
        self._lines_read += len(texts)  # fairseq-interactive gives a few lines at a time
        dataset = self.spec.corpus.dataset_of(named, constraints)
        self.spec.corpus.warn_of_unknown_lines(named)
        return for_fairseq(dataset)
