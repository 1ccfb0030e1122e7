"""A table in LaTeX and Markdown, and a paragraph of methods."""

import re
from collections.abc import Callable

from ...analysis.comparison import ORACLE, Comparison, SubsetResults
from ...analysis.metrics import METRICS
from ...analysis.significance import FEWEST_UNITS
from ...support.files import file_stem
from . import wording

_Format = Callable[[str], str]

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
    header, *rows = _cells(
        comparison, test, as_latex, lambda change: change and f"${change.replace('*', '^*')}$", r"\textbf{{{}}}".format
    )
    kinds, body = [row.kind for row in test.ranked_rows], []
    for row, kind, before in zip(rows, kinds, [None, *kinds], strict=False):
        if kind != before:
            body.append(r"\midrule")
        body.append(" & ".join(row) + r" \\")
    label = re.sub("[^A-Za-z0-9]+", "-", file_stem(test.subset))
    environment = "table*" if comparison.recommendation else "table"  # its columns need the width of a page
    lines = [r"% It needs \usepackage{booktabs}.", rf"\begin{{{environment}}}", r"\centering\small"]
    lines += [rf"\caption{{{as_latex(_caption(comparison, test))}}}", rf"\label{{tab:{label}}}"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(header[1:])}}}", r"\toprule", " & ".join(header) + r" \\", *body]
    lines += [r"\bottomrule", r"\end{tabular}", rf"\end{{{environment}}}", ""]
    return "\n".join(lines)


def markdown_table(comparison: Comparison, test: SubsetResults) -> str:
    """A test set's results as a Markdown table, with its caption."""
    header, *rows = _cells(comparison, test, as_markdown, lambda change: change.replace("*", r"\*"), "**{}**".format)
    lines = [f"| {' | '.join(row)} |" for row in (header, ["---", *["---:"] * len(header[1:])], *rows)]
    return "\n".join([*lines, "", as_markdown(_caption(comparison, test)), ""])


def _cells(
    comparison: Comparison, test: SubsetResults, text: _Format, change: _Format, bold: _Format
) -> list[list[str]]:
    """The header and the rows. The best of each column is bold, and the oracle does not compete."""
    rows, columns = test.ranked_rows, []
    scores = [(METRICS[name].label, name, {row.system: row.scores[name] for row in rows}) for name in rows[0].scores]
    if comparison.recommendation:
        on_dev = {row.system: comparison.fit_scores[row.system] for row in rows if row.system in comparison.fit_scores}
        scores.insert(0, (f"{comparison.metric.label} on {comparison.fit_subset}", comparison.metric_name, on_dev))
    for title, metric, by_system in scores:
        printed = {system: f"{score:.2f}" for system, score in by_system.items()}
        best = printed[METRICS[metric].best({name: score for name, score in by_system.items() if name != ORACLE})]
        printed |= {system: bold(best) for system in printed if printed[system] == best and system != ORACLE}
        columns.append([text(title), *(printed.get(row.system, "") for row in rows)])
    for baseline in wording.baselines(comparison, test):
        changes = (change(wording.format_change(comparison, test, row, baseline)) for row in rows)
        columns.append([text(f"Against {comparison.name(baseline)}"), *changes])
    names = ["System", *(text(comparison.name(row.system)) for row in rows)]
    return list(map(list, zip(names, *columns, strict=True)))


def _caption(comparison: Comparison, test: SubsetResults) -> str:
    sentences = [f"Results on {test.subset} ({wording.describe_size(test)})."]
    if wording.is_tested(test):
        label = comparison.metric.label
        sentences.append(f"Differences in {label} have simultaneous 95% intervals, and a star marks significance.")
    return " ".join([*sentences, wording.coverage(test)] if len(test.rows) > 1 else sentences)


def methods(comparison: Comparison) -> str:
    """Describe the comparison in plain text, for a paper's section on methods."""
    named = []
    for name, entry in comparison.members.items():
        details = [detail for detail in (entry, comparison.identities.get(name)) if detail and detail != name]
        named.append(f"{name} ({', '.join(details)})")
    verb = "compared" if len(named) > 1 else "scored"
    sentences = [f"We {verb} {wording.counted(len(named), comparison.noun)}: {'; '.join(named)}."]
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
    tested = list(filter(wording.is_tested, comparison.tests))
    for test in tested:
        size, label = wording.describe_size(test), comparison.metric.label
        how = f"a paired jackknife over {'speakers' if test.speakers >= FEWEST_UNITS else 'utterances'}"
        sentences.append(f"On {test.subset} ({size}), differences in {label} were tested by {how}, with Student's t.")
    if tested:
        sentences.append("Intervals and p-values are corrected by the maximum statistic (Westfall and Young, 1993).")
    if comparison.versions:
        sentences.append(f"We used {', '.join(f'{name} {version}' for name, version in comparison.versions.items())}.")
    return " ".join(sentences)
