"""`ensemble_translation`: fairseq's binarised text."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.data import Dictionary, data_utils
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from torch import Tensor

from ..data.checkpoints import MemberFile, MemberSettings
from ..data.sampled_dataset import SampledDataset
from ..data.vocabulary import Vocabulary, as_dictionary, read_symbols
from ..errors import EnsembleError
from .base import EnsembleTask
from .config import EnsembleConfig


@dataclass
class EnsembleTranslationConfig(TranslationConfig, EnsembleConfig):
    pass


@register_task("ensemble_translation", dataclass=EnsembleTranslationConfig)
class EnsembleTranslationTask(EnsembleTask, TranslationTask):
    is_speech = False
    default_fit_subset = "valid"
    metric_names = ("bleu", "chrf", "wer")

    def __init__(self, cfg: Any, src_dict: Dictionary, tgt_dict: Dictionary, member_files: list[MemberFile]) -> None:
        super().__init__(cfg, src_dict, tgt_dict)
        self.member_files = member_files
        self.vocabulary = Vocabulary(list(tgt_dict.symbols))
        self.settings = MemberSettings(self.vocabulary, source_symbols=list(src_dict.symbols))
        for file in member_files:
            self.describe_input(file)
        self.check_members()

    @classmethod
    def setup_task(cls, cfg: Any, **_: Any) -> "EnsembleTranslationTask":
        files = cls.read_member_files(cfg)
        source, target = _find_symbols(cfg, files)
        return cls(cfg, as_dictionary(source), as_dictionary(target), files)

    def describe_input(self, file: MemberFile) -> dict[str, Any]:
        return {"source_order": file.token_order(self.settings.source_symbols or [], side="encoder")}

    def reference(self, dataset: Any, index: int) -> tuple[str, str]:
        target = dataset[index]["target"]
        if target is None:
            return str(index), ""
        return str(index), self.vocabulary.dictionary.string(target, self.cfg.post_process, escape_unk=True)

    def describe_data(self, dataset: Any) -> object:
        return [(dataset[row]["source"].tolist(), self.reference(dataset, row)) for row in range(len(dataset))]

    def detokenize(self, tokens: Tensor) -> str:
        return data_utils.post_process(super().detokenize(tokens), self.cfg.post_process)

    def explain_too_long(self, dataset: Any, index: int, max_positions: Any) -> str:
        return (
            "Sentence {} has {} source and {} target tokens; the limits are {} and {}. Split or remove it, or "
            "raise --max-source-positions or --max-target-positions if the members allow."
        ).format(index + 1, *dataset.size(index), *max_positions)

    def load_dataset(self, split: str, epoch: int = 1, combine: bool = False, **options: Any) -> None:
        try:
            super().load_dataset(split, epoch, combine, **options)
        except FileNotFoundError:
            raise EnsembleError(
                f"{self.cfg.data} has no binarised subset '{split}' for {self.cfg.source_lang}-{self.cfg.target_lang}."
            ) from None
        rows = self.resampled_rows(split, map(str, range(len(self.datasets[split]))))
        if rows is not None:
            self.datasets[split] = SampledDataset(self.datasets[split], rows)


def _find_symbols(cfg: Any, files: list[MemberFile]) -> tuple[list[str], list[str]]:
    """The data folder's dictionaries, by which its text was binarised; without them, those stored in a member."""
    folder = Path(utils.split_paths(cfg.data or "")[0])
    if not (cfg.source_lang and cfg.target_lang):
        stored = [(file.task_config.get("source_lang"), file.task_config.get("target_lang")) for file in files]
        inferred = [data_utils.infer_language_pair(folder)] if folder.is_dir() else []
        cfg.source_lang, cfg.target_lang = next((pair for pair in inferred + stored if all(pair)), (None, None))
    paths = [folder / f"dict.{language}.txt" for language in (cfg.source_lang, cfg.target_lang)]
    if all(path.is_file() for path in paths):
        return read_symbols(paths[0]), read_symbols(paths[1])
    for file in files:
        if file.settings is not None and file.settings.source_symbols is not None:
            return file.settings.source_symbols, file.settings.vocabulary.symbols
    raise EnsembleError(
        f"Cannot find the dictionaries {paths[0]} and {paths[1].name}. Give the folder that fairseq-preprocess "
        "wrote, with --source-lang and --target-lang."
    )
