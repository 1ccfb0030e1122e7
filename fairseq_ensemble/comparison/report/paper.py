"""A table in LaTeX and Markdown, and a paragraph of methods."""

import re
from collections.abc import Callable

from ...analysis.comparison import Comparison, SubsetResults
from ...analysis.metrics import METRICS
from ...analysis.significance import FEWEST_SPEAKERS
from . import wording

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    # After a row's end these would be read as its options.
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}
_NORMALIZERS = {
    "none": "Texts were scored as written, in Unicode's composed form.",
    "basic": "Texts were scored under Whisper's basic normaliser (Radford et al., 2023).",
    "english": "Texts were scored under Whisper's English normaliser (Radford et al., 2023).",
}


def as_latex(text: str) -> str:
    """Escape a text for LaTeX, on one line."""
    return re.sub("-(?=-)", "-{}", " ".join(text.split()).translate(str.maketrans(_LATEX)))


def as_markdown(text: str) -> str:
    """Escape a text for Markdown, on one line."""
    return re.sub(r"([\\`*_\[\]<>|&~$#!])", r"\\\1", " ".join(text.split()))


def latex_table(comparison: Comparison, test: SubsetResults) -> str:
    """A test set's results as a booktabs table."""
    header, *rows = _cells(comparison, test, as_latex, lambda change: change and f"${change.replace('*', '^*')}$")
    kinds, body = [row.kind for row in test.rows if row.kind != "selection"], []
    for row, kind, before in zip(rows, kinds, [None, *kinds], strict=False):
        if kind != before:
            body.append(r"\midrule")
        body.append(" & ".join(row) + r" \\")
    lines = [r"% It needs \usepackage{booktabs}.", r"\begin{table}", r"\centering"]
    lines += [rf"\caption{{{as_latex(_caption(comparison, test))}}}", rf"\begin{{tabular}}{{l{'r' * len(header[1:])}}}"]
    lines += [r"\toprule", " & ".join(header) + r" \\", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)


def markdown_table(comparison: Comparison, test: SubsetResults) -> str:
    """A test set's results as a Markdown table, with its caption."""
    header, *rows = _cells(comparison, test, as_markdown, lambda change: change.replace("*", r"\*"))
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *rows)]
    return "\n".join([*lines, "", as_markdown(_caption(comparison, test)), ""])


def _cells(
    comparison: Comparison, test: SubsetResults, text: Callable[[str], str], change: Callable[[str], str]
) -> list[list[str]]:
    table = [["System", *(METRICS[name].label for name in test.rows[0].scores), text(f"Against {test.best_member}")]]
    for row in test.rows:
        if row.kind != "selection":
            star = "" if comparison.verdict(row.against_best_member, test.speakers) == "unclear" else "*"
            scores = (f"{score:.2f}" for score in row.scores.values())
            table.append([text(row.system), *scores, change(wording.format_difference(row.against_best_member) + star)])
    return table


def _caption(comparison: Comparison, test: SubsetResults) -> str:
    return (
        f"Results on {test.subset} ({wording.describe_size(test)}). Differences in {comparison.metric.label} have "
        f"simultaneous 95% intervals, and a star marks significance. {wording.coverage(test)}"
    )


def methods(comparison: Comparison) -> str:
    """Describe the comparison in plain text, for a paper's section on methods."""
    named = []
    for name, entry in comparison.members.items():
        details = [detail for detail in (entry, comparison.identities.get(name)) if detail and detail != name]
        named.append(f"{name} ({', '.join(details)})")
    sentences = [f"We compared {wording.counted(len(named), comparison.noun)}: {'; '.join(named)}."]
    if comparison.recommendation is None:
        sentences.append("ROVER (Fiscus, 1997) and minimum Bayes risk selection gave each one vote.")
    else:
        beam, subset = comparison.beam, comparison.fit_subset
        sentences.append(f"The beam was {beam}, and rules were fitted and chosen on {subset}.")
    sentences.append(_NORMALIZERS[comparison.normalizer])
    for name, signature in comparison.signatures.items():
        sentences.append(f"The sacreBLEU signature of {METRICS[name].label} is {signature}.")
    for test in comparison.tests:
        how = "a paired bootstrap over utterances with 4,000 resamples (Bisani and Ney, 2004)"
        if test.speakers >= FEWEST_SPEAKERS:
            how = "a paired jackknife over speakers, with Student's t"
        size, label = wording.describe_size(test), comparison.metric.label
        sentences.append(f"On {test.subset} ({size}), differences in {label} were tested by {how}.")
    sentences.append("Intervals and p-values are corrected by the maximum statistic (Westfall and Young, 1993).")
    if comparison.versions:
        sentences.append(f"We used {', '.join(f'{name} {version}' for name, version in comparison.versions.items())}.")
    return " ".join(sentences)
