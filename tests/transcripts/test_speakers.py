import numpy as np
import pytest
from scipy import stats

from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.analysis.significance import score_interval

from false_alarms import KINDS, false_alarm_rate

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


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("units", [5, 12])
def test_false_alarms_stay_under_the_level(kind, units):
    assert false_alarm_rate(kind, units, systems=3, trials=400) <= 0.07


@pytest.mark.parametrize("rows", [1, 4])
def test_too_few_rows_get_no_test(rows):
    assert paired_test(WER, {"a": np.tile([9, 10], (rows, 1)), "b": np.tile([0, 10], (rows, 1))}, [("a", "b")]) == {}


def test_rows_on_which_both_do_the_same_are_no_evidence():
    """Four rows that all favour one system come about by chance one time in eight."""
    same = np.tile([1, 10], (300, 1))
    worse = same + np.outer(np.arange(300) < 4, [1, 0])
    assert not paired_test(WER, {"a": same, "b": worse}, [("a", "b")])["a", "b"].is_significant()


def test_a_scores_interval_is_students_on_rows_of_one_size():
    errors = np.random.default_rng(0).integers(5, 30, 8)
    found = score_interval(WER, np.stack([errors, np.full(8, 100)], 1))
    assert found == pytest.approx(tuple(stats.ttest_1samp(errors, 0).confidence_interval()))
