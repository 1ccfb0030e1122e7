"""A comparison's findings and methods in sentences, for the terminal, the page and a paper."""

import math
import shlex

from ...analysis.comparison import AVERAGE, ORACLE, Comparison, Recommendation, Row, SubsetResults
from ...analysis.metrics import METRICS
from ...analysis.significance import MIN_UNITS, Difference

_MAX_GROWTH = 100  # of the test set, beyond which no size is suggested
_NORMALIZERS = {
    "none": "Texts were scored as written, in Unicode's composed form.",
    "basic": "Texts were scored under Whisper's basic normaliser (Radford et al., 2023).",
    "english": "Texts were scored under Whisper's English normaliser (Radford et al., 2023).",
}


def counted(count: int, noun: str) -> str:
    """A count with its noun, as in "1 word" or "1,200 words"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_size(test: SubsetResults) -> str:
    """Say how many utterances, words and speakers a test set has."""
    sizes = {"utterance": test.utterances, "word": test.words, "speaker": test.speakers}
    return ", ".join(counted(count, noun) for noun, count in sizes.items() if count)


def is_tested(test: SubsetResults) -> bool:
    """Whether a test set has two systems, and enough utterances to test their difference."""
    return any(row.against_best_member for row in test.rows)


def baselines(comparison: Comparison, test: SubsetResults) -> list[str]:
    """The systems that each row is compared with."""
    if comparison.recommendation:
        return [test.best_member, AVERAGE]
    return [test.best_member] if len(comparison.members) > 1 else []


def difference_of(test: SubsetResults, row: Row, baseline: str) -> Difference | None:
    """The test of a row against the best member or the average, if there was one."""
    return row.against_best_member if baseline == test.best_member else row.against_average


def format_change(comparison: Comparison, test: SubsetResults, row: Row, baseline: str) -> str:
    """Format a row's change from a baseline, with any corrected interval, and a star if it is significant."""
    if (difference := difference_of(test, row, baseline)) is None:
        score, other = (each.scores[comparison.metric_name] for each in (row, test.row(baseline)))
        return "" if row.system in (baseline, ORACLE) else f"{score - other:+.2f}"
    star = "" if comparison.verdict(difference, test.speakers) == "unclear" else "*"
    return f"{difference.estimate:+.2f} [{difference.corrected_low:+.2f}, {difference.corrected_high:+.2f}]{star}"


def format_p(difference: Difference | None, speakers: int = 0) -> str:
    """Format the corrected p-value, or nothing where there are too few speakers for one."""
    if difference is None or 0 < speakers < MIN_UNITS:
        return ""
    return "<0.001" if difference.corrected_p < 0.001 else f"{difference.corrected_p:.3f}"


def has_p_values(test: SubsetResults) -> bool:
    """Whether any row of a test set has one."""
    return any(format_p(row.against_best_member, test.speakers) for row in test.rows)


def coverage(test: SubsetResults) -> str:
    """Say what the intervals do and do not allow for."""
    if test.utterances < MIN_UNITS:
        size = test.utterances
        return f"There are no intervals: they take {MIN_UNITS} utterances or more, and this test set has {size}."
    if test.speakers >= MIN_UNITS:
        return f"The intervals are over {test.speakers} speakers, so they allow for new speakers like these."
    if test.speakers:
        return (
            f"With {counted(test.speakers, 'speaker')}, the intervals cover only more speech from the same voices, and "
            f"say nothing of anyone else. Nothing is marked as significant: that takes {MIN_UNITS} speakers."
        )
    if "bleu" in test.rows[0].scores:
        return "The intervals take the sentences as independent."
    return "No speakers are named, so the intervals are over utterances. They are too narrow if few people spoke."


def findings(comparison: Comparison, test: SubsetResults) -> list[str]:
    """Say how the featured system compares with its baselines, and name any other that does beat the best member.

    The sentences are in the order of their winners' scores, and each names its winner first.
    """
    system, best, label = comparison.featured, test.best_member, comparison.metric.label
    scores = {row.system: row.scores[comparison.metric_name] for row in test.ranked_rows}
    if len(scores) == 1:
        interval = " (95% interval {:.2f} to {:.2f})".format(*ends) if (ends := test.row(best).interval) else ""
        return [f"{best} has a {label} of {scores[best]:.2f}{interval}."]
    pairs = [(system, best)]
    if comparison.recommendation is None:
        runner_up = comparison.metric.best({name: scores[name] for name in comparison.members if name != best})
        pairs.insert(0, (runner_up, best))
    elif system != AVERAGE:
        pairs.append((system, AVERAGE))
    verdicts = {name: comparison.verdict(test.row(name).against_best_member, test.speakers) for name in scores}
    gains = {name: scores[name] for name, verdict in verdicts.items() if verdict == "better"}
    if gains and (winner := comparison.metric.best(gains)) != system and gains[winner] != gains.get(system):
        pairs.append((winner, best))
    sign = 1 if comparison.metric.lower_is_better else -1
    pairs.sort(key=lambda pair: min(sign * scores[name] for name in pair))
    return [_finding(comparison, test, *pair) for pair in pairs]


