"""What each combiner loses when one member's microphone fails, after examples/an4.py has run.

    python examples/an4_corruption.py runs/an4

On every second test utterance, one member hears a second talker as loud as the first. Fitting never sees this kind
of damage: it adds noise to features and drops bins and frames. Each member takes a turn as the victim.
"""

import sys
from pathlib import Path

import numpy as np

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.analysis import METRICS, paired_bootstrap
from fairseq_ensemble.data.audio_files import read_audio
from fairseq_ensemble.features import Audio

FEATURES = ("mel", "mfcc", "gammatone", "cqt", "group_delay")
WER = METRICS["wer"]


def with_second_talker(speech: Audio, other: Audio) -> Audio:
    talker = other.samples.repeat(len(speech.samples) // len(other.samples) + 1)[: len(speech.samples)]
    return Audio(speech.samples + talker * speech.samples.std() / talker.std(), speech.sample_rate)


def main(run: Path) -> None:
    runner = Ensemble.load([run / "members" / f"{feature}.pt" for feature in FEATURES], run / "data").runner
    systems = {name: System(build_combiner(name)) for name in ("product", "average")}
    for name in ("corrected_product", "mixture_of_experts"):
        systems[name] = System(build_combiner(state=run / "report" / "states" / f"{name}.safetensors"))
    utterances = runner.dataset("test").utterances
    audio = [read_audio(utterance.audio) for utterance in utterances]
    clean = runner.task.features.front_end(audio)
    # Half the test set away is always another speaker.
    noisy = runner.task.features.front_end(
        [with_second_talker(own, audio[row - len(audio) // 2]) for row, own in enumerate(audio)]
    )

    def statistics(victim: int | None) -> dict[str, np.ndarray]:
        matrices = [matrix.clone() for matrix in clean]
        if victim is not None:
            columns = runner.engine.members[victim].columns
            for row in range(0, len(matrices), 2):
                matrices[row][:, columns] = noisy[row][:, columns]
        decoded = runner.decode(runner.task.dataset_of([("", matrix) for matrix in matrices]), systems, "Decoding")
        return {name: WER.statistics([u.text for u in utterances], decoded.hypotheses[name]) for name in systems}

    undamaged, by_victim = statistics(None), [statistics(victim) for victim in range(len(FEATURES))]
    pooled = {name: sum(found[name] for found in by_victim) for name in systems}
    differences = paired_bootstrap(WER, pooled, [(name, "product") for name in systems])
    damaged_product = WER.score(pooled["product"])
    lost = damaged_product - WER.score(undamaged["product"])
    print(f"| Combiner | Clean | {' | '.join(FEATURES)} | Mean | Against product | Won back |\n" + "|---" * 10 + "|")
    for name in systems:
        rates = " | ".join(f"{WER.score(found[name]):.1f}" for found in (undamaged, *by_victim, pooled))
        won_back = (damaged_product - WER.score(pooled[name])) / lost
        print(f"| {name} | {rates} | {differences[name, 'product']} | {won_back:.0%} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
