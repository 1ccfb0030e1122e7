"""From a lineup to models in memory, and the engine and rules over them."""

import logging
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace

import torch
from fairseq.models import BaseFairseqModel
from torch import nn

from ..combiners import Combiner, build_combiner
from ..errors import EnsembleError
from ..members import Group, Member, MemberSpec
from ..members.member import EncoderMemo
from ..options.ensemble import EnsembleOptions
from ..runtime.processor import has_bfloat16
from ..search.combined import Rule
from ..search.encoded import Engine
from ..search.following.follower import DEFAULT_CANDIDATES
from ..search.generator import EnsembleGenerator
from ..search.grouping import build_engine, build_group
from ..search.options import SearchOptions
from ..search.selecting import ScoringGenerator, SelectingGenerator
from .results import System
from .spec import Lineup

logger = logging.getLogger(__name__)

_EMULATED = "this processor has no instructions for it, so it saves memory but is slower than float32 or int8"


def choose_devices(names: str | Sequence[str] | None, cpu: bool, local_rank: int) -> list[torch.device]:
    if names is None:
        has_gpu = torch.cuda.is_available() and not cpu
        return [torch.device("cuda", local_rank % torch.cuda.device_count()) if has_gpu else torch.device("cpu")]
    devices = []
    for name in names.split(",") if isinstance(names, str) else names:
        if name.strip().partition(":")[0] not in ("cpu", "cuda"):
            raise EnsembleError(f"--member-devices: cannot use '{name}'. Members run on cpu, cuda or cuda:N.")
        try:
            devices.append(torch.zeros(1, device=name.strip()).device)
        except (RuntimeError, AssertionError) as error:
            raise EnsembleError(f"--member-devices: cannot use '{name}'. {str(error).splitlines()[0]}") from None
    if not devices or (cpu and any(device.type != "cpu" for device in devices)):
        raise EnsembleError("--member-devices needs at least one device, and with --cpu only the CPU.")
    return devices


def load_at_precision(spec: MemberSpec, device: torch.device, options: EnsembleOptions) -> nn.Module:
    """A member is quantised before the next loads, so that only one is ever in float32."""
    _require_cpu_for_int8(device, options)
    model = spec.load(device, options.dtype)
    if options.precision == "int8":
        spec.quantize(model)
    return model


def _require_cpu_for_int8(device: torch.device, options: EnsembleOptions) -> None:
    if options.precision == "int8" and device.type != "cpu":
        raise EnsembleError("--precision int8 is for the CPU. Add --cpu, or on a GPU give --fp16 in its place.")


def load_model(spec: MemberSpec, device: torch.device, options: EnsembleOptions) -> nn.Module:
    model = load_at_precision(spec, device, options)
    if isinstance(model, BaseFairseqModel):
        model.prepare_for_inference_(Namespace(generation=options.search))
    return model


class LoadedMembers:
    """`used` are the positions of the members that will be run, by default all."""

    def __init__(self, lineup: Lineup, models: Sequence[nn.Module], used: Sequence[int] | None = None) -> None:
        self.lineup, self.memo, options = lineup, EncoderMemo(), lineup.options
        lexicons, orders = lineup.token_sets.lexicons, lineup.token_sets.orders
        members = [
            Member(spec, models[at], lexicons[at], lineup.ctc_weights[at], orders[at], self.memo)
            for at, spec in enumerate(lineup.specs)
        ]
        self.device = members[0].device
        _require_cpu_for_int8(self.device, options)  # fairseq's commands move the members after they load
        if options.precision == "bfloat16" and self.device.type == "cpu" and not has_bfloat16():
            logger.info("bfloat16: %s", _EMULATED)
        used = range(len(members)) if used is None else used
        self.engine: Engine = build_engine(members, used, options.engine, options.cuda_graphs)
        self.language_model: Group | None = None
        if (spec := lineup.language_model) is not None:
            model = load_model(spec, self.device, options)
            self.language_model = build_group(Member(spec, model, lexicons[-1], target_order=orders[-1]))

    @classmethod
    def load(cls, lineup: Lineup, devices: Sequence[torch.device]) -> "LoadedMembers":
        """Neighbours in --path share a device, so that they can still be stacked."""
        homes = [devices[position * len(devices) // len(lineup.specs)] for position in range(len(lineup.specs))]
        return cls(lineup, [load_model(*own, lineup.options) for own in zip(lineup.specs, homes, strict=True)])

    def rule(self, combiner: Combiner, members: Sequence[int] | None, search: SearchOptions) -> Rule:
        count = len(self.engine.members)
        members = range(count) if members is None else members
        if not members or len(set(members)) < len(members) or not set(members) <= set(range(count)):
            raise EnsembleError(f"A system's members are distinct positions below {count}, not {list(members)}.")
        if search.lm_weight and self.language_model is None:
            raise EnsembleError("--lm-weight would have no effect without --lm-path. Give both, or neither.")
        if self.lineup.options.lm_path and not search.lm_weight:
            logger.warning("--lm-path has no effect while --lm-weight is 0.")
        combiner.check_member_count(len(members))
        language_model = self.language_model if search.lm_weight else None
        graphs = self.lineup.options.cuda_graphs
        if search.candidates and not self.lineup.token_sets.has_followers:
            raise EnsembleError("--candidates would have no effect: all the members have the same tokens.")
        return Rule(
            combiner,
            list(members),
            search.temperature,
            language_model,
            search.lm_weight,
            graphs,
            candidates=search.candidates or DEFAULT_CANDIDATES,
            word_bonus=search.word_bonus,
        )

    def generator(self, system: System, search: SearchOptions, scores_members: bool = False) -> EnsembleGenerator:
        """With `scores_members` or a selector, its hypotheses have each member's score."""
        rule = self.rule(system.combiner, system.members, search)
        detokenize = self.lineup.medium.detokenize
        generator = EnsembleGenerator(self.engine, rule, search, self.lineup.normalize)
        if system.selector is None:
            return ScoringGenerator(generator, detokenize) if scores_members else generator
        plain = replace(search, nbest=None)
        lone_rules = [Rule(build_combiner(), [member], search.temperature) for member in rule.all_members]
        alone = [EnsembleGenerator(self.engine, own, plain, self.lineup.normalize) for own in lone_rules]
        return SelectingGenerator(generator, detokenize, system.selector, alone)
