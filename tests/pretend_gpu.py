"""Simulated GPUs. The values stay on the CPU, and each storage only notes the device that it claims.

What CUDA would refuse is listed in `faults`, with the line that did it.
"""

import traceback
from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
from torch.overrides import TorchFunctionMode

from fairseq_ensemble.runtime import graphs
from fairseq_ensemble.search import setup

HOST = torch.device("cpu")
MOVES = ("to", "cuda", "cpu", "type_as")
ACROSS_DEVICES = ("copy_", "expand_as", "view_as", "__set__", "_has_compatible_shallow_copy_type", "lstm")
PACKING = ("_pack_padded_sequence", "_pad_packed_sequence")  # their lengths stay on the host
HOST_ONLY = ("numpy", "__array__", "data_ptr")
SYNCHRONIZING = ("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "nonzero", "masked_select")
SYNCHRONIZING += ("unique", "unique_consecutive", "bincount", "tensor", "new_tensor")


def tensors_in(value):
    if isinstance(value, (tuple, list, dict)):
        return [leaf for part in (value.values() if isinstance(value, dict) else value) for leaf in tensors_in(part)]
    return [value] if isinstance(value, torch.Tensor) else []


def device_of(tensor):
    return getattr(tensor.untyped_storage(), "claimed_device", HOST)


def claim(tensor, device):
    tensor.untyped_storage().claimed_device = device
    return tensor


def as_device(name):
    device = torch.device("cuda", name) if isinstance(name, int) else torch.device(name)
    return torch.device(device.type, device.index or 0) if device.type in ("cuda", "mps") else device


class PretendGpu(TorchFunctionMode):
    def __init__(self):
        super().__init__()
        self.faults, self.used, self.captures, self._is_capturing = set(), set(), 0, False

    def __torch_function__(self, function, types, arguments=(), options=None):
        name, options = getattr(function, "__name__", ""), dict(options or {})
        tensors = tensors_in([arguments, options])
        if function is torch.device or name == "_parse_to" or any(tensor.is_meta for tensor in tensors):
            return function(*arguments, **options)
        if name == "__get__":
            device = device_of(tensors[0])
            answers = {"device": device, "is_cuda": device.type == "cuda", "is_cpu": device == HOST}
            attribute = getattr(function.__self__, "__name__", "")
            return answers[attribute] if attribute in answers else function(*arguments)
        if name in MOVES:
            return self._move(name, *arguments, **options)
        device = self._device_of_result(name, arguments, tensors)
        if options.get("device") is not None and as_device(options["device"]).type != "meta":
            device, options["device"] = as_device(options["device"]), HOST
        name = "tensor" if name == "as_tensor" and not tensors else name
        if device != HOST:
            self._check_use_of_device(name)
            self.used.add(device.index)
        result, old = function(*arguments, **options), {tensor.untyped_storage()._cdata for tensor in tensors}
        for tensor in tensors_in(result)[: 1 if name in PACKING else None]:
            if tensor.untyped_storage()._cdata not in old:
                claim(tensor, device)
            self._refuse(device.type == "mps" and tensor.dtype == torch.float64, "float64 on Apple's GPU")
        return result

    def _move(self, name, tensor, *arguments, copy=False, **options):
        if arguments and torch.is_tensor(arguments[0]):
            device, dtype = device_of(arguments[0]), arguments[0].dtype
        elif name == "to":
            device, dtype, *_ = torch._C._nn._parse_to(*arguments, **options)
        else:
            device, dtype = HOST if name == "cpu" else (arguments or [options.get("device")])[0] or 0, None
        device = device_of(tensor) if device is None else as_device(device)
        if device.type == "meta":
            return tensor.to(device, dtype)
        crosses = device != device_of(tensor)
        self._refuse(crosses and self._is_capturing, "a transfer inside a capture")
        return claim(tensor.to(dtype or tensor.dtype, copy=copy or crosses), device)

    def _device_of_result(self, name, arguments, tensors):
        # A single number on the host goes with any device.
        devices = {
            device_of(tensor) for tensor in tensors if (tensor.dim() and tensor.numel()) or device_of(tensor) != HOST
        }
        if name in ("__getitem__", "__setitem__"):
            home, indices = device_of(tensors[0]), tensors_in(arguments[1])
            self._refuse(any(device_of(i) not in (HOST, home) and i.dim() for i in indices), "a foreign index")
            foreign = [value for value in tensors_in(arguments[2:]) if value.dim() and device_of(value) != home]
            self._refuse(bool(foreign and indices), "an indexed write from another device")
            synchronizes = any(i.dtype == torch.bool or device_of(i) == HOST or not i.dim() for i in indices)
            self._refuse(synchronizes and self._is_capturing, "an index that the host must read, inside a capture")
            return home
        if name in (*ACROSS_DEVICES, *PACKING, "__deepcopy__"):
            return device_of(tensors[0])
        self._refuse(len(devices) > 1, f"{name} on two devices")
        return next(iter(devices - {HOST}), HOST)

    def _check_use_of_device(self, name):
        self._refuse(name in HOST_ONLY, f"{name} of a tensor on a GPU")
        self._refuse(name in SYNCHRONIZING and self._is_capturing, f"{name} inside a capture")
        if name == "scaled_dot_product_attention" and torch.backends.cuda.cudnn_sdp_enabled():
            is_decoder = any(frame.name == "step" for frame in traceback.extract_stack())
            self._refuse(is_decoder, "cuDNN's attention in a decoder")

    def _refuse(self, is_wrong, what):
        if is_wrong:
            *_, frame = (call for call in traceback.extract_stack() if "/torch/" not in call[0] and call[0] != __file__)
            self.faults.add(f"{frame.filename}:{frame.lineno}: {what}")

    def capture(self, work, device):
        """As with a graph, every replay writes its result to one address."""
        work()
        self.captures, self._is_capturing = self.captures + 1, True
        try:
            output = work()
        finally:
            self._is_capturing = False
        return torch.inference_mode()(lambda: output.copy_(work()))


@contextmanager
def pretend_gpus(count=2, capability=(9, 0)):
    gpu = PretendGpu()
    answers = {"is_available": True, "device_count": count, "current_device": 0, "get_sync_debug_mode": 0}
    answers |= dict.fromkeys(("synchronize", "set_sync_debug_mode", "manual_seed", "is_current_stream_capturing"))
    answers |= {"get_rng_state": torch.zeros(1), "set_rng_state": None}
    answers |= {"get_device_capability": capability, "get_device_name": "Pretend"}
    with ExitStack() as patches:
        for name, answer in answers.items():
            patches.enter_context(mock.patch.object(torch.cuda, name, return_value=answer))
        patches.enter_context(mock.patch.object(torch.backends.cudnn, "is_acceptable", return_value=False))
        patches.enter_context(mock.patch.object(torch.accelerator, "is_available", return_value=False))
        for module in (setup, graphs):
            patches.enter_context(mock.patch.object(module, "capture", gpu.capture))
        yield patches.enter_context(gpu)
