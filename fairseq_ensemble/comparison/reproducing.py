"""What a comparison of members records, so that it can be run again and its inputs can be checked."""

import hashlib
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..data.locations import open_location
from ..engine.engine import Engine
from ..files import checksum_of
from ..options import CompareOptions, Options
from .contest import references_of


def command_for(
    options: Options, comparing: CompareOptions, fit_subset: str, tests: Sequence[str], output: Path
) -> str:
    """The `compare` that does the same. There is none for combiners that a program built."""
    for name in ("combiners", "selectors", "noise"):
        if (value := getattr(comparing, name)) is not None and not isinstance(value, str):
            if not isinstance(value, Sequence) or not all(isinstance(item, str | float | int) for item in value):
                return ""
            comparing = comparing.overridden(
                {name: ",".join(map(str, value)) or ("none" if name == "selectors" else "average")}
            )
    words = ["fairseq-ensemble", "compare", str(options.data), *options.as_words("compare", without=("ensemble",))]
    words += ["--fit-subset", fit_subset, "--gen-subset", ",".join(tests), *comparing.as_words("compare")]
    if names := comparing.names:
        words += ["--names", *([names] if isinstance(names, str) else names)]
    return shlex.join([*words, "--output", str(output)])


def checksum_of_subset(engine: Engine, subset: str) -> str:
    """The SHA-256 of a subset's ids, texts, speakers and sound, wherever its files are."""
    references = references_of(engine, subset)
    texts = references.ids, references.texts, references.sources, references.speakers
    checksum = hashlib.sha256(ascii(texts).encode())
    for location in references.audio:
        with open_location(location) as file:
            checksum.update(file.read())
    return checksum.hexdigest()


def checksums_of_files(files: Sequence[str | Path | None]) -> dict[str, str]:
    """The SHA-256 of each file, by its name, or by its path where two have one name."""
    paths = list(dict.fromkeys(Path(file).resolve() for file in files if file))
    names = [path.name for path in paths]
    return {path.name if names.count(path.name) == 1 else str(path): checksum_of(path) for path in paths}
