"""The folder that `adapt` writes: a LoRA adapter in peft's format, with a note of the model that it is for."""

import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ..data.tables import read_text
from ..runtime.lora import Lora
from ..support.errors import EnsembleError, require_format
from ..support.files import checksum_of

FORMAT_VERSION = 1
CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
NOTE = "fairseq_ensemble"  # the key of our own facts, as JSON, in the weights' metadata
_PEFT_PREFIX, _DOWN, _UP = "base_model.model.", ".lora_A.weight", ".lora_B.weight"


@dataclass(frozen=True, eq=False)
class Adapter:
    """An adapter, read without peft, which is slow to import and needs the model in floating point."""

    lora: Lora
    base_name: str
    base_revision: str  # empty unless the model is from the hub
    base_fingerprint: str

    @classmethod
    def read(cls, folder: Path) -> "Adapter":
        """Reads a folder that `adapt` wrote."""
        if missing := [name for name in (CONFIG, WEIGHTS) if not (folder / name).is_file()]:
            raise EnsembleError(f"there is no {folder / missing[0]}. Give the folder that `adapt` wrote.")
        try:
            config = json.loads(read_text(folder / CONFIG))
            with safe_open(folder / WEIGHTS, "pt") as file:
                tensors = {
                    name.removeprefix(_PEFT_PREFIX): file.get_tensor(name).clone() for name in file.offset_keys()
                }
                metadata = file.metadata() or {}
            if NOTE not in metadata:
                raise EnsembleError(
                    f"`adapt` did not write {folder}. Any other adapter must lie beside its model's weights."
                )
            note = json.loads(metadata[NOTE])
            require_format(note["format"], FORMAT_VERSION, str(folder / WEIGHTS))
            scale = config["lora_alpha"] / config["r"]
            layers = [name.removesuffix(_DOWN) for name in tensors if name.endswith(_DOWN)]
            matrices = {layer: (tensors[layer + _DOWN], scale * tensors[layer + _UP]) for layer in layers}
            lora = Lora(f"{checksum_of(folder / WEIGHTS)[:32]}*{scale}", matrices)
            return cls(lora, config["base_model_name_or_path"], config["revision"] or "", note["base_fingerprint"])
        except (json.JSONDecodeError, SafetensorError, KeyError, TypeError, ZeroDivisionError) as error:
            raise EnsembleError(f"the adapter in {folder} is damaged: {type(error).__name__}: {error}.") from None
