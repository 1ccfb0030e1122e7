"""What both tasks do: know their members, and decode them through a combiner."""

import argparse
import logging
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from fairseq import checkpoint_utils, utils
from fairseq.tasks import FairseqTask
from torch import Tensor

from ..combiners import Combiner
from ..combiners.building import describe
from ..combiners.state import Provenance
from ..compat.lm_dictionary import lend_dictionary
from ..compat.scoring import hand_over_references
from ..data.checkpoints import MemberFile, MemberSettings, fingerprint_symbols
from ..data.vocabulary import Vocabulary
from ..decoding.combined import Rule
from ..decoding.engine import Engine
from ..decoding.generator import EnsembleGenerator
from ..decoding.grouping import build_engine
from ..decoding.reference import ReferenceScorer
from ..errors import EnsembleError
from ..flags import HELP
from ..members.member import Member
from ..training.resampling import Boosting, draw_rows
from .combiner_choice import choose_combiner
from .config import TrustCheckpoints

logger = logging.getLogger(__name__)


class EnsembleTask(FairseqTask):
    """With `--path` the task decodes those members. Without it, it trains one."""

    is_speech: ClassVar[bool]
    default_fit_subset: ClassVar[str]
    metric_names: ClassVar[tuple[str, ...]]

    member_files: list[MemberFile]
    vocabulary: Vocabulary
    settings: MemberSettings  # of the member in training

    @classmethod
    def add_args(cls, parser: argparse.ArgumentParser) -> None:
        super().add_args(parser)
        parser.add_argument("--trust-checkpoints", action=TrustCheckpoints, nargs=0, help=HELP["trust_checkpoints"])

    @classmethod
    def read_member_files(cls, cfg: Any) -> list[MemberFile]:
        if cfg.joint_ctc_weight is not None and not 0 <= cfg.joint_ctc_weight <= 1:
            raise EnsembleError(f"--joint-ctc-weight is a share from 0 to 1, not {cfg.joint_ctc_weight}.")
        paths = utils.split_paths(cfg.path) if cfg.path else []
        files = [MemberFile(Path(path.replace(".pt", f"{cfg.checkpoint_suffix}.pt"))) for path in paths]
        for file in files:
            if file.is_speech != cls.is_speech:
                kind, task = ("speech", "speech_to_text") if file.is_speech else ("text", "translation")
                raise EnsembleError(f"{file.path} is a {kind} model. It decodes with --task ensemble_{task}.")
        return files

    def check_members(self) -> None:
        """Find every mismatch that can be found before the models are built."""
        if not self.member_files:
            return
        for file in self.member_files:
            file.token_order(self.vocabulary.symbols)
        self.ctc_weights = self._choose_ctc_weights()
        self.combiner = choose_combiner(self)
        if self.cfg.lm_path:
            lend_dictionary(Path(self.cfg.lm_path), self.vocabulary.symbols)

    def _choose_ctc_weights(self) -> list[float]:
        given, files = self.cfg.joint_ctc_weight, self.member_files
        if given is None:
            return [file.settings.joint_ctc_weight if file.settings else 0.0 for file in files]
        headless = [str(file.path) for file in files if not file.has_ctc_head]
        if given and len(headless) == len(files):
            raise EnsembleError(f"--joint-ctc-weight is {given}, but no member has a CTC head.")
        if given and headless:
            logger.warning("No CTC head in %s: --joint-ctc-weight applies to the other members.", ", ".join(headless))
        return [given * file.has_ctc_head for file in files]

    def resampled_rows(self, split: str, ids: Iterable[str]) -> np.ndarray | None:
        """The rows that this member trains on, with repeats, or None for each row once."""
        if self.member_files or split != self.cfg.train_subset or not (self.cfg.bagging or self.cfg.boosting_weights):
            return None
        ids = list(ids)
        weights = Boosting.read(Path(self.cfg.boosting_weights)).weights_of(ids) if self.cfg.boosting_weights else None
        rows = draw_rows(len(ids), self.cfg.seed, weights)
        logger.info("drew %d rows with replacement; %.1f%% stay out", len(rows), 100 - 100 * len(set(rows)) / len(rows))
        return rows

    def state_dict(self) -> dict[str, Any]:
        return self.settings.as_task_state()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The members' settings have been read from their files already."""

    def provenance(self, subset: str) -> Provenance:
        return Provenance(
            members=[file.fingerprint for file in self.member_files],
            member_names=[str(file.path) for file in self.member_files],
            dictionary=fingerprint_symbols(self.vocabulary.symbols),
            joint_ctc_weights=self.ctc_weights,
            subset=f"{Path(self.cfg.data or '').resolve().name}/{subset}",
        )

    def describe_input(self, file: MemberFile) -> dict[str, Any]:
        """The fields of `Member` that say how it finds its input in a batch."""
        raise NotImplementedError

    def reference(self, dataset: Any, index: int) -> tuple[str, str]:
        """The id and the true text of one row."""
        raise NotImplementedError

    def describe_data(self, dataset: Any) -> object:
        """Something whose `repr` changes when the dataset's contents do."""
        raise NotImplementedError

    def explain_too_long(self, dataset: Any, index: int, max_positions: Any) -> str:
        """The message that refuses a row beyond the limits."""
        raise NotImplementedError

    def detokenize(self, tokens: Tensor) -> str:
        return self.vocabulary.decode([token for token in tokens.tolist() if token not in self.hidden_tokens])

    @cached_property
    def hidden_tokens(self) -> set[int]:
        """Tokens that are left out of the printed text."""
        return set()

    def build_engine(self, models: Sequence[Any], used: Sequence[int]) -> Engine:
        if len(models) != len(self.member_files):
            raise EnsembleError(f"Got {len(models)} models, but --path names {len(self.member_files)}.")
        for model in models:
            model.eval()
        members = [
            Member(
                str(file.path),
                model,
                ctc_weight=ctc_weight,
                target_order=file.token_order(self.vocabulary.symbols),
                **self.describe_input(file),
            )
            for file, model, ctc_weight in zip(self.member_files, models, self.ctc_weights, strict=True)
        ]
        return build_engine(members, used, self.cfg.engine, self.target_dictionary.eos(), self.cfg.cuda_graphs)

    def build_generator(
        self,
        models: list[Any],
        args: Any,
        seq_gen_cls: Any = None,
        extra_gen_cls_kwargs: dict[str, Any] | None = None,
        prefix_allowed_tokens_fn: Any = None,
    ) -> Any:
        if not self.member_files:  # validation during training decodes the one model as it stands
            return FairseqTask.build_generator(self, models, args, seq_gen_cls, extra_gen_cls_kwargs)
        if seq_gen_cls is not None:
            raise EnsembleError(f"{seq_gen_cls.__name__} would bypass the combiner. Leave out seq_gen_cls.")
        options = dict(extra_gen_cls_kwargs or {})
        language_model, _ = options.pop("lm_model", None), options.pop("lm_weight", None)
        if language_model is None:  # fairseq-interactive takes --lm-path but loads nothing
            language_model = self.load_language_model(like=models[0])
        rule = self.build_rule(self.combiner, range(len(models)), args, language_model)
        logger.info("combiner: %s, over %d members", describe(self.combiner), len(models))
        self.references = hand_over_references(self.target_dictionary)
        engine = self.build_engine(models, rule.members)
        return self.build_search(engine, rule, args, prefix_allowed_tokens_fn, **options)

    def load_language_model(self, like: Any) -> Any:
        """The model at --lm-path, if any, on the device and at the precision of `like`."""
        if not self.cfg.lm_path:
            return None
        return checkpoint_utils.load_model_ensemble([self.cfg.lm_path])[0][0].to(next(like.parameters())).eval()

    def build_rule(self, combiner: Combiner, members: Sequence[int], args: Any, language_model: Any = None) -> Rule:
        temperature, lm_weight = getattr(args, "temperature", 1.0), getattr(args, "lm_weight", 0.0)
        return Rule(combiner, list(members), temperature, language_model, lm_weight, self.cfg.cuda_graphs)

    def build_search(self, engine: Engine, rule: Rule, args: Any, allowed_tokens: Any = None, **options: Any) -> Any:
        """The generator or reference scorer that fairseq's generation flags describe."""
        if getattr(args, "beam", 1) < 1:
            raise EnsembleError(f"--beam must be at least 1, not {args.beam}.")
        alignment = getattr(args, "print_alignment", None) or None
        if getattr(args, "score_reference", False):
            return ReferenceScorer(self.vocabulary.dictionary, engine, rule, alignment, self.hidden_tokens)
        generator = partial(EnsembleGenerator, engine=engine, rule=rule, alignment=alignment)
        options["symbols_to_strip_from_output"] = self.hidden_tokens
        models = [engine.members[position].model for position in rule.members]
        return FairseqTask.build_generator(self, models, args, generator, options, allowed_tokens)

    def get_batch_iterator(self, dataset: Any, **options: Any) -> Any:
        if self.member_files:
            # fairseq's main branch drops a last batch that is not a multiple of this.
            options["required_batch_size_multiple"] = 1
            if self.cfg.num_shards > 1:  # fairseq-generate ignores --num-shards and --shard-id
                options |= {"num_shards": self.cfg.num_shards, "shard_id": self.cfg.shard_id}
        if not options.get("num_workers"):
            # The buffering thread can abort the process as it exits.
            options["data_buffer_size"] = 0
        return super().get_batch_iterator(dataset, **options)

    def filter_indices_by_size(
        self, indices: np.ndarray, dataset: Any, max_positions: Any = None, ignore_invalid_inputs: bool = False
    ) -> np.ndarray:
        if not ignore_invalid_inputs:
            for index in dataset.filter_indices_by_size(indices, max_positions)[1]:
                raise EnsembleError(self.explain_too_long(dataset, index, max_positions))
        return super().filter_indices_by_size(indices, dataset, max_positions, ignore_invalid_inputs)
