"""The flags that both tasks share."""

import argparse
import os
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import GenerationConfig
from omegaconf import II

from fairseq_ensemble_startup.safe_loading import TRUST_VARIABLE

from ..errors import EnsembleError
from ..flags import HELP, as_flag, flag

_TRAINING_DEFAULTS = {"bagging": False, "boosting_weights": None, "feature": "mel", "feature_bins": 80}
_TRAINING_DEFAULTS |= {"subspace_bins": 0, "sample_rate": 16_000, "speed_perturb": "1.0", "spec_augment": "ss"}
TEACHERS_FLAGS = ("combiner", "combiner_weights", "combiner_state", "combiner_options", "engine", "precision")
_DECODING_FLAGS = (
    *TEACHERS_FLAGS,
    *("cuda_graphs", "normalizer", "bleu_tokenizer", "beam_stop", "language", "source_prefix"),
    *("selector", "selector_state", "selector_options", "candidates", "member_tokenizers", "word_bonus"),
    "padding_stride",
)
_UNREAD_GENERATION_FLAGS = (
    *("eos_token", "decoding_format", "print_step", "retain_iter_history", "iter_decode_eos_penalty"),
    *("iter_decode_max_iter", "iter_decode_force_max_iter", "iter_decode_with_beam"),
    "iter_decode_with_external_reranker",
)


@dataclass
class EnsembleConfig(FairseqDataclass):
    combiner: Optional[str] = flag(None, HELP["combiner"])
    combiner_weights: Optional[str] = flag(None, HELP["combiner_weights"])
    combiner_state: Optional[str] = flag(None, HELP["combiner_state"])
    combiner_options: Optional[str] = flag(None, HELP["combiner_options"])
    selector: Optional[str] = flag(None, HELP["selector"])
    selector_state: Optional[str] = flag(None, HELP["selector_state"])
    selector_options: Optional[str] = flag(None, HELP["selector_options"])
    candidates: Optional[int] = flag(None, HELP["candidates"])
    member_tokenizers: Optional[str] = flag(None, HELP["member_tokenizers"])
    word_bonus: Optional[float] = flag(None, HELP["word_bonus"])
    joint_ctc_weight: Optional[float] = flag(None, HELP["joint_ctc_weight"])
    engine: str = flag("auto", HELP["engine"])
    cuda_graphs: bool = flag(False, HELP["cuda_graphs"])
    precision: Optional[str] = flag(None, HELP["precision"])
    normalizer: str = flag("none", HELP["normalizer"])
    bleu_tokenizer: Optional[str] = flag(None, HELP["bleu_tokenizer"])
    beam_stop: Optional[str] = flag(None, HELP["beam_stop"])
    bagging: bool = flag(False, "training: train on a sample drawn with replacement, which depends on --seed")
    boosting_weights: Optional[str] = flag(None, "training: draw that sample by what `fairseq-ensemble boost` wrote")

    # fairseq's own flags, which a task does not otherwise see
    seed: int = II("common.seed")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    path: Optional[str] = II("common_eval.path")
    post_process: Optional[str] = II("common_eval.post_process")
    lm_path: Optional[str] = II("generation.lm_path")
    gen_subset: str = II("dataset.gen_subset")
    num_shards: int = II("dataset.num_shards")
    shard_id: int = II("dataset.shard_id")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")


def given_value(cfg: Any, name: str) -> Any:
    """None if the config lacks it. One built by hand has no other groups of flags to borrow from."""
    value = getattr(cfg, name, None)
    return None if isinstance(value, str) and value.startswith("${") else value


def refuse_idle_flags(cfg: Any, generation: Any) -> None:
    """Flags that fairseq's decoding commands parse, and that would do nothing."""
    for name, default in _TRAINING_DEFAULTS.items():
        if given_value(cfg, name) not in (None, default):
            raise EnsembleError(f"{as_flag(name)} is for training, and would have no effect on decoding. Leave it out.")
    for name in _UNREAD_GENERATION_FLAGS:
        if given_value(generation, name) not in (None, getattr(GenerationConfig, name, None)):
            raise EnsembleError(f"{as_flag(name)} would have no effect on an ensemble's search. Leave it out.")


def refuse_decoding_flags(cfg: Any, has_teachers: bool = False) -> None:
    for name in _DECODING_FLAGS[len(TEACHERS_FLAGS) if has_teachers else 0 :]:
        if given_value(cfg, name) not in (None, getattr(EnsembleConfig, name, None)):
            raise EnsembleError(f"{as_flag(name)} is for decoding, and would have no effect on training. Leave it out.")


class TrustCheckpoints(argparse.Action):
    """Takes effect as it is parsed. As a config field it would be saved, and a checkpoint could vouch for others."""

    def __call__(self, *_: Any, **__: Any) -> None:
        os.environ[TRUST_VARIABLE] = "1"
