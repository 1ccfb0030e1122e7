"""A Markdown table of systems, each against the best member with its 95% interval."""

from collections.abc import Callable, Mapping, Sequence

from fairseq_ensemble.analysis import METRICS, paired_bootstrap


def print_scores(
    references: Sequence[str],
    texts: Mapping[str, Sequence[str]],
    members: Sequence[str],
    metric_name: str = "wer",
    normalize: Callable[[str], str] = str,
) -> None:
    metric, truth = METRICS[metric_name], list(map(normalize, references))
    statistics = {name: metric.statistics(truth, list(map(normalize, own))) for name, own in texts.items()}
    scores = {name: metric.score(own) for name, own in statistics.items()}
    best = metric.best({name: scores[name] for name in members})
    differences = paired_bootstrap(metric, statistics, [(name, best) for name in texts if name != best])
    print(f"{len(truth)} rows, {sum(len(text.split()) for text in truth)} words\n")
    print(f"| System | {metric.label} | Against {best} | Relative |\n|---|---|---|---|")
    for name, score in scores.items():
        change = relative = ""
        if (own := differences.get((name, best))) is not None:
            change = f"{own.estimate:+.2f} [{own.low:+.2f}, {own.high:+.2f}]"
            relative = f"{own.estimate / scores[best]:+.0%}"
        print(f"| {name} | {score:.2f} | {change} | {relative} |", flush=True)
