"""The combiner and the selector that the options ask for, checked against the members before anything is decoded."""

import logging
import shlex
from collections.abc import Callable
from pathlib import Path

from ..combiners import Combiner, build_combiner
from ..combiners.state import Provenance, StateFile
from ..errors import EnsembleError
from ..options import Options
from ..selection import Selector, build_selector
from ..selection.building import SelectorFile

logger = logging.getLogger(__name__)


def choose_combiner(options: Options, provenance_on: Callable[[str], Provenance], fit_subset: str) -> Combiner:
    """Builds the combiner. For one that needs fitting and has no state, the error gives the command to run."""
    if isinstance(combiner := options.combiner, Combiner):  # from Python
        if options.combiner_weights or options.combiner_options or options.combiner_state:
            raise EnsembleError("A built combiner would ignore weights, options and state. Give its name instead.")
    else:
        state = StateFile.read(Path(options.combiner_state)) if options.combiner_state else None
        combiner = build_combiner(
            combiner, weights=options.combiner_weights, options=options.combiner_options, state=state
        )
        if state is not None:
            _check_state(state, provenance_on(options.gen_subset))
        elif not combiner.runs_unfitted():
            flags = options.as_words(
                "fit", without=("data", "ensemble", "selector", "selector_options", "selector_state")
            )
            command = ["fairseq-ensemble", "fit", options.data or "DATA", *flags, "--fit-subset", fit_subset]
            raise EnsembleError(
                f"The combiner {options.combiner} must be fitted on held-out data first. Run\n"
                f"  {shlex.join(command)} --output state.safetensors\n"
                "and then decode with --combiner-state state.safetensors"
            )
    combiner.check_member_count(len(options.members))
    return combiner


def choose_selector(options: Options, provenance_on: Callable[[str], Provenance]) -> Selector | None:
    """Builds the selector, if there is one."""
    if isinstance(options.selector, Selector):
        if options.selector_options or options.selector_state:
            raise EnsembleError("A built selector would ignore options and state. Give its name instead.")
        return options.selector
    if options.selector in (None, "", "none") and not (options.selector_options or options.selector_state):
        return None
    state = SelectorFile.read(Path(options.selector_state)) if options.selector_state else None
    selector = build_selector(options.selector, options=options.selector_options, state=state)
    if state is not None:
        _check_state(state, provenance_on(options.gen_subset))
    selector.check_member_count(len(options.members))
    return selector


def _check_state(state: StateFile | SelectorFile, present: Provenance) -> None:
    fitted = state.provenance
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
