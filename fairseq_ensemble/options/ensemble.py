"""Everything that can be said about an ensemble, under the names of `fairseq-generate`'s flags."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from fairseq.tasks.translation import TranslationConfig

from ..combiners import Combiner
from ..data.folder import DEFAULT_CONFIG
from ..errors import EnsembleError
from ..flags import as_flag, split_paths
from ..members import MemberOptions
from ..search.options import SearchOptions
from ..selection import Selector

PRECISIONS = {"float32": torch.float32, "bfloat16": torch.bfloat16, "int8": torch.float32}  # of the activations
_ONLY_FOR = {
    "speech": ("config_yaml", "language"),
    "text": ("source_lang", "target_lang", "source_prefix", "dataset_impl", "left_pad_source", "truncate_source"),
}


@dataclass(frozen=True)
class EnsembleOptions:
    paths: Sequence[str]
    data: str | None = None
    search: SearchOptions = field(default_factory=SearchOptions)

    combiner: str | Combiner | None = None
    combiner_weights: str | Sequence[float] | None = None
    combiner_state: str | os.PathLike[str] | None = None
    combiner_options: str | Mapping[str, Any] | None = None
    selector: str | Selector | None = None
    selector_state: str | os.PathLike[str] | None = None
    selector_options: str | Mapping[str, Any] | None = None
    member_tokenizers: str | Sequence[str | os.PathLike[str]] | None = None
    joint_ctc_weight: float | None = None
    word_confidence: str | Sequence[float] | None = None
    lm_path: str | os.PathLike[str] | None = None
    normalizer: str = "none"
    bleu_tokenizer: str | None = None
    seed: int | None = None

    engine: str = "auto"
    cuda_graphs: bool = False
    precision: str | None = None
    fp16: bool = False
    cpu: bool = False
    max_tokens: int | None = None
    batch_size: int | None = None
    max_source_positions: int | None = None
    max_target_positions: int = 1024
    trust_checkpoints: bool = False
    checkpoint_suffix: str = ""
    gen_subset: str = "test"
    post_process: str | None = None

    config_yaml: str = DEFAULT_CONFIG
    language: str | None = None
    padding_stride: int | None = None

    source_lang: str | None = None
    target_lang: str | None = None
    source_prefix: str | None = None
    dataset_impl: str | None = None
    left_pad_source: bool = True
    truncate_source: bool = False

    @classmethod
    def from_flags(cls, paths: Any, data: Any, flags: Mapping[str, Any]) -> "EnsembleOptions":
        own, search = _split_flags(flags, {field.name for field in fields(cls)} - {"paths", "data", "search"})
        return cls(split_paths(paths), os.pathsep.join(split_paths(data)) or None, SearchOptions(**search), **own)

    def __post_init__(self) -> None:
        if not self.paths or not all(self.paths):
            raise EnsembleError("An ensemble needs at least one checkpoint or model, and --path has an empty entry.")
        if self.joint_ctc_weight is not None and not 0 <= self.joint_ctc_weight <= 1:
            raise EnsembleError(f"--joint-ctc-weight is a share from 0 to 1, not {self.joint_ctc_weight}.")
        if self.precision not in (None, *PRECISIONS):
            raise EnsembleError(f"Unknown precision '{self.precision}'. Choose from: {', '.join(PRECISIONS)}.")
        if self.precision and self.fp16:
            raise EnsembleError(f"--fp16 and --precision {self.precision} contradict each other. Give one.")
        if self.precision == "int8" and self.cuda_graphs:
            raise EnsembleError("--precision int8 is for the CPU, and --cuda-graphs for a GPU. Give one.")
        for name in ("max_tokens", "batch_size", "max_source_positions", "max_target_positions", "padding_stride"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise EnsembleError(f"{as_flag(name)} must be at least 1, not {value}.")

    @property
    def dtype(self) -> torch.dtype:
        return torch.float16 if self.fp16 else PRECISIONS[self.precision or "float32"]

    @property
    def folders(self) -> list[str]:
        """DATA is one folder, whose name may hold a colon, or a folder for each member."""
        return [self.data] if self.data and Path(self.data).is_dir() else split_paths(self.data)

    def for_member(self, position: int) -> MemberOptions:
        shared = {field.name for field in fields(MemberOptions)} & {field.name for field in fields(self)}
        given = {name: getattr(self, name) for name in shared}
        for name, each in (("data", self.folders), ("source_lang", split_paths(self.source_lang))):
            if len(each) > 1 and not len(each) == len(self.paths) == len(self.folders):
                raise EnsembleError(
                    f"{'DATA' if name == 'data' else '--source-lang'} names {len(each)} "
                    f"{'folders' if name == 'data' else 'languages'}, for {len(self.paths)} members. Give one for all, "
                    "or one for each member with a folder for each."
                )
            given[name] = each[position] if len(each) > 1 else given[name]
        return MemberOptions(**given)

    def require_suitable_for(self, reads: str) -> None:
        for name in _ONLY_FOR["text" if reads == "speech" else "speech"]:
            if getattr(self, name) != getattr(EnsembleOptions, name):
                raise EnsembleError(f"'{name}' is not a flag that can be used here, for {reads}.")


def search_overrides(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `flags` that the search reads. Any other is refused."""
    return _split_flags(flags, set())[1]


def _split_flags(flags: Mapping[str, Any], own_names: set[str]) -> tuple[dict[str, Any], dict[str, Any]]:
    """fairseq has flags that do nothing here. They pass at their defaults, so that its whole config can be given."""
    search_names = {field.name for field in fields(SearchOptions)}
    defaults = {
        field.name: field.default for config in (GenerationConfig, TranslationConfig) for field in fields(config)
    }
    for name, value in flags.items():
        if name not in own_names | search_names and (name not in defaults or value != defaults[name]):
            raise EnsembleError(f"'{name}' is not a flag that can be used here: it would have no effect.")
    given = {name: value for name, value in flags.items() if value is not None}
    own = {name: given[name] for name in own_names & given.keys()}
    return own, {name: given[name] for name in search_names & given.keys()}
