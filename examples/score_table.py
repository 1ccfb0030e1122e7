"""A Markdown table of systems, each against the best member with its 95% interval."""

from collections.abc import Callable, Mapping, Sequence

from fairseq_ensemble.analysis import METRICS, paired_test


def print_scores(
    references: Sequence[str],
    texts: Mapping[str, Sequence[str]],
    members: Sequence[str],
    metric_name: str = "wer",
    normalize: Callable[[str], str] = str,
) -> None:
    metric, truth = METRICS[metric_name], list(map(normalize, references))
    statistics = {name: metric.statistics(truth, list(map(normalize, written))) for name, written in texts.items()}
    scores = {name: metric.score(counts) for name, counts in statistics.items()}
    best = metric.best({name: scores[name] for name in members})
    differences = paired_test(metric, statistics, [(name, best) for name in texts if name != best])
    print(f"{len(truth)} rows, {sum(len(text.split()) for text in truth)} words\n")
    print(f"| System | {metric.label} | Against {best} | Relative |\n|---|---|---|---|")
    for name, score in scores.items():
        change = relative = ""
        if (difference := differences.get((name, best))) is not None:
            change = f"{difference.estimate:+.2f} [{difference.low:+.2f}, {difference.high:+.2f}]"
            relative = f"{difference.estimate / scores[best]:+.0%}"
        print(f"| {name} | {score:.2f} | {change} | {relative} |", flush=True)
