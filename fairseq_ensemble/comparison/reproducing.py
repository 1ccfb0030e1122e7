"""What a comparison records so that it, and the system that it recommends, can be run again."""

import hashlib
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..data.locations import open_location, split_location
from ..engine.engine import Engine
from ..engine.ensemble_file import format_ensemble
from ..engine.spec import EnsembleSpec
from ..options import CompareOptions, Options
from ..options.ensemble import GENERATE
from ..support.files import checksum_of
from .passes import references_of


def command_for(
    options: Options, compare_options: CompareOptions, fit_subset: str, tests: Sequence[str], output: Path
) -> str:
    """The `compare` that does the same. There is none for combiners or functions that a program built."""
    if any(map(callable, options.propose)):
        return ""
    for name in ("combiners", "selectors", "noise"):
        value = getattr(compare_options, name)
        if value is None or isinstance(value, str):
            continue
        if not isinstance(value, Sequence) or not all(isinstance(item, str | float | int) for item in value):
            return ""
        if_empty = "none" if name == "selectors" else "average"
        compare_options = compare_options.overridden({name: ",".join(map(str, value)) or if_empty})
    left_out = "members" if options.has_combiner_from_file else "ensemble"  # no flag of `compare` gives a combiner
    words = ["fairseq-ensemble", "compare", str(options.data), *options.as_words("compare", without=(left_out,))]
    words += ["--fit-subset", fit_subset, "--gen-subset", ",".join(tests), *compare_options.as_words("compare")]
    if names := compare_options.names:
        words += ["--names", *([names] if isinstance(names, str) else names)]
    return shlex.join([*words, "--output", str(output)])


def checksum_of_subset(engine: Engine, subset: str) -> str:
    """The SHA-256 of a subset's ids, texts, speakers and sound, wherever its files are."""
    references = references_of(engine, subset)
    texts = references.ids, references.texts, references.sources, references.speakers
    checksum = hashlib.sha256(ascii(texts).encode())
    files_read = set()
    for location in references.audio:
        name = split_location(location)[0]
        if name == location or name not in files_read:  # a recording with many spans is read once
            files_read.add(name)
            with open_location(name) as file:
                checksum.update(file.read())
        checksum.update(location.removeprefix(name).encode())
    return checksum.hexdigest()


def checksums_of_files(files: Sequence[str | Path | None]) -> dict[str, str]:
    """The SHA-256 of each file, by its name, or by its path where two have one name."""
    paths = list(dict.fromkeys(Path(file).resolve() for file in files if file))
    names = [path.name for path in paths]
    return {path.name if names.count(path.name) == 1 else str(path): checksum_of(path) for path in paths}


def settings_for(noun: str, name: str, options: str | None, state: Path | None) -> dict[str, object]:
    """The settings that give a combiner or a selector."""
    return {noun: name} | ({f"{noun}_options": options} if state is None else {f"{noun}_state": state})


class Recommended:
    """The recommended system: the ensemble's options with the settings in `rules`, and perhaps `only_member`."""

    def __init__(self, spec: EnsembleSpec, only_member: int | None, rules: Mapping[str, object]) -> None:
        self._task, self._members = spec.corpus.task_name, spec.members
        given = spec.options.given_values().items()
        settings = {name: value for name, value in given if not name.startswith(("combiner", "selector", "word_conf"))}
        if only_member is not None:  # what is given for each member is cut to this one's
            member, tokenizers = spec.members[only_member], spec.options.member_tokenizers
            kept = (*tokenizers[only_member : only_member + 1], *tokenizers[len(spec.members) :])
            settings |= {"data": member.options.data, "source_lang": member.options.source_lang}
            settings |= {"member_tokenizers": kept if any(kept) else None}
            unused = {"padding_stride", "source_prefix"} - member.traits.used_options
            settings |= dict.fromkeys([*unused, *([] if spec.language_model else ["candidates"])])
            self._members = [member]
        settings["propose"] = [entry for entry in spec.options.propose if isinstance(entry, str)] or None
        self._options = Options.of({**settings, **rules, "members": [member.name for member in self._members]})

    def own_rules(self) -> list[str]:
        """The flags that its ensemble file needs beside it."""
        return self._options.flags_beside_file

    def command(self, subset: str, metric_name: str) -> str:
        """The `fairseq-generate` call that decodes and scores a subset with it."""
        scoring = {"bleu": "sacrebleu", "chrf": "chrf"}.get(metric_name, "wer")
        flags = self._options.as_words(GENERATE, without=("data", "ensemble", "gen_subset"))
        words = shlex.join(["--task", self._task, *flags, "--gen-subset", subset, "--scoring", scoring])
        data = shlex.quote(str(self._options.data))
        return f'fairseq-generate {data} --user-dir "$(fairseq-ensemble user-dir)" {words}'

    def ensemble_file(self, path: Path) -> str:
        """The text of its ensemble file, if that is written at `path`."""
        data = self._options.data if any(member.tokenizer is None for member in self._members) else None
        pinned = [member.pinned_name for member in self._members]
        return format_ensemble(self._options.given_values() | {"members": pinned, "data": data}, path)
