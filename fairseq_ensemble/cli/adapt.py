"""The subcommand `adapt`."""

import shlex

from ..options.subcommands import AdaptArguments
from ..support.hub import without_commit
from .shared import load_ensemble


def adapt(arguments: AdaptArguments) -> None:
    """Train an adapter for one member on your own speech, and write an ensemble that has it beside the original."""
    ensemble = load_ensemble(arguments, distributed=True)
    result = ensemble.adapt(
        arguments.speech,
        arguments.output,
        transcripts=arguments.transcripts,
        member=arguments.member,
        force=arguments.force,
    )
    if ensemble.engine.ranks.rank:
        return
    if result.words:
        print(
            f"Errors in {result.words} held-out words: {result.errors_before} before, and {result.errors_after} after."
        )
    else:
        print("With no transcripts, errors cannot be counted. Check the result on a recording that you know.")
    flags = ensemble.engine.options.flags_beside_file
    if result.has_gain:
        if result.words and result.errors_after >= result.errors_before:
            print("So few words cannot tell the two apart. Over all the held-out speech, the errors fell.")
        print(f"Added an adapted {without_commit(result.member)}, with a weight of {result.weight}.")
        flags = [flag for flag in flags if flag == "--trust-checkpoints"]  # the others name rules that it has replaced
    else:
        print(f"Over all the held-out speech there was no gain, so {result.ensemble} is the original ensemble.")
    print(f"Decode with: {shlex.join(['--ensemble', str(result.ensemble), *flags])}")
