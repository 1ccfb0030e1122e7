"""Our options as fairseq's config, and back. fairseq does not say which flags were typed, so that is recorded here."""

import argparse
import os
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, fields, make_dataclass
from typing import Any, Optional

from fairseq.dataclass import FairseqDataclass
from fairseq.dataclass.configs import FairseqConfig, GenerationConfig
from omegaconf import II, DictConfig, OmegaConf

from fairseq_ensemble_startup.safe_loading import TRUST_VARIABLE, is_trusting

from ..options import Option, Options
from ..options.declaration import NUMBER, SWITCH, WHOLE
from ..options.ensemble import GENERATE, TEACHERS, TRAIN
from ..support.arguments import as_flag, flag
from ..support.errors import EnsembleError

_FOR_TRAINING = "training: "  # starts the help of such a flag
_UNREAD_GENERATION_FLAGS = {field.name for field in fields(GenerationConfig)} - {"_name", *Options.declared()}


def config_of_options(reads: str | None) -> type:
    """A config with the options that fairseq lacks: those for speech, for text, or with None those for both."""
    types = {id(WHOLE): Optional[int], id(NUMBER): Optional[float], id(SWITCH): bool}
    flags = [
        (name, types.get(id(option.kind), Optional[str]), _flag_of(option))
        for name, option in Options.declared().items()
        if GENERATE in option.commands and not option.borrowed_from and option.reads == reads
        if name != "trust_checkpoints"  # see _TrustCheckpoints
    ]
    return make_dataclass(f"{(reads or 'shared').title()}Options", flags, bases=(FairseqDataclass,))


def _flag_of(option: Option) -> object:
    return flag(None if option.default == () else option.default, option.describe())


@dataclass
class EnsembleConfig(config_of_options(None)):  # type: ignore[misc]
    """The flags that both tasks share."""

    bagging: bool = flag(False, "training: train on a sample drawn with replacement, which depends on --seed")
    boosting_weights: Optional[str] = flag(None, "training: draw that sample by what `fairseq-ensemble boost` wrote")
    typed_flags: str = flag("", argparse.SUPPRESS)

    # fairseq's own flags. A program that builds this config by hand sets them here.
    seed: int = II("common.seed")
    is_on_cpu: bool = II("common.cpu")
    fp16: bool = II("common.fp16")
    bf16: bool = II("common.bf16")
    path: Optional[str] = II("common_eval.path")
    post_process: Optional[str] = II("common_eval.post_process")
    lm_path: Optional[str] = II("generation.lm_path")
    gen_subset: str = II("dataset.gen_subset")
    num_shards: int = II("dataset.num_shards")
    shard_id: int = II("dataset.shard_id")
    checkpoint_suffix: str = II("checkpoint.checkpoint_suffix")


def adapt_parser(parser: argparse.ArgumentParser) -> None:
    """Makes each option's flag record that it was typed, and adds `--trust-checkpoints`."""
    keys = set(map(_key_of, Options.declared()))
    for action in parser._actions:
        if action.dest in keys and action.option_strings and not isinstance(action, _RecordsTypedFlag):
            action.__class__ = type("RecordingAction", (_RecordsTypedFlag, type(action)), {})
    trust = Options.declared()["trust_checkpoints"]
    parser.add_argument(trust.flag, action=_TrustCheckpoints, nargs=0, help=trust.help)


def given_options(cfg: DictConfig, config_class: type, command: str = GENERATE) -> dict[str, object]:
    """The options of a command that were typed, or that a config holds at other values than fairseq's defaults."""
    typed, given = (given_value(cfg, "typed_flags") or "").split(), {}
    for name, declared, owner in _options_with_configs(cfg, command):
        group = FairseqConfig.__dataclass_fields__[declared.borrowed_from or "task"].type
        default = getattr(config_class if declared.borrowed_from in (None, "task") else group, _key_of(name), None)
        if (value := given_value(owner, _key_of(name))) != default or _key_of(name) in typed:
            given[name] = shlex.split(value) if declared.repeats else value
    if given_value(cfg, "bf16") and command == GENERATE:
        given.setdefault("precision", "bfloat16")
    return given | ({"trust_checkpoints": True} if is_trusting() else {})


