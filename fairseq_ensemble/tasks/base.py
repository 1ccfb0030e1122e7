"""What both tasks do. With `--path` they pass fairseq's calls on to the engine. Without it, they train a member."""

import argparse
import logging
import os
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from fairseq.data import BaseWrapperDataset, FairseqDataset
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from omegaconf import DictConfig, OmegaConf

from ..analysis.normalizers import composed
from ..combiners.building import describe_combiner
from ..data.checkpoints import MemberSettings
from ..data.datasets import Dataset
from ..data.vocabulary import Vocabulary
from ..engine.corpora import Corpus
from ..engine.devices import load_model
from ..engine.engine import Engine
from ..engine.ensemble_file import resolve_options
from ..engine.results import System
from ..engine.spec import EnsembleSpec
from ..members import Limits
from ..members.checkpoints.base import Checkpoint
from ..members.checkpoints.generic import LanguageModelGroup
from ..options import Options
from ..options.ensemble import GENERATE, TEACHERS
from ..support.arguments import split_paths
from ..support.errors import EnsembleError
from ..training.distillation import TeacherInputs
from ..training.resampling import Boosting, draw_rows
from ..transcripts.outside_systems import open_outside_systems
from . import config
from .adapters import CommandGenerator, ModelHandle, SubwordCodec
from .patches import ModelLoader
from .scoring import Scoring

logger = logging.getLogger(__name__)


class TaskDataset(BaseWrapperDataset):
    """One of our datasets, as the `FairseqDataset` that fairseq's commands insist on."""

    can_reuse_epoch_itr_across_epochs = True
    batch_by_size = FairseqDataset.batch_by_size  # training has more options for batches than decoding

    def get_batch_shapes(self) -> object:
        """Only binarised text has fixed shapes, under `--num-batch-buckets`."""
        return self.dataset.get_batch_shapes() if hasattr(self.dataset, "get_batch_shapes") else None

    def __getattr__(self, name: str) -> Any:
        if name == "dataset":  # while unpickling
            raise AttributeError(name)
        return getattr(self.dataset, name)


def for_fairseq(dataset: Dataset) -> FairseqDataset:
    """A corpus's dataset, as fairseq's commands take it. Binarised text is fairseq's own already."""
    return dataset if isinstance(dataset, FairseqDataset) else TaskDataset(dataset)


