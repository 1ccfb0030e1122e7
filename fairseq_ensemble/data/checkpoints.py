"""What a member's checkpoint says about it. docs/formats.md describes the stored settings."""

import hashlib
import os
import re
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from fairseq_ensemble_startup import safe_loading

from ..features import FeatureConfig
from ..support.errors import EnsembleError, require_format
from ..support.fairseq_extra import require_fairseq
from .vocabulary import Vocabulary

FORMAT_VERSION = 1
SETTINGS_KEY = "fairseq_ensemble"

# Entries that vary between fairseq builds while the model stays the same: version marks, and 0.12.2's unused copies.
_BUILD_SPECIFIC = re.compile(r"(^|\.)(version|_float_tensor|(fc[12]|in_proj|out_proj)_(weight|bias))$")


@dataclass
class MemberSettings:
    """What our tasks store in a checkpoint, so that it works without the folder that it was trained from."""

    vocabulary: Vocabulary
    source_symbols: list[str] | None = None  # translation
    feature: FeatureConfig | None = None  # speech
    joint_ctc_weight: float = 0.0
    usual_seconds: float | None = None  # speech: the 95th percentile of the training utterances' lengths

    def as_task_state(self) -> dict[str, object]:
        """These settings as an entry of a checkpoint's `task_state`."""
        return {SETTINGS_KEY: {"format": FORMAT_VERSION, **asdict(self)}}

    @classmethod
    def from_task_state(cls, task_state: dict[str, Any] | None, name: str) -> "MemberSettings | None":
        """Reads the settings of the checkpoint `name`. One that stock fairseq wrote gives None."""
        stored = (task_state or {}).get(SETTINGS_KEY)
        if stored is None:
            return None
        require_format(stored.get("format"), FORMAT_VERSION, name)
        feature = stored["feature"] and FeatureConfig(**stored["feature"])
        vocabulary, seconds = Vocabulary(**stored["vocabulary"]), stored.get("usual_seconds")
        if "://" in repr((vocabulary.bpe, vocabulary.pre_tokenizer)) and not safe_loading.is_trusting():
            raise EnsembleError(f"{name} would fetch its tokenizer from an address. {safe_loading.TRUST_ADVICE}")
        return cls(vocabulary, stored["source_symbols"], feature, stored["joint_ctc_weight"], seconds)


@contextmanager
def trusting(trust_checkpoints: bool) -> Iterator[None]:
    """Lets checkpoints run their pickled code within the block, if `trust_checkpoints` is set."""
    if not trust_checkpoints or safe_loading.is_trusting():
        yield
        return
    os.environ[safe_loading.TRUST_VARIABLE] = "1"
    try:
        yield
    finally:
        del os.environ[safe_loading.TRUST_VARIABLE]


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Opens a checkpoint safely. Its tensors are mapped, and not yet read into memory."""
    if not path.exists():  # it may be a mistyped model folder, for which fairseq is no remedy
        raise EnsembleError(f"Cannot open checkpoint {path}: No such file or directory.")
    require_fairseq(f"The checkpoint {path}")
    try:
        return safe_loading.read_checkpoint(path)
    except safe_loading.CheckpointError as error:
        raise EnsembleError(str(error)) from None


def _config_section(state: dict[str, Any], section: str) -> dict[str, Any]:
    """One section of a checkpoint's config, whichever fairseq wrote it."""
    stored = state.get("args") or (state.get("cfg") or {}).get(section) or {}
    return vars(stored) if isinstance(stored, Namespace) else dict(stored)


def fingerprint_symbols(symbols: list[str]) -> str:
    """A digest of a dictionary's symbols, in their order."""
    return hashlib.sha256("\n".join(symbols).encode()).hexdigest()[:32]


class MemberFile:
    """What a checkpoint tells about its member before the model is built."""

    def __init__(self, path: Path) -> None:
        state = read_checkpoint(path)
        self.path = path
        self.settings = MemberSettings.from_task_state(state.get("task_state"), str(path))
        self.model_config = _config_section(state, "model")
        self.task_config = _config_section(state, "task")
        self.train_subset = str(_config_section(state, "dataset").get("train_subset") or "train")
        self.weight_shapes = {name: tuple(getattr(weight, "shape", ())) for name, weight in state["model"].items()}
        stored = (state.get("task_state") or {}).get("target_dictionary")  # wav2vec's task keeps it there
        self.stored_symbols: list[str] | None = stored and list(stored.symbols)
        self.has_ctc_head = "encoder.ctc_proj.weight" in state["model"]
        self.embedding_rows = {
            side: len(weight)
            for side in ("encoder", "decoder")
            if (weight := state["model"].get(f"{side}.embed_tokens.weight")) is not None
        }

    @property
    def is_speech(self) -> bool:
        if self.settings is not None:
            return self.settings.feature is not None
        return "speech" in str(self.task_config.get("_name") or self.task_config.get("task"))

    @cached_property
    def fingerprint(self) -> str:
        """A digest of the weights at half precision, so that a stripped copy has the same one."""
        digest = hashlib.sha256()
        for name, weight in sorted(read_checkpoint(self.path)["model"].items()):
            if torch.is_tensor(weight) and not _BUILD_SPECIFIC.search(name):
                digest.update(name.encode() + weight.half().numpy().tobytes())
        return digest.hexdigest()[:32]
