"""Builds the task and the models as `fairseq-generate` does, from Python arguments."""

import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.dataclass.configs import GenerationConfig

from fairseq_ensemble_startup.safe_loading import TRUST_VARIABLE

from ..data.checkpoints import MemberFile
from ..errors import EnsembleError
from ..tasks.base import EnsembleTask
from ..tasks.speech_to_text import EnsembleSpeechConfig, EnsembleSpeechTask
from ..tasks.translation import EnsembleTranslationConfig, EnsembleTranslationTask

# What fairseq's parser would fill in for the fields that a task borrows from other groups of flags.
_BORROWED_DEFAULTS: dict[str, Any] = {
    "post_process": None,
    "lm_path": None,
    "gen_subset": "test",
    "num_shards": 1,
    "shard_id": 0,
    "checkpoint_suffix": "",
    "seed": 1,
    "train_subset": "train",
    "save_dir": "",
    "dataset_impl": None,
    "required_seq_len_multiple": 1,
}


@contextmanager
def trusting(trust_checkpoints: bool) -> Iterator[None]:
    if not trust_checkpoints or os.environ.get(TRUST_VARIABLE) == "1":
        yield
        return
    os.environ[TRUST_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[TRUST_VARIABLE]


def build_task(paths: Sequence[str], flags: dict[str, Any]) -> tuple[EnsembleTask, GenerationConfig]:
    """The task that suits these checkpoints. `flags` are the task's and fairseq's generation flags, by field name."""
    if not paths:
        raise EnsembleError("An ensemble needs at least one checkpoint.")
    is_speech = MemberFile(Path(paths[0])).is_speech
    config_class = EnsembleSpeechConfig if is_speech else EnsembleTranslationConfig
    task_names, search_names = ({field.name for field in fields(cls)} for cls in (config_class, GenerationConfig))
    if unknown := sorted(flags.keys() - ((task_names | search_names) - {"num_shards", "shard_id"})):
        raise EnsembleError(
            f"'{unknown[0]}' is not a flag that can be used here, for {'speech' if is_speech else 'text'}."
        )
    values: dict[str, Any] = _BORROWED_DEFAULTS | flags | {"path": os.pathsep.join(paths)}
    config = config_class(**{name: value for name, value in values.items() if name in task_names})
    search = GenerationConfig(**{name: value for name, value in flags.items() if name in search_names})
    return (EnsembleSpeechTask if is_speech else EnsembleTranslationTask).setup_task(config), search


def choose_devices(names: str | Sequence[str] | None, cpu: bool, local_rank: int) -> list[torch.device]:
    if names is None:
        has_gpu = torch.cuda.is_available() and not cpu
        return [torch.device("cuda", local_rank % torch.cuda.device_count()) if has_gpu else torch.device("cpu")]
    devices = []
    for name in names.split(",") if isinstance(names, str) else names:
        try:
            devices.append(torch.zeros(1, device=name.strip()).device)
        except (RuntimeError, AssertionError) as error:
            raise EnsembleError(f"--member-devices: cannot use '{name}'. {str(error).splitlines()[0]}") from None
    if not devices or (cpu and any(device.type != "cpu" for device in devices)):
        raise EnsembleError("--member-devices needs at least one device, and with --cpu only the CPU.")
    return devices


def load_models(task: EnsembleTask, search: GenerationConfig, devices: Sequence[torch.device], fp16: bool) -> list[Any]:
    """Neighbours in --path share a device, so that they can still be stacked."""
    models, _ = checkpoint_utils.load_model_ensemble([str(file.path) for file in task.member_files], task=task)
    for position, model in enumerate(models):
        model.to(devices[position * len(devices) // len(models)], torch.float16 if fp16 else torch.float32)
        model.prepare_for_inference_(Namespace(generation=search))
    return models