class EnsembleTask(ModelLoader, FairseqTask):
    """The base of both tasks."""

    reads: ClassVar[str]
    config_class: ClassVar[type]

    spec: EnsembleSpec | None  # None in training
    settings: MemberSettings  # of the member in training
    has_teachers = False

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        config.adapt_parser(parser)

    @classmethod
    def spec_from_config(cls, cfg: DictConfig) -> EnsembleSpec | None:
        """The ensemble that the flags name, or None in training."""
        if not config.given_value(cfg, "path"):
            Options(joint_ctc_weight=cfg.joint_ctc_weight)  # checks it
            return None
        options = resolve_options(config.given_options(cfg, cls.config_class))
        spec = EnsembleSpec(options, cls.reads, open_outside_systems(options.propose))
        config.share_stored_options(cfg, spec.options)
        return spec

    def set_ensemble(self, spec: EnsembleSpec | None) -> None:
        """Makes this task decode with an ensemble, or with None train a member."""
        self.spec = spec
        self._scoring: Scoring | None = None
        if spec is not None:
            self.take_over_loading()

    def load_named_models(self, names: list[str], overrides: dict[str, object], is_for_this_task: bool) -> object:
        if self.spec is None:
            return None
        options, members = self.spec.options, self.spec.members
        if not is_for_this_task:
            is_ours = names == [options.lm_path] and overrides.get("data") == options.data
            placeholder = ModelHandle(torch.nn.Identity(), Limits())  # `build_generator` loads the language model
            return ([placeholder], None) if is_ours else None
        if os.pathsep.join(names) != self.cfg.path:  # fairseq splits a view at its colon too
            return None
        checkpoints = [member for member in map(self.spec.model_of, members) if isinstance(member, Checkpoint)]
        if overrides and not checkpoints:
            raise EnsembleError("--model-overrides is for fairseq checkpoints, and --path has none.")
        for checkpoint in checkpoints:
            checkpoint.model_overrides = overrides
        # fairseq's commands move the models themselves, but `auto` has to know where.
        has_gpu = torch.cuda.is_available() and not config.given_value(self.cfg, "is_on_cpu")
        device = torch.device("cuda" if has_gpu and options.precision == "auto" else "cpu")
        loaded = {member: load_model(member, device) for member in dict.fromkeys(map(self.spec.model_of, members))}
        models = []
        for member in members:
            model = loaded[self.spec.model_of(member)]
            models.append(model if isinstance(model, BaseFairseqModel) else ModelHandle(model, member.limits))
        return models, checkpoints[-1].stored_config if checkpoints else OmegaConf.create({"task": None})

    def resampled_rows(self, split: str, ids: Iterable[str]) -> np.ndarray | None:
        """The rows that the member in training sees, with repeats, or None for each row once."""
        if split != self.cfg.train_subset:
            return None
        config.refuse_decoding_flags(self.cfg, self.has_teachers)
        if not (self.cfg.bagging or self.cfg.boosting_weights):
            return None
        ids = list(ids)
        weights = Boosting.read(Path(self.cfg.boosting_weights)).weights_of(ids) if self.cfg.boosting_weights else None
        rows = draw_rows(len(ids), self.cfg.seed, weights)
        logger.info("drew %d rows with replacement; %.1f%% stay out", len(rows), 100 - 100 * len(set(rows)) / len(rows))
        return rows

    def options_of_teachers(self, paths: list[str]) -> Options:
        """The options of these teachers. From now on, the combiner's flags are theirs."""
        self.has_teachers = True
        data = self.cfg.data if Path(self.cfg.data).is_dir() else split_paths(self.cfg.data)[0]  # shards are alike
        given = config.given_options(self.cfg, self.config_class, TEACHERS)
        return resolve_options(given | {"members": paths, "data": data})

    def teacher_inputs(self, sample: dict[str, Any], corpus: Corpus) -> TeacherInputs:
        """The inputs of a training batch, for teachers that read this corpus."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, object]:
        return self.settings.as_task_state()

    def load_state_dict(self, state_dict: dict[str, object]) -> None:
        """Does nothing: a member in training has its settings from the flags, and an ensemble's are read already."""

    def build_generator(
        self,
        models: list[BaseFairseqModel],
        args: DictConfig,
        seq_gen_cls: type | None = None,
        extra_gen_cls_kwargs: dict[str, Any] | None = None,
        prefix_allowed_tokens_fn: object = None,
    ) -> object:
        if (spec := self.spec) is None:  # validation during training decodes the one model as it stands
            return FairseqTask.build_generator(self, models, args, seq_gen_cls, extra_gen_cls_kwargs)
        if seq_gen_cls is not None:
            raise EnsembleError(f"{seq_gen_cls.__name__} would bypass the combiner. Leave out seq_gen_cls.")
        if len(models) != len(spec.members):
            raise EnsembleError(f"Got {len(models)} models, but --path names {len(spec.members)}.")
        for model in models:
            model.eval()
        options = dict(extra_gen_cls_kwargs or {})
        given_lm, lm_weight = options.pop("lm_model", None), options.pop("lm_weight", None)
        config.refuse_unused_flags(self.cfg, self.config_class, args)
        search = spec.options.overridden({"lm_weight": lm_weight or None}).overridden(config.search_given_in(args))
        spec.corpus.check_search(search)
        if getattr(args, "replace_unk", None) and spec.corpus.source_symbols is None:
            raise EnsembleError("--replace-unk has a meaning only for binarised text.")

        unwrapped = [model.model if isinstance(model, ModelHandle) else model for model in models]
        used = None if spec.selector else spec.combiner.without_zero_weight_members(len(models))[1]
        engine = Engine(spec, unwrapped, used)
        if given_lm is not None and not isinstance(given_lm, ModelHandle):
            engine.language_model = LanguageModelGroup(given_lm)
        logger.info("combiner: %s, over %d members", describe_combiner(spec.combiner), len(models))
        flags = search.as_words(GENERATE, without=("data", "combiner", "selector"))
        logger.info("options in use: %s", shlex.join(flags))
        by_words = spec.normalize is not composed or not isinstance(spec.corpus.tokenizer, Vocabulary)
        self._scoring = Scoring(self.target_dictionary, spec.normalize, by_words, spec.bleu_tokenizer)
        self._scoring.install()
        setup = engine.setup(System(spec.combiner, selector=spec.selector), search)
        allowed_tokens = prefix_allowed_tokens_fn or getattr(args, "prefix_allowed_tokens_fn", None)
        return CommandGenerator(engine, setup, allowed_tokens, options)

    def load_members_dataset(self, spec: EnsembleSpec, split: str) -> None:
        """Loads a subset as the ensemble's members read it."""
        self._decoded_dataset = spec.corpus.dataset(split)
        self.datasets[split] = for_fairseq(self._decoded_dataset)

    def inference_step(self, generator: object, models: object, sample: dict[str, Any], **options: object) -> object:
        # Binarised references exist only as tokens, which fairseq prints itself.
        if self.spec and self._scoring and self.spec.corpus.source_symbols is None and sample.get("target") is not None:
            rows = sample["id"].tolist()
            self._scoring.references.extend(self.spec.corpus.reference(self._decoded_dataset, row)[1] for row in rows)
        return super().inference_step(generator, models, sample, **options)

    def build_bpe(self, args: DictConfig) -> object:
        if self.spec is None or isinstance(self.spec.corpus.tokenizer, Vocabulary):
            return self.build_subword_codec(args)
        if config.given_value(args, "_name"):
            raise EnsembleError(f"{self.spec.corpus.leader.name} has a tokenizer of its own. Leave out --bpe.")
        return SubwordCodec(self.spec.corpus.tokenizer)

    def build_subword_codec(self, args: DictConfig) -> object:
        """Builds the `bpe` of members with a fairseq dictionary."""
        return super().build_bpe(args)

    def get_batch_iterator(self, dataset: FairseqDataset, **options: Any) -> object:
        if self.spec is not None:
            corpus = self.spec.corpus
            # fairseq's main branch drops a last batch that is not a multiple of this.
            options["required_batch_size_multiple"] = 1
            options["max_sentences"] = options.get("max_sentences") or corpus.max_sentences
            if options.get("max_positions"):
                options["max_positions"] = corpus.limits_in_batches(options["max_positions"], options.get("max_tokens"))
            if (config.given_value(self.cfg, "num_shards") or 1) > 1:  # fairseq-generate ignores its flags for shards
                options |= {"num_shards": self.cfg.num_shards, "shard_id": self.cfg.shard_id}
        if not options.get("num_workers"):
            # The buffering thread can abort the process as it exits.
            options["data_buffer_size"] = 0
        return super().get_batch_iterator(dataset, **options)

    def filter_indices_by_size(
        self,
        indices: np.ndarray,
        dataset: FairseqDataset,
        max_positions: Any = None,
        ignore_invalid_inputs: bool = False,
    ) -> np.ndarray:
        if not ignore_invalid_inputs and (too_long := dataset.filter_indices_by_size(indices, max_positions)[1]):
            explain = self.explain_too_long if self.spec is None else self.spec.corpus.explain_too_long
            raise EnsembleError(explain(dataset, min(too_long), max_positions))
        return super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)

    def explain_too_long(self, dataset: FairseqDataset, row: int, limits: tuple[int, int]) -> str:
        """The message that refuses a training row beyond the limits."""
        raise NotImplementedError
