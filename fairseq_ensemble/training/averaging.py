"""Averaging checkpoints of one training run, and stripping them for sharing."""

from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..data.checkpoints import SETTINGS_KEY, MemberFile, read_checkpoint
from ..errors import EnsembleError
from ..files import OutputFile

# Settings that name the training machine's files. Decoding does not read them.
_LOCAL_PATHS = {"data", "save_dir", "feature_cache", "user_dir", "tensorboard_logdir", "log_file", "boosting_weights"}


def average_checkpoints(
    paths: Sequence[Path], output: OutputFile, strip: bool = False, joint_ctc_weight: float | None = None
) -> None:
    """Write the mean of the weights, with the last checkpoint's settings.

    `strip` drops the optimiser and local paths, and stores half precision. A fitted combiner still recognises a
    stripped copy. `joint_ctc_weight` replaces the decoding share that was stored in training.
    """
    state, last = read_checkpoint(paths[-1]), MemberFile(paths[-1])
    totals = {name: weight.double() for name, weight in state["model"].items() if weight.is_floating_point()}
    for path in paths[:-1]:
        weights = read_checkpoint(path)["model"]
        if _shapes(weights) != _shapes(state["model"]) or MemberFile(path).settings != last.settings:
            raise EnsembleError(
                f"{path} and {paths[-1]} differ in architecture, feature or dictionary. Only checkpoints of one "
                "training run can be averaged; give different members to --path."
            )
        for name, total in totals.items():
            total += weights[name]
    for name, total in totals.items():
        mean = total.div_(len(paths)).to(state["model"][name].dtype)
        state["model"][name] = mean.half() if strip else mean
    if joint_ctc_weight is not None:
        if last.settings is None or not last.has_ctc_head or not 0 <= joint_ctc_weight <= 1:
            raise EnsembleError("--joint-ctc-weight is a share from 0 to 1, for a member of our task with a CTC head.")
        state["task_state"][SETTINGS_KEY]["joint_ctc_weight"] = joint_ctc_weight
    if strip:
        state = {key: _without_paths(state[key]) for key in ("args", "cfg") if key in state} | {
            "model": state["model"],
            "task_state": state.get("task_state", {}),
            "optimizer_history": state["optimizer_history"][-1:],
            "extra_state": {"train_iterator": None},
        }
    output.write(partial(_save, state))


def _save(state: object, path: Path) -> None:
    with path.open("wb") as file:  # given a path, torch reports a full disk as a RuntimeError
        torch.save(state, file)


def _shapes(weights: dict[str, Tensor]) -> dict[str, torch.Size]:
    return {name: weight.shape for name, weight in weights.items()}


def _without_paths(config: Any) -> Any:
    if isinstance(config, Namespace):
        return Namespace(**_without_paths(vars(config)))
    if not isinstance(config, dict):
        return config
    blank = {key: None if key == "user_dir" else "" for key in _LOCAL_PATHS if isinstance(config.get(key), str)}
    return {key: _without_paths(value) for key, value in config.items() if key != "job_logging_cfg"} | blank
