"""The recommended system, as a command and as an ensemble file."""

import os
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..engine.engine import Runner
from ..engine.ensemble_file import format_ensemble, pinned
from ..flags import as_flag, split_paths


def flags_of(noun: str, name: str, options: str | None, state: Path | None) -> dict[str, Any]:
    return {noun: name} | ({f"{noun}_options": options} if state is None else {f"{noun}_state": state})


class Recommended:
    """`rules` are its combiner's and selector's flags, and `flags` those that the members were loaded with."""

    def __init__(self, runner: Runner, alone: int | None, rules: Mapping[str, Any], flags: Mapping[str, Any]) -> None:
        lineup = runner.lineup
        self._task, self._specs, self._data = runner.medium.task_name, lineup.specs, lineup.options.data
        others = {
            name: value for name, value in flags.items() if not name.startswith(("combiner", "selector", "word_conf"))
        }
        self._flags = {**rules, **others}
        if alone is not None:  # what is given for each member is cut to this one's
            self._specs, own = [lineup.specs[alone]], lineup.specs[alone].options
            entries = split_paths(self._flags.pop("member_tokenizers", None))
            kept = os.pathsep.join([*entries[alone : alone + 1], *entries[runner.members :]])
            self._flags["source_lang"] = own.source_lang
            self._flags["member_tokenizers"] = kept if kept.strip(os.pathsep) else None
            if not lineup.language_model:
                self._flags["candidates"] = None
            for name in {"padding_stride", "source_prefix"} - self._specs[0].used_options:
                self._flags[name] = None
            self._data = own.data

    def command(self, subset: str, metric_name: str) -> str:
        given = {"task": self._task, "path": ":".join(spec.name for spec in self._specs), **self._flags}
        given |= {"gen_subset": subset, "scoring": {"bleu": "sacrebleu", "chrf": "chrf"}.get(metric_name, "wer")}
        words = []
        for name, value in given.items():
            if value is not None and value is not False:
                words += [as_flag(name), *([] if value is True else [str(value)])]
        data = shlex.quote(str(self._data))
        return f'fairseq-generate {data} --user-dir "$(fairseq-ensemble user-dir)" {shlex.join(words)}'

    def ensemble_file(self, path: Path) -> str:
        data = self._data if any(spec.tokenizer is None for spec in self._specs) else None
        return format_ensemble(
            {"members": [pinned(own.location) for own in self._specs], "data": data, **self._flags}, path
        )
