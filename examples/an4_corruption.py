"""What each combiner loses when one member's input goes wrong, after examples/an4.py has run.

    python examples/an4_corruption.py runs/an4

On every second test utterance, one member hears a second talker as loud as the first, or hears only that talker.
Fitting never sees either: it adds noise to features, and drops bins and frames. Each member takes a turn as the victim.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np
from torch import Tensor

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.engine.decoding import find_texts
from fairseq_ensemble.features import Audio

COMBINERS = ("product", "average", "corrected_product", "mixture_of_experts", "reliable")
GAIN_OF_THE_TRUE_SPEECH = {"Second talker": 1.0, "Wrong talker": 0.0}
WER = METRICS["wer"]


def mixed(speech: Audio, gain: float, other: Audio) -> Audio:
    talker = other.samples.repeat(len(speech.samples) // len(other.samples) + 1)[: len(speech.samples)]
    return Audio(gain * speech.samples + talker * speech.samples.std() / talker.std(), speech.sample_rate)


def replace_input(victim: int, features: Tensor, member: int, inputs: Tensor, lengths: Tensor) -> Tensor:
    return features[None].to(inputs) if member == victim else inputs


def main(run: Path, subset: str, members: str) -> None:
    ensemble = Ensemble.load([run / "members" / f"{feature}.pt" for feature in members.split(",")], run / "data")
    engine, held_out = ensemble.engine, ensemble.fit_data("dev")
    systems = {name: System(build_combiner(name)) for name in COMBINERS}
    for system in systems.values():
        if system.combiner.needs_fitting():
            system.combiner.fit(held_out)
    dataset = engine.subset(subset)
    audio = [read_audio(utterance.audio) for utterance in dataset.utterances]

    def statistics(damaged: list[Audio], victim: int) -> dict[str, np.ndarray]:
        spec, rules = engine.spec.members[victim], {name: engine.setup(system) for name, system in systems.items()}
        texts: dict[str, list[str]] = {name: [] for name in systems}
        for row, clean in enumerate(audio):
            alter = partial(replace_input, victim, spec.prepare(clean if row % 2 else damaged[row]))
            (batch,) = engine.batches(engine.corpus.dataset_of([("", clean)]), alter=alter)
            for name, found in find_texts(engine, rules, batch)[0].items():
                texts[name] += found
        return {name: WER.statistics(engine.corpus.references(dataset)[1], texts[name]) for name in systems}

    undamaged = {name: WER.score(found) for name, found in statistics(audio, victim=0).items()}
    print("| Damage | Combiner | Clean | Damaged | Against product | Product's loss won back |\n" + "|---" * 6 + "|")
    for damage, gain in GAIN_OF_THE_TRUE_SPEECH.items():
        # Half the set away is always another speaker.
        damaged = [mixed(speech, gain, audio[row - len(audio) // 2]) for row, speech in enumerate(audio)]
        by_victim = [statistics(damaged, victim) for victim in range(len(engine.members))]
        pooled = {name: sum(found[name] for found in by_victim) for name in systems}
        differences = paired_test(WER, pooled, [(name, "product") for name in systems if name != "product"])
        lost = WER.score(pooled["product"]) - undamaged["product"]
        for name in systems:
            change = differences.get((name, "product"))
            # A share of less than half a point would be noise.
            won_back = f"{-change.estimate / lost:.0%}" if change and lost >= 0.5 else ""
            rates = f"{undamaged[name]:.2f} | {WER.score(pooled[name]):.2f}"
            print(f"| {damage} | `{name}` | {rates} | {change or ''} | {won_back} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path)
    parser.add_argument("--subset", default="test")
    parser.add_argument("--members", default="mel,mfcc,gammatone,cqt,group_delay")
    main(**vars(parser.parse_args()))
