"""How often `compare` finds a difference between systems that are equally good.

python examples/false_alarms.py
"""

from itertools import combinations

import numpy as np

from fairseq_ensemble.analysis import METRICS, paired_test

KINDS = ("Short utterances", "Long recordings", "Speakers")


def simulate(kind: str, units: int, systems: int, random: np.random.Generator) -> tuple[dict, list[int]]:
    """Each system's errors and words by row, and the rows' speakers if those are the units.

    Units' rates differ by about 50%, and between systems by about 25%. Half of the errors are common to all systems.
    """
    unit_of = np.repeat(np.arange(units), random.integers(5, 41, units) if kind == "Speakers" else 1)
    words = random.lognormal(7, 0.8, units) if kind == "Long recordings" else random.integers(5, 30, len(unit_of))
    rates = 0.05 * random.lognormal(0, 0.5, units)
    own_rates = rates * random.lognormal(0, 0.25, (systems, units))
    errors = random.poisson(words * rates[unit_of]) + random.poisson(words * own_rates[:, unit_of])
    statistics = {system: np.stack([counts, words.round()], 1) for system, counts in enumerate(errors)}
    return statistics, unit_of.tolist() if kind == "Speakers" else []


def false_alarm_rate(kind: str, units: int, systems: int, trials: int) -> float:
    """The share of test sets on which any pair gets a star. As in a report, fewer than five speakers earn none."""
    random, pairs, alarms = np.random.default_rng(units), list(combinations(range(systems), 2)), 0
    for _ in range(trials):
        statistics, speakers = simulate(kind, units, systems, random)
        found = paired_test(METRICS["wer"], statistics, pairs, speakers).values()
        alarms += any(difference.is_significant(len(set(speakers))) for difference in found)
    return alarms / trials


if __name__ == "__main__":
    sizes = (2, 3, 4, 5, 6, 10, 30, 100)
    print(f"| Units | Systems | {' | '.join(map(str, sizes))} |\n|{'---|' * (2 + len(sizes))}")
    for kind in KINDS:
        for systems in (2, 5):
            rates = (f"{100 * false_alarm_rate(kind, units, systems, 1000):.1f}" for units in sizes)
            print(f"| {kind} | {systems} | {' | '.join(rates)} |", flush=True)
