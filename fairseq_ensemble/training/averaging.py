"""Averaging checkpoints of one training run, and stripping them for sharing."""

import re
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from omegaconf import OmegaConf
from torch import Tensor

from ..data.checkpoints import SETTINGS_KEY, MemberFile, read_checkpoint
from ..support.errors import EnsembleError
from ..support.files import OutputFile

# Every setting that names a file or a host of the training machine, in any task or model, has one of these.
_PATH_SEPARATOR = re.compile(r"[/\\]")
# These may be in the working folder, and then have none.
_BARE_PATHS = {"data", "save_dir", "feature_cache", "user_dir", "tensorboard_logdir", "log_file", "boosting_weights"}


def average_checkpoints(
    paths: Sequence[Path], output: OutputFile, strip: bool = False, joint_ctc_weight: float | None = None
) -> None:
    """Write the mean of the weights, with the last checkpoint's settings.

    `strip` drops the optimiser and local paths, and stores half precision. A fitted combiner still recognises a
    stripped copy. `joint_ctc_weight` replaces the CTC weight for decoding that was stored in training.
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
        state = {
            **{key: _without_paths(state[key]) for key in ("args", "cfg") if key in state},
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


def _without_paths(value: Any, key: str = "") -> Any:
    """The settings with their paths emptied. Decoding reads none of those, but for the name of the data's config."""
    if OmegaConf.is_config(value):
        return OmegaConf.create(_without_paths(OmegaConf.to_container(value)))
    if isinstance(value, Namespace):
        return Namespace(**_without_paths(vars(value)))
    if isinstance(value, dict):
        return {name: _without_paths(part, name) for name, part in value.items() if name != "job_logging_cfg"}
    if isinstance(value, list):
        return [_without_paths(part, key) for part in value]
    if not isinstance(value, str) or not (key in _BARE_PATHS or _PATH_SEPARATOR.search(value)):
        return value
    return {"user_dir": None, "config_yaml": _PATH_SEPARATOR.split(value)[-1]}.get(key, "")
