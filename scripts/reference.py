"""Writes the manual's two generated pages, docs/options.md and docs/api.md. `make docs` runs it."""

import ast
import inspect
import re
import textwrap
from pathlib import Path
from pkgutil import resolve_name

from fairseq_ensemble.cli.main import SUBCOMMANDS
from fairseq_ensemble.options import OPTION_SETS, Option, Options
from fairseq_ensemble.options.ensemble import GENERATE
from fairseq_ensemble.options.subcommands import Arguments

DOCS = Path(__file__).parents[1] / "docs"
OPTIONS_HEAD = """# Options

`make docs` makes this page from the code.

In Python and in [ensemble files](decoding.md#ensemble-files), an option has its flag's name with underscores, unless
another is shown. A flag that is given always wins over a file. An option that would have no effect is refused. "All"
commands are those that load members, with `fairseq-generate` and `fairseq-interactive`. Each
[subcommand](#subcommands) has a few more flags.
"""
API_HEAD = """# API reference

`make docs` makes this page from the code. Names are under `fairseq_ensemble`; [Python](python.md) has examples.
"""
# Each public name, and after a class its public fields and methods.
PUBLIC = {
    "Ensembles": [
        "Ensemble load tokens transcribe stream translate align explain score profiles decode fit_data fit "
        "fit_selector tune adapt save compare",
        "System combiner members selector search",
        "EnsembleError",
        "transcripts.compare_files",
        "analysis.read_results",
        "features.extract",
    ],
    "Results": [
        "ensemble.Result text score words nbest segments unheard left_out disputes",
        "ensemble.Word text confidence agreement start end channel attached alternatives said",
        "ensemble.Alternative text probability members",
        "ensemble.Segment start end text score words channel language",
        "ensemble.ScoredText text score member_scores lm_score",
        "ensemble.Decoded ids references hypotheses nbest disputes errors",
        "ensemble.Adaptation ensemble has_gain member weight losses words errors_before errors_after",
        "ensemble.Explanation members text passages reference decisions table to_json figure",
    ],
    "Combiners": [
        "Combiner takes_weights fitting_is_optional takes_context uses_order_only fitted_shape "
        "remember member_weights weights_at",
        "combiners.Context doubt disagreement disputes",
        "combiners.Dispute id start end before after alternatives channel",
        "combiners.DisputeAlternative text proposers scores lm_score is_barred errors",
        "FitData from_log_probs utterance_ids members vocabulary_size tokens error_rates corrupted split",
        "combiners.ProfileBatch log_probs targets context labels target_log_probs utterances compact",
        "build_combiner",
        "save_combiner",
        "register_combiner",
        "testing.ready_combiner",
        "analysis.diversity_of_probabilities",
    ],
    "Selectors": [
        "Selector choose",
        "selection.Pool hypotheses member_scores own_best member_weights lm_weight word_bonus is_translation "
        "normalize losses",
        "register_selector",
        "selection.testing.ready_selector",
    ],
    "Members": [
        "members.MemberSpec reads recognizes tokenizer fingerprint prepare load build_group limits sample_rate "
        "has_decoder has_ctc_head quantize",
        "members.CtcGroup",
        "members.Group encode",
        "members.EncodedGroup start ctc_probs branches score_texts best_paths",
        "members.GroupDecoder step reorder",
        "members.register_member_kind",
        "ensemble.testing.Trial",
    ],
}


def as_prose(text: str | None) -> str:
    """A docstring on one line, in which Markdown would find no link and no tag."""
    parts = " ".join((text or "").split()).split("`")
    parts[::2] = (re.sub(r"\[[^\]]*\]|</?\w+>", r"`\g<0>`", part) for part in parts[::2])
    return "`".join(parts).replace("|", r"\|")


def usage_of(declared: Option) -> str:
    """The flag with its placeholder, as code."""
    metavar = "" if declared.positional else declared.metavar or declared.kind.metavar
    return f"`{f'{declared.flag} {metavar}'.strip()}`".replace("|", " or ")  # a stroke would end the cell


