"""Post-norm encoder layers call a private torch kernel whose arguments have changed ("Mask Type should be defined")."""

import functools
from types import ModuleType


def apply(transformer_layer: ModuleType) -> None:
    """Turn the fast path off in each new encoder layer."""
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_init = layer_class.__init__

    @functools.wraps(stock_init)
    def init(layer: object, *arguments: object, **options: object) -> None:
        stock_init(layer, *arguments, **options)
        vars(layer).update(can_use_fastpath=False)

    layer_class.__init__ = init
