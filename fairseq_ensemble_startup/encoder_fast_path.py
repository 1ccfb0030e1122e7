"""Post-norm encoder layers call a private torch kernel whose arguments have changed ("Mask Type should be defined")."""

import functools
from typing import Any


def apply(transformer_layer: Any) -> None:
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_init = layer_class.__init__

    @functools.wraps(stock_init)
    def init(layer: Any, *arguments: Any, **options: Any) -> None:
        stock_init(layer, *arguments, **options)
        layer.can_use_fastpath = False

    layer_class.__init__ = init
