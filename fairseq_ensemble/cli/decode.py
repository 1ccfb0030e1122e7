"""The subcommands that decode sentences or short utterances: `decode`, `translate` and `explain`."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..options import TranscribeOptions
from ..options.subcommands import DecodeArguments, ExplainArguments, TranslateArguments
from ..support.errors import EnsembleError
from ..support.files import json_lines
from ..support.paths import file_identity
from ..support.rendering import FIGURE_FORMATS
from .shared import load_ensemble, output_file

if TYPE_CHECKING:
    from ..ensemble import Result

_LINES_AT_ONCE = 500  # they are batched by length, and come out when all are done

Line = tuple[str, str]  # its file and line number, for messages, and its text


def decode(arguments: DecodeArguments) -> None:
    """Decode a subset into one scored file. Under torchrun, the ranks share the work."""
    from ..analysis.comparison import ORACLE
    from ..analysis.metrics import metrics_for

    output = output_file(arguments, arguments.output)
    if arguments.disputes:
        output_file(arguments, arguments.disputes)  # checked before the members load
        if file_identity(arguments.disputes) == file_identity(arguments.output):
            raise EnsembleError("--output and --disputes name the same file. Give each its own.")
    ensemble = load_ensemble(arguments, distributed=True)
    engine, subset = ensemble.engine, ensemble.engine.options.gen_subset
    decoded = ensemble.decode(subset, disputes=arguments.disputes, force=arguments.force)
    if engine.ranks.rank:
        return
    texts = decoded.hypotheses["ensemble"]
    rows = zip(decoded.ids, decoded.references, texts, strict=True)
    records: list[dict[str, object]] = [
        {"id": name, "reference": reference, "text": text} for name, reference, text in rows
    ]
    for record, nbest in zip(records, decoded.nbest.get("ensemble", ()), strict=False):
        record["nbest"] = [hypothesis.as_record() for hypothesis in nbest]
    output.write(json_lines(records))
    all_metrics = metrics_for(engine.spec.bleu_tokenizer_for(decoded.references))
    metrics = [all_metrics[name] for name in engine.corpus.metric_names] if any(decoded.references) else []
    normalized = [list(map(decoded.normalize, side)) for side in (decoded.references, texts)]
    scores = (f", {metric.label} {metric.score(metric.statistics(*normalized)):.2f}" for metric in metrics)
    print(f"{subset}: {len(texts)} utterances{''.join(scores)}")
    if ORACLE in decoded.hypotheses:
        rate = 100 * decoded.errors(ORACLE).rate
        print(f"With the best choice at each of the {len(decoded.disputes)} disputes: oracle WER {rate:.2f}")


def translate(arguments: TranslateArguments) -> None:
    """Translate files or standard input. One line comes out for each line that goes in, in order."""
    if arguments.force and not arguments.output:
        raise EnsembleError("--force would have no effect without --output.")
    output = output_file(arguments, arguments.output, *map(Path, arguments.inputs)) if arguments.output else None
    is_interactive = list(arguments.inputs) == ["-"] and sys.stdin.isatty()
    lines = [] if is_interactive else [line for name in arguments.inputs for line in read_lines(name)]
    ensemble = load_ensemble(arguments)
    engine = ensemble.engine
    if engine.corpus.reads != "text":
        raise EnsembleError("These members read speech: use transcribe.")

    from ..engine import inputs

    inputs.checked_sentences(engine, non_blank(lines))
    engine.corpus.warn_of_unknown_lines(non_blank(lines))
    to_write = []
    for chunk in _interactive_lines() if is_interactive else in_chunks(lines):
        if is_interactive:
            engine.corpus.warn_of_unknown_lines(non_blank(chunk))
        results = iter(inputs.translate_lines(engine, ensemble.system, non_blank(chunk), words=False))
        by_line = [next(results) if text.strip() else None for _, text in chunk]
        if "nbest" in arguments.typed:
            translated = json_lines(map(_as_record, by_line))
        else:
            translated = "".join(f"{result.text if result else ''}\n" for result in by_line)
        if output:
            to_write.append(translated)
        else:
            print(translated, end="", flush=True)
    if output:
        output.write("".join(to_write))


def _as_record(result: "Result | None") -> dict[str, object]:
    text, nbest = (result.text, result.nbest) if result else ("", ())
    return {"text": text, "nbest": [hypothesis.as_record() for hypothesis in nbest]}


def read_lines(name: str) -> list[Line]:
    """The lines of a file, or for `-` of standard input, each with its origin."""
    from ..data.tables import as_text, read_text, split_lines

    where = "Standard input" if name == "-" else name
    text = as_text(sys.stdin.buffer.read(), where) if name == "-" else read_text(Path(name))
    return [(f"{where}, line {number}", line) for number, line in enumerate(split_lines(text, keeps_tabs=True), 1)]


def non_blank(lines: list[Line]) -> list[Line]:
    """The lines that are not blank."""
    return [(origin, text) for origin, text in lines if text.strip()]


def in_chunks(lines: list[Line]) -> list[list[Line]]:
    """The lines, in runs that are translated together."""
    return [lines[start : start + _LINES_AT_ONCE] for start in range(0, len(lines), _LINES_AT_ONCE)]


def _interactive_lines() -> Iterator[list[Line]]:
    return ([(f"Line {number}", line.rstrip("\n"))] for number, line in enumerate(sys.stdin, 1))


def explain(arguments: ExplainArguments) -> None:
    """Show why the ensemble wrote what it did, for one recording, sentence or row."""
    if arguments.force and not (arguments.output or arguments.figure):
        raise EnsembleError("--force would have no effect without --output or --figure.")
    if arguments.typed.get("gen_subset") and arguments.id is None:
        raise EnsembleError("--gen-subset would have no effect without --id.")
    figure_format = arguments.figure.suffix[1:].lower() if arguments.figure else ""
    if arguments.figure and figure_format not in FIGURE_FORMATS:
        raise EnsembleError(f"--figure must end in .pdf, .svg or .png, and is {arguments.figure}.")
    if arguments.figure and arguments.output and file_identity(arguments.figure) == file_identity(arguments.output):
        raise EnsembleError("--output and --figure name the same file. Give each its own.")
    reference: str | Path | None = arguments.reference
    if reference and os.path.isfile(reference):  # noqa: PTH113 (pathlib's raises if a text is too long for a name)
        reference = Path(reference)
    inputs = [Path(name) for name in (arguments.input, arguments.reference) if name]
    output = output_file(arguments, arguments.output, *inputs) if arguments.output else None
    figure = output_file(arguments, arguments.figure, *inputs) if arguments.figure else None
    options = arguments.typed_for(TranscribeOptions)
    explanation = load_ensemble(arguments).explain(arguments.input, reference, id=arguments.id, **options)
    print(explanation.table(arguments.all))
    if output:
        output.write(explanation.to_json())
    if figure:
        figure.write(explanation.figure(figure_format, arguments.all))
