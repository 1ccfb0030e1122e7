"""A speech data folder: manifests beside fairseq's config.yaml."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import yaml

from ..features.audio import DEFAULT_RATE
from ..support.errors import EnsembleError, require_format
from ..support.fairseq_extra import import_fairseq_tokenizers
from .audio_files import sample_rate_of
from .locations import audio_roots, locate_audio
from .manifest import Utterance, read_manifest
from .tables import read_table, read_text
from .vocabulary import Vocabulary, read_symbols

FORMAT_KEY = "fairseq_ensemble_format"
FORMAT_VERSION = 2  # 2 added spans and channels to the audio column
DEFAULT_CONFIG = "config.yaml"


class DataFolder:
    """A folder of speech manifests. Its config is optional until needed, since our members bring their settings."""

    def __init__(self, root: Path, config_name: str = DEFAULT_CONFIG) -> None:
        self.root = root
        self.config_path = root / config_name

    @cached_property
    def config(self) -> dict[str, Any]:
        if self.config_path.name == DEFAULT_CONFIG and not self.config_path.exists():
            return {}
        try:
            config = yaml.safe_load(read_text(self.config_path)) or {}
        except yaml.YAMLError as error:
            raise EnsembleError(f"{self.config_path} is not valid YAML: {error}") from None
        if not isinstance(config, dict):
            raise EnsembleError(f"{self.config_path} must hold `key: value` settings.")
        require_format(config.get(FORMAT_KEY, FORMAT_VERSION), FORMAT_VERSION, str(self.config_path))
        unsupported = "prepend_bos_and_append_tgt_lang_tag"
        if config.get(unsupported):
            raise EnsembleError(f"{self.config_path} sets {unsupported}, which this task does not support.")
        return config

    @property
    def stored_feature(self) -> str:
        """What the `.npy` rows hold."""
        return self.config.get("stored_feature", "fbank")

    @property
    def has_language_tags(self) -> bool:
        return bool(self.config.get("prepend_tgt_lang_tag"))

    def utterances(self, subset: str, trusted_frames: int = 0) -> list[Utterance]:
        """The rows of `SUBSET.tsv`, or of several subsets joined by commas."""
        utterances = []
        for name in subset.split(","):
            path = self.root / f"{name}.tsv"
            if not path.is_file():
                present = ", ".join(sorted(file.stem for file in self.root.glob("*.tsv"))) or "none"
                raise EnsembleError(f"There is no manifest {path}. Subsets in that folder: {present}.")
            utterances += read_manifest(path, self._audio_root, trusted_frames)
        return utterances

    def vocabulary(self) -> Vocabulary:
        """Reads the dictionary and the tokenizers that the config names."""
        symbols = read_symbols(self.root / self.config.get("vocab_filename", "dict.txt"))
        bpe = dict(self.config.get("bpe_tokenizer") or {})
        pre_tokenizer = dict(self.config.get("pre_tokenizer") or {})
        if bpe.get("bpe") == "sentencepiece":
            return Vocabulary(symbols, self._find(bpe.get("sentencepiece_model", "")).read_bytes(), {}, pre_tokenizer)
        if bpe.get("bpe") or "sentencepiece_model" in bpe:
            known = import_fairseq_tokenizers().BPE_REGISTRY
            if bpe.get("bpe") not in known:
                raise EnsembleError(
                    f"{self.config_path}: under bpe_tokenizer, bpe is {bpe.get('bpe')!r}. "
                    f"Choose from: {', '.join(known)}."
                )
        files = {key: str(self.root / str(value)) for key, value in bpe.items() if (self.root / str(value)).is_file()}
        return Vocabulary(symbols, None, bpe | files, pre_tokenizer)

    def stock_sample_rate(self, train_subset: str, decoded_subset: str) -> int:
        """The rate that stock members were trained at. fairseq does not store it, so it is read from the audio."""
        if stated := self.config.get("sample_rate"):
            return stated
        return self._rate_of(train_subset) or min(DEFAULT_RATE, self._rate_of(decoded_subset) or DEFAULT_RATE)

    def _rate_of(self, subset: str) -> int | None:
        path = self.root / f"{subset.split(',')[0]}.tsv"
        with suppress(EnsembleError, StopIteration):  # the training audio need not be here
            _, row = next(read_table(path, ["audio"]))
            return sample_rate_of(locate_audio(row["audio"], audio_roots(path, self._audio_root)))
        return None

    @property
    def _audio_root(self) -> str:
        return str(self.config.get("audio_root") or "")

    def stock_transforms(self, subset: str) -> list[tuple[str, Any]]:
        """The name and the settings of each feature transform that stock fairseq applies to a held-out subset."""
        if not self.config:
            raise EnsembleError(
                f"Stock speech members need the config they were trained with, and there is no {self.config_path}. "
                "Name it with --config-yaml."
            )
        if self._transform_names("waveform_transforms", subset):
            raise EnsembleError(f"{self.config_path} has waveform_transforms for {subset}, which are not supported.")
        # fairseq's main branch has a second name for them, and applies both lists.
        names = [name for key in ("transforms", "feature_transforms") for name in self._transform_names(key, subset)]
        return [(name, self._transform_settings(name)) for name in names]

    def _transform_names(self, key: str, subset: str) -> list[str]:
        by_subset = self.config.get(key) or {}
        return next((by_subset[name] for name in (subset, "_eval", "*") if by_subset.get(name) is not None), [])

    def _transform_settings(self, name: str) -> Any:
        settings = self.config.get(name)
        if name == "global_cmvn":
            return {"stats_npz_path": str(self._find((settings or {}).get("stats_npz_path", "")))}
        return settings

    def _find(self, name: str) -> Path:
        # fairseq's recipes write absolute paths, which go stale when the folder moves.
        for path in (self.root / name, Path(name), self.root / Path(name).name):
            if path.is_file():
                return path
        raise EnsembleError(f"{self.config_path} names the file '{name}', which does not exist.")