def _finding(comparison: Comparison, test: SubsetResults, system: str, baseline: str) -> str:
    scores = {name: test.row(name).scores[comparison.metric_name] for name in (baseline, system)}
    names = {system: comparison.name(system), baseline: f"{baseline} (the best single {comparison.noun})"}
    if baseline != test.best_member:
        names[baseline] = comparison.names.get(AVERAGE, "the plain average")
    winner, loser = sorted(scores, key=scores.__getitem__, reverse=not comparison.metric.lower_is_better)
    first = "The plain average" if names[winner] == "the plain average" else names[winner]
    figures = f"{comparison.metric.label} {scores[winner]:.2f} against {scores[loser]:.2f}"
    change = difference_of(test, test.row(system), baseline)
    if comparison.verdict(change, test.speakers) != "unclear":
        return f"{first} is better than {names[loser]}: {figures}. That is unlikely to be chance."
    if scores[winner] == scores[loser]:
        return f"{first} ties with {names[loser]}: {figures}."
    return f"{first} is ahead of {names[loser]}: {figures}. That could be chance. {_data_needed(test, change)}".strip()


def _data_needed(test: SubsetResults, difference: Difference | None) -> str:
    growth = difference.growth_needed() if difference else None
    if 0 < test.speakers < MIN_UNITS:
        size = f", and about {_round_up(growth * test.utterances):,} utterances or more" if growth else ""
        return f"Settling it takes at least {MIN_UNITS} speakers{size}."
    if growth is None:
        return ""
    if growth > _MAX_GROWTH:
        return f"Settling it would take over {_MAX_GROWTH} times as much test data."
    if growth <= 1:
        return (
            "The gap is significant by itself, but not after correcting for the number of systems. "
            "To confirm it, compare just these two on new data."
        )
    size = counted(_round_up(growth * test.utterances), "utterance")
    size += f" from {_round_up(growth * test.speakers):,} speakers" if test.speakers else ""
    return f"A new test of this pair alone, on about {size}, would probably settle it."


def _round_up(count: float) -> int:
    """Round up to two significant digits."""
    unit = 10 ** max(0, len(str(int(count))) - 2)
    return math.ceil(count / unit) * unit


def reason_for_recommendation(comparison: Comparison) -> str:
    """Say why the system is recommended, and whether its lead on the fitting set could be chance."""
    chosen, scores = comparison.recommendation, comparison.fit_scores
    assert chosen is not None
    how = ", cross-validated" if chosen.state_file else ""
    reason = f"It has the best {comparison.metric.label} on {comparison.fit_subset}{how}: {scores[chosen.system]:.2f}."
    best = comparison.metric.best({name: scores[name] for name in comparison.members})
    others = [
        (best, f"The best member there, {best},", chosen.against_best_member),
        (AVERAGE, "The average", chosen.against_average),
    ]
    for other, described, lead in others:
        if other != chosen.system:
            is_unclear = comparison.verdict(lead, comparison.fit_speakers) == "unclear"
            chance = "could be chance" if is_unclear else "is unlikely to be chance"
            is_tie = scores[other] == scores[chosen.system]
            reason += f" {described} " + ("ties." if is_tie else f"has {scores[other]:.2f}, a gap that {chance}.")
    return reason


def ensemble_flags(chosen: Recommendation) -> str:
    """The flags that give a subcommand the recommended system."""
    return shlex.join(["--ensemble", str(chosen.ensemble_file), *chosen.own_rules])


def methods(comparison: Comparison) -> str:
    """Describe the comparison in plain text, for a paper's section on methods."""
    named = []
    for name, entry in comparison.members.items():
        details = [detail for detail in (entry, comparison.identities.get(name)) if detail and detail != name]
        named.append(f"{name} ({', '.join(details)})")
    verb = "compared" if len(named) > 1 else "scored"
    sentences = [f"We {verb} {counted(len(named), comparison.noun)}: {'; '.join(named)}."]
    if comparison.recommendation:
        beam, subset = comparison.beam, comparison.fit_subset
        sentences.append(f"The beam was {beam}, and rules were fitted and chosen on {subset}.")
    elif len(named) > 1:
        sentences.append("ROVER (Fiscus, 1997) and minimum Bayes risk selection gave each one vote.")
    sentences.append(_NORMALIZERS[comparison.normalizer])
    if comparison.counted_as == "sclite":
        sentences.append("Errors were counted as by NIST's sclite, with its costs and regardless of case.")
    for name, signature in comparison.signatures.items():
        sentences.append(f"The sacreBLEU signature of {METRICS[name].label} is {signature}.")
    tested = list(filter(is_tested, comparison.tests))
    for test in tested:
        size, label = describe_size(test), comparison.metric.label
        how = f"a paired jackknife over {'speakers' if test.speakers >= MIN_UNITS else 'utterances'}"
        sentences.append(f"On {test.subset} ({size}), differences in {label} were tested by {how}, with Student's t.")
    if tested:
        sentences.append("Intervals and p-values are corrected by the maximum statistic (Westfall and Young, 1993).")
    if comparison.versions:
        sentences.append(f"We used {', '.join(f'{name} {version}' for name, version in comparison.versions.items())}.")
    return " ".join(sentences)
