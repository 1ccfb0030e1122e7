"""Decode a few clips with five small members, and print the members beside the combiners."""

import argparse
import tempfile
from pathlib import Path

DEMO_DATA = Path(__file__).parent.parent / "demo_data"
FEATURES = ("mel", "mfcc", "gammatone", "cqt", "group_delay")
COMBINERS = ("average", "geometric", "harmonic", "max", "borda")
FITTED_COMBINERS = ("weighted", "decision_template")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--an4", type=Path, metavar="DIR", help="decode the test set of this copy of AN4 instead")


def run(arguments: argparse.Namespace) -> None:
    from ..data.an4 import read_an4
    from ..data.manifest import write_manifest

    print("The five members were trained on 38 minutes of CMU's AN4 corpus: spelled letters, digits and dates.")
    if arguments.an4 is None:
        print("The clips are SYNTHETIC speech, in voices that the members never heard. For real speech: --an4 DIR")
        _print_table(DEMO_DATA / "clips")
        return
    print("The clips are AN4's real test set.")
    utterances = read_an4(arguments.an4)["test"]
    for utterance in utterances:
        utterance.audio = str(arguments.an4.resolve() / utterance.audio)
    with tempfile.TemporaryDirectory() as folder:
        write_manifest(Path(folder) / "test.tsv", utterances)
        _print_table(Path(folder))


def _print_table(folder: Path) -> None:
    from ..combiners import build_combiner
    from ..ensemble import Ensemble, System

    ensemble = Ensemble.load([DEMO_DATA / "members" / f"{feature}.pt" for feature in FEATURES], folder)
    members = {feature: System(members=[position]) for position, feature in enumerate(FEATURES)}
    combined = {name: System(build_combiner(name)) for name in COMBINERS}
    for name in FITTED_COMBINERS:
        combined[name] = System(build_combiner(state=DEMO_DATA / "members" / f"{name}.safetensors"))
    decoded = ensemble.decode("test", members | combined)

    words = sum(len(reference.split()) for reference in decoded.references)
    print(f"{len(decoded.ids)} clips, {words} words, beam {ensemble.search.beam}. Fitted rules saw AN4's dev set only.")
    for title, systems in (("Member", members), ("Combiner", combined)):
        print(f"\n{title:<20}{'WER %':>7}{'CER %':>7}")
        for name in systems:
            word_rate, character_rate = (decoded.errors(name, characters).rate for characters in (False, True))
            print(f"{name:<20}{100 * word_rate:>7.1f}{100 * character_rate:>7.1f}")
