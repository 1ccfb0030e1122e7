"""How often `compare` finds a difference where there is none, when each system suits some speakers better.

python examples/false_alarms.py
"""

from itertools import combinations

import numpy as np

from fairseq_ensemble.analysis import METRICS, paired_bootstrap
from fairseq_ensemble.analysis.significance import LEVEL, paired_jackknife


def simulate(speakers: int, systems: int, random: np.random.Generator) -> tuple[dict, np.ndarray]:
    """Speakers have 5 to 40 utterances. Their rates differ by about 50%, and between systems by about 25%."""
    speaker_of = np.repeat(np.arange(speakers), random.integers(5, 41, speakers))
    words = random.integers(5, 30, len(speaker_of))
    rates = 0.1 * random.lognormal(0, 0.5, speakers) * random.lognormal(0, 0.25, (systems, speakers))
    errors = random.poisson(words * rates[:, speaker_of])
    return {system: np.stack([counts, words], 1) for system, counts in enumerate(errors)}, speaker_of


def false_alarm_rate(speakers: int, systems: int, by_speaker: bool, trials: int) -> float:
    """The share of test sets on which any pair is called different."""
    random, pairs, alarms = np.random.default_rng(speakers), list(combinations(range(systems), 2)), 0
    for _ in range(trials):
        statistics, speaker_of = simulate(speakers, systems, random)
        if by_speaker:
            found = paired_jackknife(METRICS["wer"], statistics, pairs, speaker_of, draws=2000)
        else:
            found = paired_bootstrap(METRICS["wer"], statistics, pairs, resamples=500)
        alarms += any(difference.corrected_p <= LEVEL for difference in found.values())
    return alarms / trials


if __name__ == "__main__":
    print("| Speakers | Systems | Over speakers | Over utterances |\n|---|---|---|---|")
    for speakers in (5, 12, 40):
        for systems in (2, 5):
            rates = false_alarm_rate(speakers, systems, True, 4000), false_alarm_rate(speakers, systems, False, 500)
            print(f"| {speakers} | {systems} | {rates[0]:.1%} | {rates[1]:.0%} |", flush=True)
