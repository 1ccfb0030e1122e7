"""What both tasks do. With `--path` they pass fairseq's calls on to `ensemble`. Without it, they train a member."""

import argparse
import logging
from collections.abc import Callable, Iterable
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from fairseq.models import BaseFairseqModel
from fairseq.tasks import FairseqTask
from omegaconf import OmegaConf

from fairseq_ensemble_startup.safe_loading import is_trusting

from ..analysis.normalizers import composed
from ..combiners.building import describe
from ..compat.model_loading import LoadsItsMembers
from ..compat.scoring import Scoring
from ..corpora import Medium
from ..data.checkpoints import MemberSettings
from ..data.vocabulary import Vocabulary
from ..engine.ensemble_file import names_an_ensemble, with_ensemble_file
from ..engine.loading import LoadedMembers, load_at_precision
from ..engine.results import System
from ..engine.spec import Lineup
from ..errors import EnsembleError
from ..flags import HELP, split_paths
from ..members import Limits
from ..members.checkpoints.base import Checkpoint
from ..members.checkpoints.generic import LanguageModelGroup
from ..options.ensemble import EnsembleOptions
from ..search.options import SearchOptions
from ..training.resampling import Boosting, draw_rows
from .adapters import CommandGenerator, ModelHandle, PieceCodec
from .config import TEACHERS_FLAGS, TrustCheckpoints, given_value, refuse_decoding_flags, refuse_idle_flags

logger = logging.getLogger(__name__)

_OUR_SEARCH_FLAGS = ("beam_stop", "candidates", "word_bonus")


