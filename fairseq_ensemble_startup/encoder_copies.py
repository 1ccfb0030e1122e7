"""fairseq 0.12.2 saves an unused copy of each encoder weight, and later builds refuse such a checkpoint."""

from types import ModuleType

COPIES = [f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]


def apply(transformer_layer: ModuleType) -> None:
    """Drop the copies from a checkpoint as an encoder layer loads it."""
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_load = layer_class._load_from_state_dict

    def load_without_copies(layer: object, state: dict[str, object], prefix: str, *arguments: object) -> None:
        for name in COPIES:
            state.pop(prefix + name, None)  # 0.12.2 makes them again
        stock_load(layer, state, prefix, *arguments)

    layer_class._load_from_state_dict = load_without_copies
