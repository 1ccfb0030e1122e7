"""The combiner and the selector that the flags ask for, checked against the members before anything is decoded."""

import logging
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from ..combiners import Combiner, build_combiner
from ..combiners.state import StateFile
from ..errors import EnsembleError
from ..flags import as_flag
from ..options.ensemble import EnsembleOptions
from ..selection import Selector, build_selector
from ..selection.building import SelectorFile

if TYPE_CHECKING:
    from .spec import Lineup

logger = logging.getLogger(__name__)

_FLAGS_THAT_FITTING_SHARES = (
    *("combiner_options", "joint_ctc_weight", "normalizer", "precision", "config_yaml", "language"),
    *("source_lang", "target_lang", "source_prefix", "member_tokenizers", "padding_stride"),
)


def choose_combiner(lineup: "Lineup") -> Combiner:
    options = lineup.options
    if isinstance(options.combiner, Combiner):  # from Python
        if options.combiner_weights or options.combiner_options or options.combiner_state:
            raise EnsembleError("A built combiner would ignore weights, options and state. Give its name instead.")
        options.combiner.check_member_count(len(lineup.specs))
        return options.combiner
    state = StateFile.read(Path(options.combiner_state)) if options.combiner_state else None
    combiner = build_combiner(
        options.combiner, weights=options.combiner_weights, options=options.combiner_options, state=state
    )
    if state is not None:
        check_state(state, lineup)
    elif not combiner.runs_unfitted():
        command: list[object] = [
            "fairseq-ensemble",
            "fit",
            options.data or "DATA",
            "--path",
            ":".join(options.paths),
            "--fit-subset",
            lineup.medium.default_fit_subset,
        ]
        command += ["--combiner", options.combiner]
        for name in _FLAGS_THAT_FITTING_SHARES:
            if (value := getattr(options, name)) != getattr(EnsembleOptions, name):
                command += [as_flag(name), value]
        raise EnsembleError(
            f"The combiner {options.combiner} must be fitted on held-out data first. Run\n"
            f"  {shlex.join(map(str, command))} --output state.safetensors\n"
            "and then decode with --combiner-state state.safetensors"
        )
    combiner.check_member_count(len(lineup.specs))
    return combiner


def choose_selector(lineup: "Lineup") -> Selector | None:
    options = lineup.options
    if isinstance(options.selector, Selector):
        if options.selector_options or options.selector_state:
            raise EnsembleError("A built selector would ignore options and state. Give its name instead.")
        return options.selector
    if options.selector in (None, "", "none") and not (options.selector_options or options.selector_state):
        return None
    state = SelectorFile.read(Path(options.selector_state)) if options.selector_state else None
    selector = build_selector(options.selector, options=options.selector_options, state=state)
    if state is not None:
        check_state(state, lineup)
    selector.check_member_count(len(lineup.specs))
    return selector


def check_state(state: StateFile | SelectorFile, lineup: "Lineup") -> None:
    present, fitted = lineup.provenance(lineup.options.gen_subset), state.provenance
    fitted.require_same(present, state.path)
    if fitted.members and fitted.joint_ctc_weights != present.joint_ctc_weights:
        logger.warning(
            "%s was fitted with joint CTC weights %s, and is used with %s. Refit it for the best results.",
            state.path,
            fitted.joint_ctc_weights,
            present.joint_ctc_weights,
        )
    if fitted.subset == present.subset:
        logger.warning(
            "%s was fitted on %s, the subset being decoded: its score will flatter.", state.path, fitted.subset
        )
