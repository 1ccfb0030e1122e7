import numpy as np
import pytest
from scipy import stats

from fairseq_ensemble.analysis import METRICS, paired_test

from false_alarms import false_alarm_rate

WER = METRICS["wer"]


def test_speakers_of_one_size_give_the_paired_t_test():
    first, second = np.random.default_rng(0).integers(5, 30, (2, 8))
    statistics = {name: np.stack([errors, np.full(8, 100)], 1) for name, errors in (("a", first), ("b", second))}
    found, expected = (
        paired_test(WER, statistics, [("a", "b")], list("stuvwxyz"))["a", "b"],
        stats.ttest_rel(first, second),
    )
    assert (found.p, found.low, found.high) == pytest.approx((expected.pvalue, *expected.confidence_interval()))
    assert found.corrected_p == pytest.approx(found.p, abs=0.01)
    assert found.growth_needed() == pytest.approx((2.8 / expected.statistic) ** 2)


def test_the_correction_counts_different_systems_and_not_copies():
    errors, speakers = np.random.default_rng(1).integers(5, 30, (12, 20)), list(map(str, range(20)))
    statistics = dict(enumerate(np.stack([errors, np.full_like(errors, 100)], 2)))
    apart = paired_test(WER, statistics, [(system, system + 1) for system in range(0, 12, 2)], speakers)[0, 1]
    copies = paired_test(
        WER, statistics | dict.fromkeys("xy", statistics[0]), [(0, 1), ("x", 1), ("y", 1), ("x", "y")], speakers
    )
    assert apart.corrected_p == pytest.approx(1 - (1 - apart.p) ** 6, abs=0.03)
    assert copies[0, 1].corrected_p == pytest.approx(apart.p, abs=0.01) and copies["x", "y"].corrected_p == 1


@pytest.mark.parametrize("speakers", [5, 12, 40])
def test_false_alarms_stay_near_the_level(speakers):
    assert 0.01 <= false_alarm_rate(speakers, systems=3, by_speaker=True, trials=600) <= 0.07