def search_given_in(generation: object) -> dict[str, object]:
    """The search's options that a generation config holds at other values than fairseq's defaults."""
    names = (name for name, declared in Options.declared().items() if declared.borrowed_from == "generation")
    given = {name: given_value(generation, name) for name in names}
    return {name: value for name, value in given.items() if value != getattr(GenerationConfig, name, None)}


def share_stored_options(cfg: DictConfig, options: Options) -> None:
    """Puts what an ensemble file set into fairseq's config, which its commands read and print."""
    for name, declared, _ in _options_with_configs(cfg, GENERATE):
        if declared.stored and declared.borrowed_from and name in options.given - {"members", "lm_path"}:
            group = cfg if declared.borrowed_from == "task" else _group_of(cfg, declared.borrowed_from)
            if group is not None and given_value(group, name) != getattr(options, name):
                setattr(group, name, getattr(options, name))


def given_value(cfg: object, name: str) -> Any:
    """A config's value, or None if it lacks one. A config that was built by hand has no groups to borrow from."""
    value = getattr(cfg, name, None)
    return None if isinstance(value, str) and value.startswith("${") else value


def refuse_unused_flags(cfg: DictConfig, config_class: type, generation: object) -> None:
    """Refuses flags that fairseq's decoding commands parse, and that would do nothing."""
    for field in fields(config_class):
        is_for_training = field.metadata.get("help", "").startswith(_FOR_TRAINING)
        if is_for_training and given_value(cfg, field.name) not in (None, field.default):
            unused = as_flag(field.name)
            raise EnsembleError(f"{unused} is for training, and would have no effect on decoding. Leave it out.")
    for name in sorted(_UNREAD_GENERATION_FLAGS):
        if given_value(generation, name) not in (None, getattr(GenerationConfig, name, None)):
            raise EnsembleError(f"{as_flag(name)} would have no effect on an ensemble's search. Leave it out.")


def refuse_decoding_flags(cfg: DictConfig, has_teachers: bool) -> None:
    """Refuses our flags that would do nothing in training."""
    for name, declared in Options.declared().items():
        acts = TRAIN in declared.commands or (has_teachers and TEACHERS in declared.commands)
        if not (acts or declared.borrowed_from) and given_value(cfg, name) not in (None, declared.default):
            raise EnsembleError(f"{declared.flag} is for decoding, and would have no effect on training. Leave it out.")


def _key_of(name: str) -> str:
    return "path" if name == "members" else name


def _options_with_configs(cfg: DictConfig, command: str) -> Iterator[tuple[str, Option, object]]:
    """Each option of a command, with the config that holds it: the task's, or another of fairseq's groups."""
    for name, declared in Options.declared().items():
        if command in declared.commands:
            is_here = declared.borrowed_from in (None, "task") or given_value(cfg, _key_of(name)) is not None
            yield name, declared, cfg if is_here else _group_of(cfg, str(declared.borrowed_from))


def _group_of(cfg: object, group: str) -> DictConfig | None:
    return OmegaConf.select(cfg._get_root(), group) if isinstance(cfg, DictConfig) else None


class _RecordsTypedFlag(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, namespace: argparse.Namespace, *values: Any) -> None:
        earlier = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, *values)  # type: ignore[safe-super]
        if self.dest in Options.declared() and Options.declared()[self.dest].repeats:  # its config has one string
            setattr(namespace, self.dest, shlex.join([*shlex.split(earlier or ""), values[0]]))
        namespace.typed_flags = f"{getattr(namespace, 'typed_flags', '')} {self.dest}".strip()
        if self.dest == "ensemble" and getattr(namespace, "path", "") is None:
            namespace.path = namespace.ensemble  # fairseq's commands insist on a path


class _TrustCheckpoints(argparse.Action):
    """Trusts checkpoints once it is parsed. A config field would be saved, and a checkpoint could switch trust on."""

    def __call__(self, *_: object, **__: object) -> None:
        os.environ[TRUST_VARIABLE] = "1"
