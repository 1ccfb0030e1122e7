"""The recommended system, as a command and as an ensemble file."""

import shlex
from collections.abc import Mapping
from pathlib import Path

from ..engine.ensemble_file import format_ensemble
from ..engine.spec import EnsembleSpec
from ..options import Options
from ..options.ensemble import GENERATE


def settings_for(noun: str, name: str, options: str | None, state: Path | None) -> dict[str, object]:
    """The settings that give a combiner or a selector."""
    return {noun: name} | ({f"{noun}_options": options} if state is None else {f"{noun}_state": state})


class Recommended:
    """The recommended system: the ensemble's options with these `rules`, and only one member if that is `alone`."""

    def __init__(self, spec: EnsembleSpec, alone: int | None, rules: Mapping[str, object]) -> None:
        self._task, self._members = spec.corpus.task_name, spec.members
        given = spec.options.given_values().items()
        settings = {name: value for name, value in given if not name.startswith(("combiner", "selector", "word_conf"))}
        if alone is not None:  # what is given for each member is cut to this one's
            member, tokenizers = spec.members[alone], spec.options.member_tokenizers
            kept = (*tokenizers[alone : alone + 1], *tokenizers[len(spec.members) :])
            settings |= {"data": member.options.data, "source_lang": member.options.source_lang}
            settings |= {"member_tokenizers": kept if any(kept) else None}
            unread = {"padding_stride", "source_prefix"} - member.traits.used_options
            settings |= dict.fromkeys([*unread, *([] if spec.language_model else ["candidates"])])
            self._members = [member]
        self._options = Options.of({**settings, **rules, "members": [member.name for member in self._members]})

    def own_rules(self) -> list[str]:
        """The flags that name users' own classes, which an ensemble file alone may not run."""
        rules = {"--combiner": self._options.combiner, "--selector": self._options.selector}
        return [word for flag, rule in rules.items() if ":" in str(rule) for word in (flag, str(rule))]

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
        pinned = [member.location.pinned_name for member in self._members]
        return format_ensemble(self._options.given_values() | {"members": pinned, "data": data}, path)
