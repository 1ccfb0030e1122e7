"""The findings in sentences, for the terminal and the page alike."""

from ..comparison import AVERAGE, Comparison, SubsetResults
from ..significance import Difference


def format_difference(difference: Difference | None) -> str:
    if difference is None:
        return ""
    return f"{difference.estimate:+.2f} [{difference.corrected_low:+.2f}, {difference.corrected_high:+.2f}]"


def format_p(difference: Difference | None) -> str:
    if difference is None:
        return ""
    return "<0.001" if difference.corrected_p < 0.001 else f"{difference.corrected_p:.3f}"


def findings(comparison: Comparison, test: SubsetResults) -> list[str]:
    system, label = comparison.featured, comparison.metric.label
    row = test.row(system)
    baselines = [(test.best_member, f"the best member, {test.best_member}", row.against_best_member)]
    if system != AVERAGE:
        baselines.append((AVERAGE, "the plain average", row.against_average))
    sentences = []
    for baseline, described, difference in baselines:
        own, other = (test.row(name).scores[comparison.metric_name] for name in (system, baseline))
        figures = f"{label} {own:.2f} against {other:.2f}"
        verdict = comparison.verdict(difference)
        if verdict == "unclear":
            sentences.append(f"This test set cannot tell {system} from {described} ({figures}).")
        else:
            sentences.append(f"{system} is {verdict} than {described} ({figures}).")
    return sentences


def reason_for_recommendation(comparison: Comparison) -> str:
    chosen, scores = comparison.recommendation, comparison.fit_scores
    how = ", cross-validated" if chosen.state_file else ""
    reason = f"It has the best {comparison.metric.label} on {comparison.fit_subset}{how}: {scores[chosen.system]:.2f}"
    if chosen.system == AVERAGE:
        return f"{reason}."
    reason += f", against {scores[AVERAGE]:.2f} for the plain average."
    if comparison.verdict(chosen.against_average) == "unclear":
        reason += " That lead could be chance."
    return reason
