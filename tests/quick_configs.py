"""Building fairseq's configs would be most of a small run. Commands in processes of their own take no shortcuts."""

import copy
import functools
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest import mock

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


@contextmanager
def shortcuts():
    with ExitStack() as stack:
        for module, name, quicker in (
            (omegaconf.basecontainer, "copy", SimpleNamespace(deepcopy=copy_without_parent, copy=copy.copy)),
            (utils, "compose", compose_from_kept_defaults),
            (checkpoint_utils, "overwrite_args_by_name", overwrite_if_any),
        ):
            stack.enter_context(mock.patch.object(module, name, quicker))
        yield
