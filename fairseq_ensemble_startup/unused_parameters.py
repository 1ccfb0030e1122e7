"""Data-parallel training waits for a gradient for every weight, and 0.12.2's unused copies never get one."""

from types import ModuleType
from typing import Any

from .encoder_copies import COPIES


def apply(distributed_model: ModuleType) -> None:
    """Have `DistributedDataParallel` ignore the copies, and accept a model on the CPU."""
    stock = distributed_model.DistributedDataParallel

    class DistributedDataParallel(stock):  # type: ignore[misc,valid-type]
        def __init__(self, module: Any, **options: object) -> None:
            # Not sooner: fairseq imports the patched module while its layers are only half defined.
            from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

            layers = [name for name, layer in module.named_modules() if isinstance(layer, TransformerEncoderLayerBase)]
            ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
            copies = [f"{layer}.{copy}" for layer in layers for copy in COPIES]
            module._ddp_params_and_buffers_to_ignore = [*ignored, *copies]
            if next(module.parameters()).is_cpu:  # fairseq names a GPU regardless
                options |= {"device_ids": None, "output_device": None}
            super().__init__(module, **options)

    vars(distributed_model).update(DistributedDataParallel=DistributedDataParallel)
