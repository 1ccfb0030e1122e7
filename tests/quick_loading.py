"""Caches for configs, checkpoints and clips, whose loading would be most of a small run. Subprocesses have none."""

import copy
import functools
import os
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import torch

from fairseq_ensemble.comparison import differences
from fairseq_ensemble.data import manifest
from fairseq_ensemble.support import registry
from fairseq_ensemble.support.fairseq_extra import has_fairseq

if has_fairseq():
    import omegaconf.basecontainer
    from fairseq import checkpoint_utils
    from fairseq.dataclass import utils
    from hydra._internal.config_loader_impl import ConfigLoaderImpl
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.experimental import compose


def copy_without_parent(node):
    """To assign one setting, omegaconf 2.0 copies its whole config and drops the copy."""
    parent = getattr(node, "__dict__", {}).get("_parent")
    return copy.deepcopy(node, {id(parent): parent})


@functools.cache
def defaults_of(name, groups, strict):
    return compose(name, list(groups), strict)


@functools.cache
def parsed(override):
    return OverridesParser.create().parse_overrides([override])[0]


def compose_from_kept_defaults(name, overrides, strict):
    groups = tuple(entry for entry in overrides if "." not in entry.partition("=")[0])  # as in task=translation
    config = copy.deepcopy(defaults_of(name, groups, strict))
    ConfigLoaderImpl._apply_overrides_to_config([parsed(entry) for entry in overrides if entry not in groups], config)
    return config


def overwrite_if_any(config, overrides):
    if overrides:
        utils.overwrite_args_by_name(config, overrides)


def loading_once(folders, load=torch.load):
    """torch's safe unpickler is written in Python. The files in these folders never change."""
    read = functools.cache(lambda path: load(path, map_location="cpu"))

    def load_or_copy(file, *rest, **options):
        path = Path(file).resolve() if isinstance(file, str | os.PathLike) else None
        if path is None or "weights_only" in options or not any(map(path.is_relative_to, folders)):
            return load(file, *rest, **options)
        with torch._C.DisableTorchFunction():  # a pretend GPU must not mark what is kept
            state = read(path)
            kept = {id(weight): weight.clone() for weight in state["model"].values()}
            return copy.deepcopy(state, kept)

    return load_or_copy


def measuring_once(folders, measure=manifest.measure_frames):
    kept = functools.cache(measure)
    return lambda location: (kept if any(map(Path(location).is_relative_to, folders)) else measure)(location)


@functools.cache
def mp3_of(samples, rate, encode=differences.as_mp3):
    return encode([np.frombuffer(samples, np.float32)], rate)


@functools.cache
def entry_points_on(search_path, find=registry.entry_points, **wanted):
    return find(**wanted)


def fairseq_shortcuts():
    hydra_start = sys.modules["hydra.experimental.initialize"]
    find_caller = "detect_calling_file_or_module_from_stack_frame"  # it is always fairseq
    return [
        (omegaconf.basecontainer, "copy", SimpleNamespace(deepcopy=copy_without_parent, copy=copy.copy)),
        (utils, "compose", compose_from_kept_defaults),
        (checkpoint_utils, "overwrite_args_by_name", overwrite_if_any),
        (hydra_start, find_caller, functools.cache(getattr(hydra_start, find_caller))),
    ]


@contextmanager
def shortcuts(*fixed_folders):
    replacements = [
        (registry, "entry_points", lambda **wanted: entry_points_on(tuple(sys.path), **wanted)),
        (differences, "as_mp3", lambda blocks, rate: mp3_of(np.concatenate(blocks, dtype=np.float32).tobytes(), rate)),
        (manifest, "measure_frames", measuring_once(fixed_folders)),
        (torch, "load", loading_once(fixed_folders)),
        *(fairseq_shortcuts() if has_fairseq() else ()),
    ]
    with ExitStack() as stack:
        for module, name, quicker in replacements:
            stack.enter_context(mock.patch.object(module, name, quicker))
        yield
