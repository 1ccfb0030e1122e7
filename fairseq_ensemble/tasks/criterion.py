"""`--criterion ensemble_distillation`: label-smoothed cross-entropy, mixed with what an ensemble would write."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import numpy as np
from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import label_smoothed_nll_loss
from fairseq.criterions.label_smoothed_cross_entropy_with_ctc import (
    LabelSmoothedCrossEntropyWithCtcCriterion,
    LabelSmoothedCrossEntropyWithCtcCriterionConfig,
)
from torch import Tensor, nn

from ..support.arguments import flag, split_paths
from ..support.errors import EnsembleError
from ..training.distillation import Teachers, TeacherTargets, distillation_loss
from .base import EnsembleTask


@dataclass
class DistillationConfig(LabelSmoothedCrossEntropyWithCtcCriterionConfig):
    """The distillation criterion's flags."""

    teachers: Optional[str] = flag(None, "the teachers' checkpoints with colons between, or an ensemble file")
    teacher_weight: float = flag(0.9, "the teachers' share of the loss; the true labels have the rest")
    distillation_temperature: float = flag(1.0, "above 1, both the teachers and the student are softened")
    teacher_top_k: int = flag(32, "how many of the teachers' likeliest tokens count at each position")
    teacher_cache: Optional[str] = flag(None, "a folder that keeps the teachers' outputs for later epochs and runs")
    ctc_weight: float = flag(0.0, "the weight of a CTC loss on the true labels")


@register_criterion("ensemble_distillation", dataclass=DistillationConfig)
class DistillationCriterion(LabelSmoothedCrossEntropyWithCtcCriterion):
    """Trains a student on a mix of the true labels and its teachers' combined distribution."""

    def __init__(self, cfg: DistillationConfig, task: EnsembleTask) -> None:
        super().__init__(
            task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy, cfg.ctc_weight
        )
        _check(cfg, task)
        self.teacher_weight, self.temperature = cfg.teacher_weight, cfg.distillation_temperature
        self.teachers: Teachers | None = None  # no module, so it stays out of the student's checkpoint
        if task.spec is None:  # otherwise this is fairseq-validate, which needs none
            options = task.options_of_teachers(split_paths(cfg.teachers))
            cache = Path(cfg.teacher_cache) if cfg.teacher_cache else None
            self.teachers = Teachers(options, task.reads, task.target_dictionary.symbols, cfg.teacher_top_k, cache)

    def compute_loss(
        self, model: nn.Module, net_output: object, sample: dict[str, Any], reduce: bool = True
    ) -> tuple[Tensor, Tensor]:
        """The mixed loss and the NLL. Validation leaves the teachers out, to compare with a plain training's loss."""
        log_probs, target = self.get_lprobs_and_target(model, net_output, sample)
        loss, nll_loss = label_smoothed_nll_loss(log_probs, target, self.eps, self.padding_idx, reduce)
        if self.teachers is None or not self.teacher_weight or not model.training:
            return loss, nll_loss
        padded = sample["target"].cpu().numpy()
        is_token = padded != self.padding_idx
        texts = [row[kept] for row, kept in zip(padded, is_token, strict=True)]
        inputs = self.task.teacher_inputs(sample, self.teachers.spec.corpus)
        teacher_targets = self.teachers.targets_for(inputs, texts, log_probs.device)
        if self.ignore_prefix_size:
            counted = np.flatnonzero(is_token.nonzero()[1] >= self.ignore_prefix_size)
            teacher_targets = TeacherTargets(teacher_targets.tokens[counted], teacher_targets.log_probs[counted])
        positions = (target != self.padding_idx).nonzero()[:, 0]
        soft_loss = distillation_loss(log_probs.index_select(0, positions), teacher_targets, self.temperature)
        if reduce:
            soft_loss = soft_loss.sum()
        else:  # one row for each position, padding included
            soft_loss = loss.new_zeros(loss.shape).index_copy(0, positions, soft_loss[:, None])
        return (1 - self.teacher_weight) * loss + self.teacher_weight * soft_loss, nll_loss


def _check(cfg: DistillationConfig, task: object) -> None:
    if not isinstance(task, EnsembleTask):
        raise EnsembleError("ensemble_distillation needs --task ensemble_translation or ensemble_speech_to_text.")
    if not cfg.teachers:
        raise EnsembleError("ensemble_distillation needs --teachers: checkpoints, or an ensemble file.")
    if not 0 <= cfg.teacher_weight <= 1:
        raise EnsembleError(f"--teacher-weight is a share from 0 to 1, not {cfg.teacher_weight}.")
    if not 0 < cfg.distillation_temperature < float("inf"):
        raise EnsembleError(f"--distillation-temperature must be above 0, not {cfg.distillation_temperature}.")
    if cfg.teacher_top_k < 1:
        raise EnsembleError(f"--teacher-top-k must be at least 1, not {cfg.teacher_top_k}.")
    if cfg.ctc_weight and task.reads != "speech":
        raise EnsembleError("--ctc-weight is for speech. Leave it out.")
