"""`ensemble_speech_to_text`: fairseq's speech manifests, for training one member or decoding with many."""

from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq.data import Dictionary, FairseqDataset
from fairseq.models import BaseFairseqModel
from fairseq.tasks import register_task
from omegaconf import II, DictConfig, OmegaConf

from ..data.audio_files import measure_frames
from ..data.checkpoints import MemberFile, MemberSettings
from ..data.datasets import Augmentation, SpeechDataset
from ..data.feature_source import FeatureSource
from ..data.folder import DataFolder
from ..data.locations import file_of
from ..data.manifest import Utterance
from ..data.vocabulary import Tokenizer, Vocabulary
from ..engine.corpora import Corpus, Speech
from ..features import FEATURES, FeatureConfig, FrontEnd
from ..members.checkpoints.fairseq_data import as_dictionary
from ..models.stock_repairs import mask_padding, report_attention
from ..support.arguments import flag
from ..support.errors import EnsembleError
from ..training.distillation import TeacherInputs
from .adapters import KeepingText, TargetDictionary
from .base import EnsembleTask, TaskDataset
from .config import EnsembleConfig, config_of_options

DEFAULT_JOINT_CTC_WEIGHT = 0.5


@dataclass
class EnsembleSpeechConfig(config_of_options("speech"), EnsembleConfig):  # type: ignore[misc]
    """The speech task's flags."""

    data: Optional[str] = flag(None, "the folder of manifests")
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
    """Trains one speech member, or decodes recordings with an ensemble."""

    reads = "speech"
    config_class = EnsembleSpeechConfig

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.folder = DataFolder(Path(cfg.data or ""), cfg.config_yaml)
        self.set_ensemble(self.spec_from_config(cfg))
        self.tokens: Tokenizer = self._prepare_training() if self.spec is None else self.spec.corpus.tokenizer
        # A copy, because fairseq-generate adds words to it.
        self._dictionary = as_dictionary(self.tokens.symbols, TargetDictionary)

    def _prepare_training(self) -> Vocabulary:
        cfg = self.cfg
        if self.folder.config.get("use_audio_input"):
            raise EnsembleError(f"{self.folder.config_path} sets use_audio_input. Train with --task speech_to_text.")
        feature = FeatureConfig(cfg.feature, cfg.sample_rate, cfg.feature_bins)
        feature = feature.with_random_subspace(cfg.subspace_bins, cfg.seed) if cfg.subspace_bins else feature
        self.settings = MemberSettings(self.folder.vocabulary(), feature=feature)
        self._refuse_to_resume_another_member()
        cache = None if cfg.feature_cache == "off" else Path(cfg.feature_cache or self.folder.root / "feature-cache")
        self.features = FeatureSource(FrontEnd([feature]), self.folder.stored_feature, cache)
        self.input_width = feature.width
        return self.settings.vocabulary

    def _refuse_to_resume_another_member(self) -> None:
        last = Path(self.cfg.save_dir) / "checkpoint_last.pt"
        earlier = MemberFile(last).settings if last.is_file() else None
        if earlier is not None and earlier.feature != self.settings.feature:
            raise EnsembleError(
                f"{last} was trained on {earlier.feature}, and this run asks for {self.settings.feature}. "
                "Give each member its own --save-dir."
            )

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        """Notes a checkpoint's input width. fairseq calls this before it builds each model that a program loads."""
        settings = MemberSettings.from_task_state(state_dict, "A checkpoint")
        if self.spec is not None and settings is not None and settings.feature is not None:
            self.input_width = settings.feature.width

    def build_model(self, cfg: DictConfig | Namespace, from_checkpoint: bool = False) -> BaseFairseqModel:
        if self.spec is None:
            self._complete_model_config(cfg)
        model = super().build_model(cfg, from_checkpoint)
        mask_padding(model)
        report_attention(model)
        if self.spec is None:
            self._store_ctc_weight(has_head=getattr(model.encoder, "ctc_proj", None) is not None)
        return model

    def _complete_model_config(self, cfg: DictConfig | Namespace) -> None:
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
        default = DEFAULT_JOINT_CTC_WEIGHT if has_head else 0.0
        self.settings.joint_ctc_weight = default if given is None else given

    def load_dataset(self, split: str, combine: bool = False, task_cfg: object = None, **_: object) -> None:
        if self.spec is not None:
            self.load_members_dataset(self.spec, split)
            return
        utterances = self.folder.utterances(split, trusted_frames=self.cfg.max_source_positions)
        if utterances[0].text is None:
            raise EnsembleError(f"The manifest '{split}' has no tgt_text column, which training needs.")
        if (rows := self.resampled_rows(split, (utterance.id for utterance in utterances))) is not None:
            utterances = [utterances[row] for row in rows]
        augmentation = None
        if split == self.cfg.train_subset:
            augmentation = Augmentation.parse(self.cfg.speed_perturb, self.cfg.spec_augment, self.cfg.seed)
            self.settings.usual_seconds = float(np.quantile([row.frames for row in utterances], 0.95)) / 100
        self.features(utterances[0])  # stored features of the wrong kind are refused before any work starts
        tagged = self.folder.has_language_tags
        self.datasets[split] = TaskDataset(SpeechDataset(utterances, self.features, self.tokens, augmentation, tagged))

    def teacher_inputs(self, sample: dict[str, Any], corpus: Corpus) -> TeacherInputs:
        """The batch's recordings as they are, without the student's augmentation."""
        assert isinstance(corpus, Speech)
        subset = self.cfg.train_subset
        utterances = [replace(self.dataset(subset).utterances[row], text=None) for row in sample["id"].tolist()]
        files = [(utterance.audio, file_of(utterance.audio).stat()) for utterance in utterances]
        keys = [ascii((audio, file.st_size, file.st_mtime_ns)).encode() for audio, file in files]
        return TeacherInputs(keys, lambda rows: corpus.dataset_of_files([utterances[row] for row in rows], subset))

    def valid_step(self, sample: dict[str, Any], model: BaseFairseqModel, criterion: object) -> object:
        if self.spec is not None:  # fairseq-validate, whose batches hold recordings
            ((features, lengths),) = self.spec.corpus.sources(sample).prepare(self.spec.members)
            sample["net_input"] |= {"src_tokens": features.to(next(model.parameters())), "src_lengths": lengths}
        return super().valid_step(sample, model, criterion)

    def get_batch_iterator(self, dataset: FairseqDataset, **options: Any) -> object:
        # An utterance longer than a batch would fail an assertion in fairseq, which names no row.
        if options.get("max_positions") and options.get("max_tokens"):
            frames, tokens = options["max_positions"]
            options["max_positions"] = (min(frames, options["max_tokens"]), tokens)
        return super().get_batch_iterator(dataset, **options)

    def explain_too_long(self, dataset: SpeechDataset, row: int, limits: tuple[int, int]) -> str:
        return dataset.explain_too_long(row, limits)

    def get_interactive_tokens_and_lengths(self, lines: list[str], encode_fn: object) -> tuple[list[str], list[int]]:
        return lines, [measure_frames(line) for line in lines]

    def build_dataset_for_inference(
        self, src_tokens: list[str], src_lengths: list[int], **options: Any
    ) -> FairseqDataset:
        utterances = [Utterance(path, path, frames) for path, frames in zip(src_tokens, src_lengths, strict=True)]
        if self.spec is None:
            return TaskDataset(SpeechDataset(utterances, self.features, self.tokens, **options))
        assert isinstance(self.spec.corpus, Speech)
        return TaskDataset(self.spec.corpus.dataset_of_files(utterances, self.spec.options.gen_subset, **options))

    def build_subword_codec(self, args: DictConfig) -> object:
        assert isinstance(self.tokens, Vocabulary)
        bpe = self.tokens.build_bpe(already_joined=self.cfg.post_process == "sentencepiece")
        return bpe and KeepingText(bpe)

    def build_tokenizer(self, args: DictConfig) -> object:
        tokenizer = self.tokens.build_pre_tokenizer() if isinstance(self.tokens, Vocabulary) else None
        return tokenizer and KeepingText(tokenizer)

    def max_positions(self) -> tuple[int, int]:
        return self.cfg.max_source_positions, self.cfg.max_target_positions

    @property
    def source_dictionary(self) -> None:
        return None

    @property
    def target_dictionary(self) -> Dictionary:
        return self._dictionary