class EnsembleTask(LoadsItsMembers, FairseqTask):
    reads: ClassVar[str]

    lineup: Lineup | None  # None in training
    settings: MemberSettings  # of the member in training
    has_teachers = False
    data_flags: ClassVar[tuple[str, ...]]  # those that tell teachers how to read the student's data

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--trust-checkpoints", action=TrustCheckpoints, nargs=0, help=HELP["trust_checkpoints"])

    @classmethod
    def open_lineup(cls, cfg: Any) -> Lineup | None:
        if not (paths := split_paths(given_value(cfg, "path"))):
            if cfg.joint_ctc_weight is not None and not 0 <= cfg.joint_ctc_weight <= 1:
                raise EnsembleError(f"--joint-ctc-weight is a share from 0 to 1, not {cfg.joint_ctc_weight}.")
            return None
        given = {field.name: given_value(cfg, field.name) for field in fields(EnsembleOptions)}
        given |= {"paths": paths, "trust_checkpoints": is_trusting()}
        if given_value(cfg, "bf16"):
            given["precision"] = given["precision"] or "bfloat16"
        given = {name: value for name, value in given.items() if value is not None}
        if not names_an_ensemble(paths):
            return Lineup(EnsembleOptions(**given), cls.reads)
        # fairseq does not say which flags were typed, so those at their defaults count as not given.
        flags = {name: value for name, value in given.items() if value != getattr(EnsembleOptions, name, None)}
        found = with_ensemble_file(flags.pop("paths"), flags.pop("data", None), None, flags)
        return Lineup(EnsembleOptions.from_flags(*found), cls.reads)

    def adopt(self, lineup: Lineup | None) -> None:
        self.lineup = lineup
        self._scoring: Scoring | None = None
        if lineup is not None:
            self.take_over_loading()

    def load_named_models(self, names: list[str], overrides: dict[str, Any], is_own_call: bool) -> Any:
        if self.lineup is None:
            return None
        options, specs = self.lineup.options, self.lineup.specs
        if not is_own_call:
            is_ours = names == [options.lm_path] and overrides.get("data") == options.data
            stand_in = ModelHandle(torch.nn.Identity(), Limits())  # `build_generator` loads the language model
            return ([stand_in], None) if is_ours else None
        if names != split_paths(self.cfg.path):
            return None
        checkpoints = [spec for spec in specs if isinstance(spec, Checkpoint)]
        if overrides and not checkpoints:
            raise EnsembleError("--model-overrides is for fairseq checkpoints, and --path has none.")
        models = []
        for spec in specs:
            spec.options = replace(spec.options, model_overrides=overrides)
            model = load_at_precision(spec, torch.device("cpu"), options)
            models.append(model if isinstance(model, BaseFairseqModel) else ModelHandle(model, spec.limits_of(model)))
        return models, checkpoints[-1].stored_config if checkpoints else OmegaConf.create({"task": None})

    def resampled_rows(self, split: str, ids: Iterable[str]) -> np.ndarray | None:
        """The rows that the member in training sees, with repeats, or None for each row once."""
        if split == self.cfg.train_subset:
            refuse_decoding_flags(self.cfg, self.has_teachers)
        if split != self.cfg.train_subset or not (self.cfg.bagging or self.cfg.boosting_weights):
            return None
        ids = list(ids)
        weights = Boosting.read(Path(self.cfg.boosting_weights)).weights_of(ids) if self.cfg.boosting_weights else None
        rows = draw_rows(len(ids), self.cfg.seed, weights)
        logger.info("drew %d rows with replacement; %.1f%% stay out", len(rows), 100 - 100 * len(set(rows)) / len(rows))
        return rows

    def options_of_teachers(self, paths: list[str]) -> EnsembleOptions:
        """From now on, the combiner's flags are theirs."""
        self.has_teachers = True
        given = {name: given_value(self.cfg, name) for name in (*TEACHERS_FLAGS, *self.data_flags)}
        flags = {name: value for name, value in given.items() if value not in (None, getattr(EnsembleOptions, name))}
        flags["trust_checkpoints"] = is_trusting()
        data = self.cfg.data if Path(self.cfg.data).is_dir() else split_paths(self.cfg.data)[0]  # shards are alike
        return EnsembleOptions.from_flags(*with_ensemble_file(paths, data, None, flags))

    def rows_for_teachers(
        self, sample: dict[str, Any], medium: Medium
    ) -> tuple[list[bytes], Callable[[list[int]], Any]]:
        """What tells each input of a training batch from all others, and a maker of the teachers' dataset of some."""
        raise NotImplementedError

    def state_dict(self) -> dict[str, Any]:
        return self.settings.as_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """A member in training has its settings from the flags, and the others' have been read already."""

    def build_generator(
        self,
        models: list[Any],
        args: Any,
        seq_gen_cls: Any = None,
        extra_gen_cls_kwargs: dict[str, Any] | None = None,
        prefix_allowed_tokens_fn: Any = None,
    ) -> Any:
        if (lineup := self.lineup) is None:  # validation during training decodes the one model as it stands
            return FairseqTask.build_generator(self, models, args, seq_gen_cls, extra_gen_cls_kwargs)
        if seq_gen_cls is not None:
            raise EnsembleError(f"{seq_gen_cls.__name__} would bypass the combiner. Leave out seq_gen_cls.")
        if len(models) != len(lineup.specs):
            raise EnsembleError(f"Got {len(models)} models, but --path names {len(lineup.specs)}.")
        for model in models:
            model.eval()
        options = dict(extra_gen_cls_kwargs or {})
        given_lm, lm_weight = options.pop("lm_model", None), options.pop("lm_weight", None)
        refuse_idle_flags(self.cfg, args)
        search = SearchOptions.of(args, **{name: given_value(self.cfg, name) for name in _OUR_SEARCH_FLAGS})
        typed = {name: value for name, value in vars(search).items() if value != getattr(SearchOptions, name)}
        search = replace(lineup.options.search, **typed)  # which has an ensemble file's settings
        search = replace(search, lm_weight=search.lm_weight or lm_weight or 0.0)
        lineup.medium.check_search(search)
        if getattr(args, "replace_unk", None) and lineup.medium.source_symbols is None:
            raise EnsembleError("--replace-unk has a meaning only for binarised text.")

        bare = [model.model if isinstance(model, ModelHandle) else model for model in models]
        used = None if lineup.selector else lineup.combiner.without_idle_members(len(models))[1]
        loaded = LoadedMembers(lineup, bare, used)
        if given_lm is not None and not isinstance(given_lm, ModelHandle):
            loaded.language_model = LanguageModelGroup(given_lm)
        logger.info("combiner: %s, over %d members", describe(lineup.combiner), len(models))
        by_words = lineup.normalize is not composed or not isinstance(lineup.medium.tokenizer, Vocabulary)
        self._scoring = Scoring(self.target_dictionary, lineup.normalize, by_words, lineup.bleu_tokenizer)
        self._scoring.announce()
        if lineup.selector and search.score_reference:
            raise EnsembleError("--score-reference leaves a selector nothing to choose from. Leave one out.")
        generator = loaded.generator(System(lineup.combiner, selector=lineup.selector), search)
        allowed_tokens = prefix_allowed_tokens_fn or getattr(args, "prefix_allowed_tokens_fn", None)
        return CommandGenerator(generator, lineup, allowed_tokens, options)

    def load_members_dataset(self, lineup: Lineup, split: str) -> None:
        self.datasets[split] = self._decoded_dataset = lineup.medium.dataset(split)

    def inference_step(self, generator: Any, models: Any, sample: dict[str, Any], **options: Any) -> Any:
        # Binarised references exist only as tokens, which fairseq prints itself.
        if (
            self.lineup
            and self._scoring
            and self.lineup.medium.source_symbols is None
            and sample.get("target") is not None
        ):
            rows = sample["id"].tolist()
            self._scoring.references.extend(self.lineup.medium.reference(self._decoded_dataset, row)[1] for row in rows)
        return super().inference_step(generator, models, sample, **options)

    def build_bpe(self, args: Any) -> Any:
        if self.lineup is None or isinstance(self.lineup.medium.tokenizer, Vocabulary):
            return self.build_subword_codec(args)
        if given_value(args, "_name"):
            raise EnsembleError(f"{self.lineup.medium.leader.name} has a tokenizer of its own. Leave out --bpe.")
        return PieceCodec(self.lineup.medium.tokenizer)

    def build_subword_codec(self, args: Any) -> Any:
        """For members with a fairseq dictionary."""
        return super().build_bpe(args)

    def get_batch_iterator(self, dataset: Any, **options: Any) -> Any:
        if self.lineup is not None:
            medium = self.lineup.medium
            # fairseq's main branch drops a last batch that is not a multiple of this.
            options["required_batch_size_multiple"] = 1
            options["max_sentences"] = options.get("max_sentences") or medium.most_sentences
            if options.get("max_positions"):
                options["max_positions"] = medium.limits_in_batches(options["max_positions"], options.get("max_tokens"))
            if (given_value(self.cfg, "num_shards") or 1) > 1:  # fairseq-generate ignores --num-shards and --shard-id
                options |= {"num_shards": self.cfg.num_shards, "shard_id": self.cfg.shard_id}
        if not options.get("num_workers"):
            # The buffering thread can abort the process as it exits.
            options["data_buffer_size"] = 0
        return super().get_batch_iterator(dataset, **options)

    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        if not ignore_invalid_inputs and (too_long := dataset.filter_indices_by_size(indices, max_positions)[1]):
            explain = self.explain_too_long if self.lineup is None else self.lineup.medium.explain_too_long
            raise EnsembleError(explain(dataset, min(too_long), max_positions))
        return super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)

    def explain_too_long(self, dataset: Any, row: int, limits: tuple[int, int]) -> str:
        """The message that refuses a training row beyond the limits."""
        raise NotImplementedError
