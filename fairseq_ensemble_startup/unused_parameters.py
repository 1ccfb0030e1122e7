"""Data-parallel training waits for a gradient for every weight, and 0.12.2's unused copies never get one."""

from typing import Any

from .encoder_copies import COPIES


def apply(distributed_model: Any) -> None:
    stock = distributed_model.DistributedDataParallel

    class DistributedDataParallel(stock):  # type: ignore[misc,valid-type]
        def __init__(self, module: Any, **options: Any) -> None:
            # Not sooner: fairseq imports the patched module while its layers are only half defined.
            from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

            layers = [name for name, own in module.named_modules() if isinstance(own, TransformerEncoderLayerBase)]
            ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
            module._ddp_params_and_buffers_to_ignore = [
                *ignored,
                *(f"{own}.{copy}" for own in layers for copy in COPIES),
            ]
            if next(module.parameters()).is_cpu:  # fairseq names a GPU regardless
                options |= {"device_ids": None, "output_device": None}
            super().__init__(module, **options)

    distributed_model.DistributedDataParallel = DistributedDataParallel
