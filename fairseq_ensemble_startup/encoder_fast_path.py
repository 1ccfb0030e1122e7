"""Post-norm encoder layers call a private torch kernel whose arguments have changed ("Mask Type should be defined")."""

from typing import Any


def apply(transformer_layer: Any) -> None:
    # A property outranks the attribute that each layer sets on itself.
    transformer_layer.TransformerEncoderLayerBase.can_use_fastpath = property(lambda _: False, lambda _, value: None)
