"""The subcommands that list combiners and fit them: `combiners` and `fit`."""

import re
import shlex
from pathlib import Path

from ..options import FitOptions
from ..options.subcommands import Arguments, FitArguments
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from .shared import load_ensemble, output_file

_SELECTOR_FLAGS = ("selector", "selector_options", "combiner_weights", "combiner_state")


def list_combiners(arguments: Arguments) -> None:
    """List the combiners, their options, and which need fitting."""
    from ..combiners.base import combiner_names, find_combiner
    from ..support.registry import describe_options

    for name in combiner_names():
        cls = find_combiner(name)
        if cls.needs_fitting():
            traits = "needs fitting or weights" if cls.takes_weights else "needs fitting"
        else:
            traits = "fitting is optional" if cls.can_fit() else "no fitting"
            if cls.takes_weights:
                traits += ", takes weights"
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        print(f"{name} ({traits})\n    {summary}")
        if options := describe_options(cls):
            print(f"    options: {options}")


def fit(arguments: FitArguments) -> None:
    """Fit combiners (--combiner A,B) or a selector on held-out data, and write their state files."""
    options, typed = FitOptions.of(arguments.typed_for(FitOptions)), arguments.typed
    if arguments.objective == "wer" or typed.get("selector"):
        _fit_for_errors(arguments, options)
    elif unused := [name for name in _SELECTOR_FLAGS if typed.get(name)]:
        raise EnsembleError(f"{as_flag(unused[0])} would have no effect on fitting without --selector.")
    elif typed.get("combiner"):
        _fit_combiners(arguments, options)
    else:
        raise EnsembleError("Say what to fit: --combiner NAME, --selector NAME, or --objective wer.")


def _fit_for_errors(arguments: FitArguments, options: FitOptions) -> None:
    """Tunes the ensemble's settings if the objective is wer, and otherwise fits the selector."""
    if arguments.objective == "likelihood":
        raise EnsembleError("A selector is fitted for its errors. Leave out --objective likelihood.")
    output, max_tokens = arguments.output, options.max_fit_tokens
    output_file(arguments, output)  # checked before the members load
    ensemble = load_ensemble(arguments)
    subset = arguments.fit_subset or ensemble.default_fit_subset
    if arguments.objective == "wer":
        tuning = ensemble.tune(subset, output, max_tokens, damage=options.damage, force=arguments.force)
        errors = f"from {tuning.before:.2%} to {tuning.after:.2%}"
        print(f"Among the hypotheses of one pass, errors on {subset} go {errors}.")
        print(f"Decode with: {shlex.join(['--ensemble', str(output), *ensemble.engine.options.flags_beside_file])}")
    else:
        name, settings = arguments.typed["selector"], arguments.typed.get("selector_options")
        ensemble.fit_selector(subset, name, settings, output, max_tokens, damage=options.damage, force=arguments.force)
        flags = _decoding_flags("selector", name, output)
        print(f"Fitted {name}. Decode with the same combiner and search, and: {flags}")


def _fit_combiners(arguments: FitArguments, options: FitOptions) -> None:
    from ..combiners.building import build_fittable, describe_combiner, fit_combiner

    names = list(dict.fromkeys(arguments.typed["combiner"].split(",")))
    combiner_options = arguments.typed.get("combiner_options")
    if len(names) > 1 and combiner_options:
        raise EnsembleError("--combiner-options belongs to one combiner. Fit that one in a run of its own.")
    combiners = {name: build_fittable(name, combiner_options) for name in names}
    outputs = {name: arguments.output / f"{re.split('[:/]', name)[-1]}.safetensors" for name in names}
    if len(set(outputs.values())) < len(names):
        raise EnsembleError("Two of these combiners have one name, and would share a file. Fit them in separate runs.")
    if len(names) == 1:
        outputs[names[0]] = arguments.output
    for output in outputs.values():
        output_file(arguments, output)  # checked before the members load

    # Naming a combiner affects the choice of search, and which one it is does not.
    ensemble = load_ensemble(arguments, combiner="average", combiner_options=None)
    subset = arguments.fit_subset or ensemble.default_fit_subset
    with ensemble.engine.memo.remembering():
        with_context = any(combiner.takes_context for combiner in combiners.values())
        data = ensemble.fit_data(subset, options.max_fit_tokens, damage=options.damage, with_context=with_context)
        for name, combiner in combiners.items():
            fit_combiner(combiner, data)
            ensemble.save(combiner, outputs[name], subset, force=arguments.force)
            print(
                f"Fitted {describe_combiner(combiner)}. Decode with: {_decoding_flags('combiner', name, outputs[name])}"
            )


def _decoding_flags(noun: str, name: str, state: Path) -> str:
    """The flags that use a fitted state. A user's class must be named beside it."""
    return shlex.join([*([f"--{noun}", name] if ":" in name else []), f"--{noun}-state", str(state)])
