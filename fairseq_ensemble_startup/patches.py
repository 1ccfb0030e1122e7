"""The patches, each a function with its name in docs/patches.md. Most take the module that they patch, once loaded.

This module is imported before fairseq and hydra are, so it imports neither them nor torch at its top.
"""

import argparse
import dataclasses
import functools
import importlib
import os
import sys
import typing
from collections.abc import Callable
from importlib.machinery import FileFinder, ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from .safe_eval import evaluate_setting
from .safe_loading import load

_UNUSED_COPIES = [f"{layer}_{kind}" for layer in ("in_proj", "out_proj", "fc1", "fc2") for kind in ("weight", "bias")]


def spec_with_callback(name: str, path: list[str] | None, callback: Callable[[ModuleType], None]) -> ModuleSpec | None:
    """Find a submodule as usual, and arrange for `callback` to run once it has loaded."""
    spec = PathFinder.find_spec(name, path)
    if spec is None or spec.loader is None:
        return None
    execute = spec.loader.exec_module

    def execute_then_call(module: ModuleType) -> None:
        execute(module)
        callback(module)

    spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
    return spec


class ModuleView:
    """A library with a few names replaced, for one importer. Every other importer keeps the real library."""

    def __init__(self, module: ModuleType, **replacements: object) -> None:
        self._module = module
        vars(self).update(replacements)

    def __getattr__(self, name: str) -> object:
        return getattr(self._module, name)


def dataclass_defaults() -> None:
    """Makes fairseq's and hydra's configs hashable: they are dataclass defaults, and Python 3.11 requires that."""
    if sys.version_info < (3, 11):
        return
    stock_dataclass = dataclasses.dataclass

    @functools.wraps(stock_dataclass)
    def dataclass(cls: Any = None, /, **options: bool) -> object:
        if cls is None:
            return functools.partial(dataclass, **options)
        cls = stock_dataclass(cls, **options)
        if cls.__hash__ is None and cls.__module__.partition(".")[0] in ("fairseq", "hydra"):
            cls.__hash__ = object.__hash__
        return cls

    dataclass.__kwdefaults__ = stock_dataclass.__kwdefaults__  # type: ignore[attr-defined]  # torch 2.7 reads these
    dataclasses.dataclass = dataclass  # type: ignore[assignment]


def _find_module(finder: FileFinder, name: str) -> object:
    spec = finder.find_spec(name)
    return spec.loader if spec else None


def removed_stdlib() -> None:
    """Restores `find_module` and `typing.io` for hydra 1.0. Python 3.12 and 3.13 removed them."""
    if not hasattr(FileFinder, "find_module"):
        setattr(FileFinder, "find_module", _find_module)  # noqa: B010 (its type differs between Pythons)
    sys.modules.setdefault("typing.io", typing)


def removed_jit(distributed_utils: ModuleType) -> None:
    """Adds a `torch.jit.script` that does nothing, where torch has none. fairseq's helpers run as well unscripted."""
    jit = distributed_utils.torch.jit  # the first of fairseq's modules to load
    if not hasattr(jit, "script"):
        jit.script = lambda function, *_, **__: function


def hydra_errors(utils: ModuleType) -> None:
    """Lets Python print errors. hydra 1.0's own printer crashes on Python 3.10 and later, which hides them."""
    from importlib.metadata import version

    if version("hydra-core").startswith("1.0."):
        vars(utils).update(run_and_report=lambda function: function())


def numpy_aliases(module: ModuleType) -> None:
    """Gives one module a numpy with `np.int` and `np.compat.long`, which fairseq still uses."""
    vars(module).update(np=ModuleView(module.np, int=int, compat=SimpleNamespace(long=int)))


def safe_loading(checkpoint_utils: ModuleType) -> None:
    """Makes fairseq read checkpoints with our `load`."""
    vars(checkpoint_utils).update(torch=ModuleView(checkpoint_utils.torch, load=load))


def safe_eval(module: ModuleType) -> None:
    """Gives the module our `eval`. A module's own name comes before the builtin."""
    vars(module).setdefault("eval", evaluate_setting)


def checkpoint_copies(checkpoint_utils: ModuleType) -> None:
    """Copies to checkpoint_last.pt under a temporary name. A kill during fairseq's plain copy loses the run."""
    paths = checkpoint_utils.PathManager

    def copy(source: str, destination: str, overwrite: bool = False) -> bool:
        if not (overwrite and paths.supports_rename(destination)):
            return paths.copy(source, destination, overwrite)
        copied = paths.copy(source, f"{destination}.tmp", overwrite)
        os.replace(f"{destination}.tmp", destination)  # noqa: PTH105
        return copied

    vars(checkpoint_utils).update(PathManager=ModuleView(paths, copy=copy))


