"""fairseq 0.12.2 saves an unused copy of each encoder weight, and later builds refuse such a checkpoint."""

from typing import Any

COPIES = [f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]


def apply(transformer_layer: Any) -> None:
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_load = layer_class._load_from_state_dict

    def load_without_copies(layer: Any, state: dict[str, Any], prefix: str, *arguments: Any) -> None:
        for name in COPIES:
            state.pop(prefix + name, None)  # 0.12.2 makes them again
        stock_load(layer, state, prefix, *arguments)

    layer_class._load_from_state_dict = load_without_copies