def option_row(declared: Option) -> str:
    flag = usage_of(declared)
    if declared.flag.lstrip("-").replace("-", "_") != declared.name:
        flag += f", or `{declared.name}{'=False' if declared.default is True else ''}`"
    everywhere = {*Options.declared()["beam"].commands}
    missing, extra = sorted(everywhere - {*declared.commands}), sorted({*declared.commands} - everywhere)
    commands = ", ".join(sorted(declared.commands, key=lambda name: (name == GENERATE, name))) or "only Python"
    if len(missing) <= 4:
        commands = "; ".join(["all" + (f" but {', '.join(missing)}" if missing else ""), *extra])
    name = flag if declared.commands else f"`{declared.name}`"
    return f"| {name} | {as_prose(declared.describe())} | {commands} | {'yes' if declared.stored else ''} |\n"


def subcommand_section(command: str) -> str:
    subcommand = SUBCOMMANDS[command]
    declarations = subcommand.arguments.declared_for(command)
    del declarations["verbose"]
    # The positional arguments come first, and the flags that many subcommands share last.
    ordered = sorted(declarations.values(), key=lambda item: (not item.positional, item.name in Arguments.declared()))
    rows = "".join(f"| {usage_of(declared)} | {as_prose(declared.describe())} |\n" for declared in ordered)
    table = f"\n| Argument | Meaning |\n|---|---|\n{rows}" if rows else ""
    return f"### {command}\n\n{as_prose(subcommand.run.__doc__)}\n{table}"


def options_page() -> str:
    groups: dict[str, dict[str, Option]] = {}
    for options in (Options, *OPTION_SETS):  # the ensemble's own come first
        for name, declared in options.declared().items():
            groups.setdefault(declared.group, {})[name] = declared
    parts = [OPTIONS_HEAD]
    for group, declarations in groups.items():
        rows = "".join(map(option_row, declarations.values()))
        parts.append(
            f"## {group[0].upper()}{group[1:]}\n\n| Option | Meaning | Commands | In files |\n|---|---|---|---|\n{rows}"
        )
    return "\n".join([*parts, "## Subcommands\n", *map(subcommand_section, SUBCOMMANDS)])


def call_of(function: ast.FunctionDef) -> str:
    """Its name and parameters, without their types."""
    if any("property" in ast.unparse(decorator) for decorator in function.decorator_list):
        return function.name
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"{function.name}({re.sub(r'^(self|cls)(, )?', '', ast.unparse(function.args))})"


def comment_of(field: ast.AnnAssign, lines: list[str]) -> str:
    above = lines[field.lineno - 2].strip()
    return lines[field.end_lineno - 1].partition("  # ")[2] or (above[2:] if above.startswith("# ") else "")


def row_of(item: ast.stmt, lines: list[str]) -> tuple[str, str] | None:
    """The name and the row of a class's field or method."""
    if isinstance(item, ast.AnnAssign):
        name = label = ast.unparse(item.target)
        kind, meaning = item.annotation, comment_of(item, lines)
    elif isinstance(item, ast.FunctionDef):
        name, label, kind, meaning = item.name, call_of(item), item.returns, ast.get_docstring(item)
    else:
        return None
    annotation = f"`{ast.unparse(kind)}`".replace("'", "").replace(" | ", " or ")  # a stroke would end the cell
    return name, f"| `{label}` | {annotation} | {as_prose(meaning)} |\n"


def entry_of(listed: str) -> str:
    name, *shown = listed.split()
    module, _, own_name = f"fairseq_ensemble.{name}".rpartition(".")
    source = textwrap.dedent(inspect.getsource(resolve_name(f"{module}:{own_name}")))
    (node,) = ast.parse(source).body
    if isinstance(node, ast.FunctionDef):
        node.name = own_name
        return f"### {name}\n\n`{call_of(node)}`\n\n{as_prose(ast.get_docstring(node))}\n"
    rows = dict(filter(None, (row_of(item, source.splitlines()) for item in node.body)))
    table = "\n| Name | Gives | Meaning |\n|---|---|---|\n" + "".join(rows[name] for name in shown) if shown else ""
    return f"### {name}\n\n{as_prose(ast.get_docstring(node))}\n{table}"


def api_page() -> str:
    sections = ([f"## {title}\n", *map(entry_of, names)] for title, names in PUBLIC.items())
    return "\n".join([API_HEAD, *(part for section in sections for part in section)])


PAGES = {"options.md": options_page, "api.md": api_page}

if __name__ == "__main__":
    for file, render in PAGES.items():
        (DOCS / file).write_text(render())
