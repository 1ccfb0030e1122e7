"""Translate files or standard input. One line comes out for each line that goes in, in order."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from ..support.errors import EnsembleError
from ..support.files import json_lines
from .shared_flags import add_force_argument, load_ensemble, output_file

if TYPE_CHECKING:
    from ..ensemble import Result

_LINES_AT_ONCE = 500  # they are batched by length, and come out when all are done

Line = tuple[str, str]  # where it is, and its text


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", default=["-"], metavar="FILE", help="default: - for standard input")
    parser.add_argument("--output", type=Path, help="write this file when all is done, and print nothing")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.force and not arguments.output:
        raise EnsembleError("--force would have no effect without --output.")
    output = arguments.output and output_file(arguments, *map(Path, arguments.inputs))
    is_typed = arguments.inputs == ["-"] and sys.stdin.isatty()
    lines = [] if is_typed else [line for name in arguments.inputs for line in read_lines(name)]
    ensemble = load_ensemble(arguments)
    engine = ensemble.engine
    if engine.corpus.reads != "text":
        raise EnsembleError("These members read speech: use transcribe.")

    from ..engine import inputs

    inputs.checked_sentences(engine, with_text(lines))
    engine.corpus.warn_of_unknown_lines(with_text(lines))
    kept = []
    for chunk in _typed_lines() if is_typed else in_chunks(lines):
        if is_typed:
            engine.corpus.warn_of_unknown_lines(with_text(chunk))
        results = iter(inputs.translate_lines(engine, ensemble.system, with_text(chunk), words=False))
        found = [next(results) if text.strip() else None for _, text in chunk]
        if arguments.nbest:
            translated = json_lines(map(_as_record, found))
        else:
            translated = "".join(f"{result.text if result else ''}\n" for result in found)
        if arguments.output:
            kept.append(translated)
        else:
            print(translated, end="", flush=True)
    if arguments.output:
        output.write("".join(kept))


def _as_record(result: "Result | None") -> dict[str, object]:
    text, nbest = (result.text, result.nbest) if result else ("", ())
    return {"text": text, "nbest": [hypothesis.as_record() for hypothesis in nbest]}


def read_lines(name: str) -> list[Line]:
    """The lines of a file, or for `-` of standard input, each with its place for messages."""
    from ..data.tables import as_text, read_text, split_lines

    where = "Standard input" if name == "-" else name
    text = as_text(sys.stdin.buffer.read(), where) if name == "-" else read_text(Path(name))
    return [(f"{where}, line {number}", line) for number, line in enumerate(split_lines(text, keeps_tabs=True), 1)]


def with_text(lines: list[Line]) -> list[Line]:
    """The lines that are not blank."""
    return [(origin, text) for origin, text in lines if text.strip()]


def in_chunks(lines: list[Line]) -> list[list[Line]]:
    """The lines, in runs that are translated together."""
    return [lines[start : start + _LINES_AT_ONCE] for start in range(0, len(lines), _LINES_AT_ONCE)]


def _typed_lines() -> Iterator[list[Line]]:
    return ([(f"Line {number}", line.rstrip("\n"))] for number, line in enumerate(sys.stdin, 1))
