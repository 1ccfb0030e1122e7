"""`ensemble_speech_to_text`: fairseq's speech manifests, with a feature for each member."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Optional

from fairseq.data import Dictionary
from fairseq.tasks import register_task
from omegaconf import II, OmegaConf
from torch import Tensor

from ..compat.speech_attention import report_attention
from ..compat.speech_padding import mask_padding
from ..data.audio_files import file_of, measure_frames
from ..data.augmentation import Augmentation
from ..data.checkpoints import MemberFile, MemberSettings
from ..data.feature_source import FeatureSource
from ..data.folder import DEFAULT_CONFIG, DataFolder
from ..data.manifest import Utterance
from ..data.speech_dataset import SpeechDataset
from ..data.vocabulary import as_dictionary
from ..errors import EnsembleError
from ..features import FEATURES, FeatureConfig, FrontEnd
from ..flags import flag
from .base import EnsembleTask
from .config import EnsembleConfig

DEFAULT_JOINT_CTC_WEIGHT = 0.5


@dataclass
class EnsembleSpeechConfig(EnsembleConfig):
    data: Optional[str] = flag(None, "the folder of manifests")
    config_yaml: str = flag(DEFAULT_CONFIG, "the config file in that folder")
    max_source_positions: int = flag(6000, "the most frames in an utterance, at 100 a second")
    max_target_positions: int = flag(1024, "the most tokens in a transcript")
    feature: str = flag("mel", f"training: the member's input, one of {', '.join(FEATURES)}")
    feature_bins: int = flag(80, "training: the width of that feature")
    subspace_bins: int = flag(0, "training: read only this many of those bins, chosen at random by --seed")
    sample_rate: int = flag(16_000, "training: audio is resampled to this rate")
    speed_perturb: str = flag("1.0", "training: speeds to draw from for each utterance, as in 0.9,1.0,1.1")
    spec_augment: str = flag("ss", "training: none, lb, ld, sm, ss, or five numbers (see docs/training.md)")
    feature_cache: Optional[str] = flag(
        None, "training: where to keep features (default: DATA/feature-cache), or 'off'"
    )

    train_subset: str = II("dataset.train_subset")
    save_dir: str = II("checkpoint.save_dir")


@register_task("ensemble_speech_to_text", dataclass=EnsembleSpeechConfig)
class EnsembleSpeechTask(EnsembleTask):
    is_speech = True
    default_fit_subset = "dev"
    metric_names = ("wer", "cer")

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self.folder = DataFolder(Path(cfg.data or ""), cfg.config_yaml)
        self.member_files = self.read_member_files(cfg)
        stored = [file.settings for file in self.member_files if file.settings is not None]
        self._has_stock_members = len(stored) < len(self.member_files)
        # A stock member has no dictionary but the folder's.
        self.vocabulary = stored[0].vocabulary if stored and not self._has_stock_members else self.folder.vocabulary()
        self._dictionary = as_dictionary(self.vocabulary.symbols)  # a copy, because fairseq-generate adds words to it
        if not self.member_files:
            feature = FeatureConfig(cfg.feature, cfg.sample_rate, cfg.feature_bins)
            feature = feature.with_random_subspace(cfg.subspace_bins, cfg.seed) if cfg.subspace_bins else feature
            self.settings = MemberSettings(self.vocabulary, feature=feature)
            self._refuse_to_resume_another_member()
        self.features = self._build_features(cfg.gen_subset)
        self._models_built = 0
        self.check_members()

    def _refuse_to_resume_another_member(self) -> None:
        last = Path(self.cfg.save_dir) / "checkpoint_last.pt"
        earlier = MemberFile(last).settings if last.is_file() else None
        if earlier is not None and earlier.feature != self.settings.feature:
            raise EnsembleError(
                f"{last} was trained on {earlier.feature}, and this run asks for {self.settings.feature}. "
                "Give each member its own --save-dir."
            )

    def _feature_of(self, file: MemberFile | None) -> FeatureConfig:
        settings = self.settings if file is None else file.settings
        if settings is not None and settings.feature is not None:
            return settings.feature
        assert file is not None  # a member in training always has a feature
        rate = self.folder.config.get("sample_rate", 16_000)
        return FeatureConfig("fbank", rate, file.model_config.get("input_feat_per_channel", 80), "data_config")

    def _build_features(self, subset: str) -> FeatureSource:
        features = [self._feature_of(file) for file in self.member_files] or [self._feature_of(None)]
        front_end = FrontEnd(features, self.folder.stock_transform(subset) if self._has_stock_members else None)
        cache = None
        if not self.member_files and self.cfg.feature_cache != "off":
            cache = Path(self.cfg.feature_cache or self.folder.root / "feature-cache")
        return FeatureSource(front_end, self.folder.config.get("stored_feature", "fbank"), cache)

    def describe_input(self, file: MemberFile) -> dict[str, Any]:
        return {"columns": self.features.front_end.columns[self._feature_of(file)]}

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        # fairseq builds the members in the order of --path.
        file = self.member_files[self._models_built % len(self.member_files)] if self.member_files else None
        self._models_built += 1
        self.input_width = self._feature_of(file).width
        if file is None:
            self._complete_model_config(cfg)
        model = super().build_model(cfg, from_checkpoint)
        mask_padding(model)
        report_attention(model)
        if file is None:
            self._store_ctc_weight(has_head=getattr(model.encoder, "ctc_proj", None) is not None)
        return model

    def _complete_model_config(self, cfg: Any) -> None:
        """Fill in what depends on the task or the criterion. It is saved with the model."""
        if isinstance(cfg, Namespace) or "input_feat_per_channel" in cfg:
            cfg.input_feat_per_channel, cfg.input_channels = self.input_width, 1
        elif "ctc_head" in cfg and cfg.ctc_head is None:
            cfg.ctc_head = bool(OmegaConf.select(cfg._get_root(), "criterion.ctc_weight"))

    def _store_ctc_weight(self, has_head: bool) -> None:
        given = self.cfg.joint_ctc_weight
        if given and not has_head:
            raise EnsembleError(
                "--joint-ctc-weight needs a CTC head. Train with --criterion label_smoothed_cross_entropy_with_ctc."
            )
        self.settings.joint_ctc_weight = DEFAULT_JOINT_CTC_WEIGHT * has_head if given is None else given

    def load_dataset(self, split: str, combine: bool = False, task_cfg: Any = None, **_: Any) -> None:
        is_training = not self.member_files
        utterances = self.folder.utterances(split, trusted_frames=self.cfg.max_source_positions if is_training else 0)
        if is_training and utterances[0].text is None:
            raise EnsembleError(f"The manifest '{split}' has no tgt_text column, which training needs.")
        if (rows := self.resampled_rows(split, (utterance.id for utterance in utterances))) is not None:
            utterances = [utterances[row] for row in rows]
        augmentation = None
        if is_training and split == self.cfg.train_subset:
            augmentation = Augmentation.parse(self.cfg.speed_perturb, self.cfg.spec_augment, self.cfg.seed)
        self.datasets[split] = self._decoding = self.build_dataset(utterances, split, augmentation=augmentation)

    def build_dataset(self, utterances: list[Utterance], subset: str, **options: Any) -> SpeechDataset:
        # Only stock members' transforms can depend on the subset.
        is_shared = subset == self.cfg.gen_subset or not self._has_stock_members
        features = self.features if is_shared else self._build_features(subset)
        features(utterances[0])  # stored features of the wrong kind are refused before any work starts
        tagged = bool(self.folder.config.get("prepend_tgt_lang_tag"))
        return SpeechDataset(utterances, features, self.vocabulary, language_tags=tagged, **options)

    def dataset_of(self, matrices: Sequence[tuple[str, Tensor]]) -> SpeechDataset:
        """A dataset of named feature matrices that are already in memory."""
        utterances = [Utterance(str(row), name, len(matrix)) for row, (name, matrix) in enumerate(matrices)]
        return SpeechDataset(utterances, lambda utterance, _: matrices[int(utterance.id)][1], self.vocabulary)

    def describe_data(self, dataset: Any) -> object:
        stats = [file_of(utterance.audio).stat() for utterance in dataset.utterances]
        return dataset.utterances, [(stat.st_size, stat.st_mtime_ns) for stat in stats], self.folder.config

    def get_batch_iterator(self, dataset: Any, **options: Any) -> Any:
        # An utterance longer than a batch would fail an assertion in fairseq, which names no row.
        if options.get("max_positions") and options.get("max_tokens"):
            frames, tokens = options["max_positions"]
            options["max_positions"] = (min(frames, options["max_tokens"]), tokens)
        return super().get_batch_iterator(dataset, **options)

    def explain_too_long(self, dataset: Any, index: int, max_positions: Any) -> str:
        (frames, tokens), utterance = dataset.size(index), dataset.utterances[index]
        return (
            f"{utterance.origin or utterance.audio}: '{utterance.id}' has {frames} frames and {tokens} tokens; "
            f"the limits are {max_positions[0]} and {max_positions[1]}. Remove the row, or raise "
            "--max-source-positions, --max-tokens or --max-target-positions."
        )

    def build_search(self, engine: Any, rule: Any, args: Any, allowed_tokens: Any = None, **options: Any) -> Any:
        for unsupported in ("match_source_len", "replace_unk"):
            if getattr(args, unsupported, None):
                raise EnsembleError(f"--{unsupported.replace('_', '-')} has no meaning for speech input.")
        return super().build_search(engine, rule, args, allowed_tokens, **options)

    def inference_step(self, generator: Any, models: Any, sample: dict[str, Any], **options: Any) -> Any:
        if self.member_files and sample.get("target") is not None:
            self.references.extend(self._decoding.utterances[index].text or "" for index in sample["id"].tolist())
        return super().inference_step(generator, models, sample, **options)

    def reference(self, dataset: Any, index: int) -> tuple[str, str]:
        return dataset.utterances[index].id, dataset.utterances[index].text or ""

    @cached_property
    def hidden_tokens(self) -> set[int]:
        return {index for index, symbol in enumerate(self.vocabulary.symbols) if symbol.startswith("<lang:")}

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: Any) -> tuple[list[str], list[int]]:
        return lines, [measure_frames(line) for line in lines]

    def build_dataset_for_inference(self, src_tokens: list[str], src_lengths: list[int], **options: Any) -> Any:
        utterances = [Utterance(path, path, frames) for path, frames in zip(src_tokens, src_lengths, strict=True)]
        return self.build_dataset(utterances, self.cfg.gen_subset, **options)

    def build_bpe(self, args: Any) -> Any:
        return self.vocabulary.build_bpe(already_joined=self.cfg.post_process == "sentencepiece")

    def build_tokenizer(self, args: Any) -> Any:
        return self.vocabulary.build_pre_tokenizer()

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    @property
    def source_dictionary(self) -> None:
        return None

    @property
    def target_dictionary(self) -> Dictionary:
        return self._dictionary
