"""The flags that both tasks share."""

import argparse
import os
from dataclasses import dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from omegaconf import II

from fairseq_ensemble_startup.safe_loading import TRUST_VARIABLE

from ..flags import HELP, flag


@dataclass
class EnsembleConfig(FairseqDataclass):
    combiner: Optional[str] = flag(None, HELP["combiner"])
    combiner_weights: Optional[str] = flag(None, HELP["combiner_weights"])
    combiner_state: Optional[str] = flag(None, HELP["combiner_state"])
    combiner_options: Optional[str] = flag(None, HELP["combiner_options"])
    joint_ctc_weight: Optional[float] = flag(None, HELP["joint_ctc_weight"])
    engine: str = flag("auto", HELP["engine"])
    cuda_graphs: bool = flag(False, HELP["cuda_graphs"])
    precision: Optional[str] = flag(None, HELP["precision"])
    normalizer: str = flag("none", HELP["normalizer"])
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


class TrustCheckpoints(argparse.Action):
    """Takes effect as it is parsed. As a config field it would be saved, and a checkpoint could vouch for others."""

    def __call__(self, *_: Any, **__: Any) -> None:
        os.environ[TRUST_VARIABLE] = "1"
