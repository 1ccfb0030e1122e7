"""The combiner that a task's flags ask for, checked against its members before anything is decoded."""

import logging
import shlex
from pathlib import Path
from typing import Any

from ..combiners import Combiner, build_combiner
from ..combiners.state import StateFile
from ..errors import EnsembleError

logger = logging.getLogger(__name__)


def choose_combiner(task: Any) -> Combiner:
    cfg = task.cfg
    if isinstance(cfg.combiner, Combiner):  # from Python
        if cfg.combiner_weights or cfg.combiner_options or cfg.combiner_state:
            raise EnsembleError("A built combiner would ignore weights, options and state. Give its name instead.")
        cfg.combiner.check_member_count(len(task.member_files))
        return cfg.combiner
    state = StateFile.read(Path(cfg.combiner_state)) if cfg.combiner_state else None
    combiner = build_combiner(cfg.combiner, weights=cfg.combiner_weights, options=cfg.combiner_options, state=state)
    if state is not None:
        check_state(state, task)
    elif not combiner.runs_unfitted():
        command = ["fairseq-ensemble", "fit", cfg.data, "--path", cfg.path, "--fit-subset", task.default_fit_subset]
        command += ["--combiner", cfg.combiner]
        if cfg.combiner_options:
            command += ["--combiner-options", cfg.combiner_options]
        if cfg.joint_ctc_weight is not None:
            command += ["--joint-ctc-weight", cfg.joint_ctc_weight]
        raise EnsembleError(
            f"The combiner {cfg.combiner} must be fitted on held-out data first. Run\n"
            f"  {shlex.join(map(str, command))} --output state.safetensors\n"
            "and then decode with --combiner-state state.safetensors"
        )
    combiner.check_member_count(len(task.member_files))
    return combiner


def check_state(state: StateFile, task: Any) -> None:
    present, fitted = task.provenance(task.cfg.gen_subset), state.provenance
    state.require_members(present)
    if fitted.members and fitted.joint_ctc_weights != present.joint_ctc_weights:
        logger.warning(
            "%s was fitted with joint CTC weights %s, and is used with %s. Refit it for the best results.",
            *(state.path, fitted.joint_ctc_weights, present.joint_ctc_weights),
        )
    if fitted.subset == present.subset:
        logger.warning(
            "%s was fitted on %s, the subset being decoded: its score will flatter.", state.path, fitted.subset
        )