def encoder_fast_path(transformer_layer: ModuleType) -> None:
    """Turns off a private torch kernel in post-norm encoder layers, whose arguments have changed."""
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_init = layer_class.__init__

    @functools.wraps(stock_init)
    def init(layer: object, *arguments: object, **options: object) -> None:
        stock_init(layer, *arguments, **options)
        vars(layer).update(can_use_fastpath=False)

    layer_class.__init__ = init


def encoder_copies(transformer_layer: ModuleType) -> None:
    """Drops the unused copies of encoder weights that 0.12.2 saves. Later builds refuse a checkpoint with them."""
    layer_class = transformer_layer.TransformerEncoderLayerBase
    stock_load = layer_class._load_from_state_dict

    def load_without_copies(layer: object, state: dict[str, object], prefix: str, *arguments: object) -> None:
        for name in _UNUSED_COPIES:
            state.pop(prefix + name, None)  # 0.12.2 makes them again
        stock_load(layer, state, prefix, *arguments)

    layer_class._load_from_state_dict = load_without_copies


def unused_parameters(distributed_model: ModuleType) -> None:
    """Has `DistributedDataParallel` accept a CPU model, and not wait for gradients of 0.12.2's unused copies."""
    stock = distributed_model.DistributedDataParallel

    class DistributedDataParallel(stock):  # type: ignore[misc,valid-type]
        def __init__(self, module: Any, **options: object) -> None:
            # Not sooner: fairseq imports the patched module while its layers are only half defined.
            from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

            layers = [name for name, layer in module.named_modules() if isinstance(layer, TransformerEncoderLayerBase)]
            ignored = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
            copies = [f"{layer}.{copy}" for layer in layers for copy in _UNUSED_COPIES]
            module._ddp_params_and_buffers_to_ignore = [*ignored, *copies]
            if next(module.parameters()).is_cpu:  # fairseq names a GPU regardless
                options |= {"device_ids": None, "output_device": None}
            super().__init__(module, **options)

    vars(distributed_model).update(DistributedDataParallel=DistributedDataParallel)


def object_broadcast(distributed_utils: ModuleType) -> None:
    """Sends objects with `broadcast_object_list`. fairseq uses `torch.load`, which now refuses its config."""

    def broadcast(obj: object, src_rank: int, group: object, dist_device: object) -> object:
        objects = [obj]
        distributed_utils.dist.broadcast_object_list(objects, src=src_rank, group=group, device=dist_device)
        return objects[0]

    vars(distributed_utils).update(_broadcast_object_slow=broadcast)


def _convert_waveform(
    waveform: object,
    sample_rate: int,
    normalize_volume: bool = False,
    to_mono: bool = False,
    to_sample_rate: int | None = None,
) -> tuple[object, int]:
    """Normalise, resample and mix down an array or a tensor, [channels, samples], as fairseq's function does."""
    import torch

    samples = torch.as_tensor(waveform)
    if normalize_volume and samples.any():
        samples = samples / samples.abs().max()
    if to_sample_rate not in (None, sample_rate):
        from torchaudio.functional import resample

        samples = resample(samples, sample_rate, to_sample_rate)
    if to_mono and len(samples) > 1:
        samples = samples.mean(dim=0, keepdim=True)
    return samples if torch.is_tensor(waveform) else samples.numpy(), to_sample_rate or sample_rate


def sox_effects(audio_utils: ModuleType) -> None:
    """Falls back on our own conversion of audio where `torchaudio.sox_effects` is missing, as from 2.9 on."""
    stock = audio_utils.convert_waveform

    @functools.wraps(stock)
    def convert(*arguments: Any, **options: Any) -> tuple[object, int]:
        try:
            return stock(*arguments, **options)
        except (ImportError, OSError, RuntimeError):  # an older torchaudio has it only where libsox is installed
            return _convert_waveform(*arguments, **options)

    vars(audio_utils).update(convert_waveform=convert)


def clone_root(utils: ModuleType) -> None:
    """Finds the package where `--user-dir` is a clone's top folder. fairseq would register nothing."""
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: object) -> None:
        given = getattr(args, "user_dir", None)
        package = Path(given or "") / "fairseq_ensemble"
        # A plugin of the user's own may hold a copy of ours.
        if given and (package / "tasks").is_dir() and not Path(given, "__init__.py").exists():
            args = argparse.Namespace(user_dir=str(package))
        stock_import(args)

    vars(utils).update(import_user_module=import_user_module)


def late_registration(utils: ModuleType) -> None:
    """Registers our tasks if our package was imported before fairseq, which then skips it as a `--user-dir`."""
    stock_import = utils.import_user_module

    @functools.wraps(stock_import)
    def import_user_module(args: object) -> None:
        stock_import(args)
        if getattr(args, "user_dir", None) and "fairseq_ensemble" in sys.modules:
            importlib.import_module("fairseq_ensemble.tasks")

    vars(utils).update(import_user_module=import_user_module)
