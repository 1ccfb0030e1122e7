"""A checkpoint for sharing: the weights at half precision, and nothing that only training needs."""

from pathlib import Path

import torch

from ..data.checkpoints import SETTINGS_KEY, read_checkpoint
from ..files import replacing

_TRAINING_PATHS = {"common": ["user_dir"], "task": ["data", "save_dir", "feature_cache"], "checkpoint": ["save_dir"]}


def strip_checkpoint(source: Path, destination: Path, joint_ctc_weight: float | None = None) -> None:
    """Copy a checkpoint of ours without its optimiser and its paths. A fitted combiner still recognises the copy."""
    state = read_checkpoint(source)
    config = {section: values for section, values in state["cfg"].items() if section != "job_logging_cfg"}
    for section, keys in _TRAINING_PATHS.items():
        config[section] = config[section] | {key: "" for key in keys if config[section].get(key)}
    config["common"]["user_dir"] = None
    if joint_ctc_weight is not None:
        state["task_state"][SETTINGS_KEY]["joint_ctc_weight"] = joint_ctc_weight
    stripped = {
        "cfg": config,
        "model": {
            name: weight.half() if weight.is_floating_point() else weight for name, weight in state["model"].items()
        },
        "task_state": state["task_state"],
        "optimizer_history": state["optimizer_history"][-1:],
        "extra_state": {"train_iterator": None},
    }
    with replacing(destination) as scratch, scratch.open("wb") as file:
        torch.save(stripped, file)
