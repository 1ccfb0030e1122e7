"""The findings in sentences, for the terminal and the page alike."""

import math

from ...analysis.comparison import AVERAGE, Comparison, SubsetResults
from ...analysis.significance import FEWEST_SPEAKERS, Difference

_HOPELESS_GROWTH = 100


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 word" or "1,200 words"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(test: SubsetResults) -> str:
    """Say how many utterances, words and speakers a test set has."""
    sizes = {"utterance": test.utterances, "word": test.words, "speaker": test.speakers}
    return ", ".join(counted(count, noun) for noun, count in sizes.items() if count)


def format_difference(difference: Difference | None) -> str:
    """Format a difference with its corrected interval."""
    if difference is None:
        return ""
    return f"{difference.estimate:+.2f} [{difference.corrected_low:+.2f}, {difference.corrected_high:+.2f}]"


def format_p(difference: Difference | None, speakers: int = 0) -> str:
    """Format the corrected p-value, or nothing where there are too few speakers for one."""
    if difference is None or 0 < speakers < FEWEST_SPEAKERS:
        return ""
    return "<0.001" if difference.corrected_p < 0.001 else f"{difference.corrected_p:.3f}"


def coverage(test: SubsetResults) -> str:
    """Say what the intervals do and do not allow for."""
    if test.speakers >= FEWEST_SPEAKERS:
        return f"The intervals are over {test.speakers} speakers, so they allow for new speakers like these."
    if test.speakers:
        return (
            f"With {counted(test.speakers, 'speaker')}, the intervals cover only more speech from the same voices, and "
            f"say nothing of anyone else. Nothing is marked as significant: that takes {FEWEST_SPEAKERS} speakers."
        )
    if "bleu" in test.rows[0].scores:
        return "The intervals take the sentences as independent."
    return "No speakers are named, so the intervals are over utterances. They are too narrow if few people spoke."


def findings(comparison: Comparison, test: SubsetResults) -> list[str]:
    """Say how the featured system compares with its baselines, in a few sentences for each."""
    system, best = comparison.featured, test.best_member
    row = test.row(system)
    pairs = [(system, best, f"the best {comparison.noun}, {best}", row.against_best_member)]
    if comparison.recommendation is None:
        scores = {name: test.row(name).scores[comparison.metric_name] for name in comparison.members if name != best}
        second = comparison.metric.best(scores)
        pairs.insert(0, (second, best, pairs[0][2], test.row(second).against_best_member))
    elif system != AVERAGE:
        pairs.append((system, AVERAGE, "the plain average", row.against_average))
    return [_finding(comparison, test, *pair) for pair in pairs]


def _finding(
    comparison: Comparison, test: SubsetResults, system: str, baseline: str, described: str, change: Difference | None
) -> str:
    score, other = (test.row(name).scores[comparison.metric_name] for name in (system, baseline))
    figures = f"{comparison.metric.label} {score:.2f} against {other:.2f}"
    if (verdict := comparison.verdict(change, test.speakers)) != "unclear":
        return f"{system} is {verdict} than {described} ({figures}). That is unlikely to be chance."
    sentence = f"This test set cannot tell {system} from {described} ({figures})."
    return sentence if score == other else f"{sentence} The gap could be chance. {_data_needed(test, change)}".strip()


def _data_needed(test: SubsetResults, difference: Difference | None) -> str:
    growth = difference.growth_needed() if difference else None
    if 0 < test.speakers < FEWEST_SPEAKERS:
        size = f", and about {_rounded(growth * test.utterances):,} utterances or more" if growth else ""
        return f"Settling it takes at least {FEWEST_SPEAKERS} speakers{size}."
    if growth is None:
        return ""
    if growth > _HOPELESS_GROWTH:
        return f"Settling it would take over {_HOPELESS_GROWTH} times as much test data."
    size = counted(_rounded(max(1, growth) * test.utterances), "utterance")
    size += f" from {_rounded(max(1, growth) * test.speakers):,} speakers" if test.speakers else ""
    return f"A new test of this pair alone, on about {size}, would settle it."


def _rounded(count: float) -> int:
    """Up, to two digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return math.ceil(count / unit) * unit


def reason_for_recommendation(comparison: Comparison) -> str:
    """Say why the system is recommended, and whether its lead on the fitting set could be chance."""
    chosen, scores = comparison.recommendation, comparison.fit_scores
    assert chosen is not None
    how = ", cross-validated" if chosen.state_file else ""
    reason = f"It has the best {comparison.metric.label} on {comparison.fit_subset}{how}: {scores[chosen.system]:.2f}."
    best = comparison.metric.best({name: scores[name] for name in comparison.members})
    rivals = [(best, "The best member", chosen.against_best_member), (AVERAGE, "The average", chosen.against_average)]
    for rival, described, lead in rivals:
        if rival != chosen.system:
            is_unclear = comparison.verdict(lead, comparison.fit_speakers) == "unclear"
            chance = "could be chance" if is_unclear else "is unlikely to be chance"
            is_tie = scores[rival] == scores[chosen.system]
            reason += f" {described} " + ("ties." if is_tie else f"has {scores[rival]:.2f}, a gap that {chance}.")
    return reason
