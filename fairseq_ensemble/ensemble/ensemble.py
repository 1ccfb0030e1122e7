"""The Python face of an ensemble. The subcommands are thin callers of it."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from fairseq import utils

from ..combiners import Combiner, FitData, save_combiner
from ..combiners.building import build_fittable
from ..decoding.engine import Engine
from ..errors import EnsembleError
from ..flags import DEFAULT_MAX_FIT_TOKENS
from ..progress import track
from ..tasks.base import EnsembleTask
from .fitting import collect_fit_data
from .loading import build_task, load_models, trusting
from .results import Decoded, Result, System

PathLike = str | os.PathLike[str]

_DEFAULT_MAX_TOKENS = 12_000  # as in fairseq-generate


class Ensemble:
    """Loaded members with a combiner. Make one with `load`."""

    def __init__(
        self, task: EnsembleTask, models: list[Any], search: Any, max_tokens: int | None, batch_size: int | None
    ) -> None:
        self.task = task
        self.combiner: Combiner = task.combiner
        self.search = search
        self.engine: Engine = task.build_engine(models, range(len(models)))
        self.device = next(models[0].parameters()).device
        self._language_model = task.load_language_model(like=models[0])
        self._batch_limits = {"max_tokens": max_tokens or (None if batch_size else _DEFAULT_MAX_TOKENS)}
        self._batch_limits["max_sentences"] = batch_size

    @classmethod
    def load(
        cls,
        paths: PathLike | Sequence[PathLike],
        data: PathLike | None = None,
        *,
        combiner: str | Combiner | None = None,
        cpu: bool = False,
        fp16: bool = False,
        max_tokens: int | None = None,
        batch_size: int | None = None,
        trust_checkpoints: bool = False,
        **flags: Any,
    ) -> "Ensemble":
        """Load checkpoints, given as a list or joined by colons.

        `data` is the data folder, which stock members and named subsets need. `flags` are `fairseq-generate`'s
        decoding flags by name, as in `combiner_weights=[2, 1]`, `combiner_state="dt.safetensors"` or `beam=1`.
        """
        names = os.fspath(paths).split(os.pathsep) if isinstance(paths, str | os.PathLike) else list(map(str, paths))
        flags |= {"data": data and os.fspath(data), "combiner": combiner}
        device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
        with trusting(trust_checkpoints):
            task, search = build_task(names, flags)
            return cls(task, load_models(task, search, device, fp16), search, max_tokens, batch_size)

    @property
    def member_names(self) -> list[str]:
        return [member.name for member in self.engine.members]

    def transcribe(self, paths: Sequence[PathLike]) -> list[Result]:
        """Decode audio files."""
        return self._decode_inputs([os.fspath(path) for path in _as_list(paths)], is_speech=True)

    def translate(self, sentences: Sequence[str]) -> list[Result]:
        """Decode sentences that are tokenised as the members' training text was."""
        return self._decode_inputs(_as_list(sentences), is_speech=False)

    def decode(self, subset: str, systems: Mapping[str, System] | None = None, **search: Any) -> Decoded:
        """Decode a subset of the data folder with each system. Every encoder runs once, however many there are.

        The default system is this ensemble, named "ensemble". `search` overrides generation flags, as in `beam=1`.
        """
        return self.decode_dataset(self.dataset(subset), systems, f"Decoding {subset}", **search)

    def decode_dataset(
        self, dataset: Any, systems: Mapping[str, System] | None = None, title: str = "Decoding", **search: Any
    ) -> Decoded:
        results = self._search(dataset, systems or {"ensemble": System(self.combiner)}, title, **search)
        rows = sorted(dataset.ordered_indices().tolist())
        ids, references = zip(*(self.task.reference(dataset, index) for index in rows), strict=True)
        return Decoded(list(ids), list(references), {name: [r.text for r in found] for name, found in results.items()})

    def fit_data(self, subset: str, max_tokens: int = DEFAULT_MAX_FIT_TOKENS) -> FitData:
        """Run the members once along a subset's references. Any number of combiners can fit on the result."""
        return collect_fit_data(self, subset, max_tokens)

    def fit(
        self,
        subset: str,
        combiner: str | Combiner,
        options: str | Mapping[str, Any] | None = None,
        output: PathLike | None = None,
        max_tokens: int = DEFAULT_MAX_FIT_TOKENS,
    ) -> Combiner:
        """Fit a combiner on a held-out subset, save it if `output` is given, and decode with it from now on."""
        fitted = build_fittable(combiner, options)
        fitted.fit(self.fit_data(subset, max_tokens))
        if output is not None:
            self.save(fitted, output, subset)
        self.combiner = fitted
        return fitted

    def save(self, combiner: Combiner, path: PathLike, subset: str) -> None:
        """Write a combiner that was fitted on these members and this subset."""
        save_combiner(combiner, path, self.task.provenance(subset))

    def dataset(self, subset: str) -> Any:
        if not self.task.cfg.data:
            raise EnsembleError(f"The subset '{subset}' is in a data folder: give it to Ensemble.load as data=.")
        if subset not in self.task.datasets:
            self.task.load_dataset(subset)
        return self.task.dataset(subset)

    def batches(self, dataset: Any, title: str) -> Iterator[dict[str, Any]]:
        limits = [member.model.max_positions() for member in self.engine.members]
        max_positions = utils.resolve_max_positions(self.task.max_positions(), *limits)
        iterator = self.task.get_batch_iterator(
            dataset, max_positions=max_positions, disable_iterator_cache=True, **self._batch_limits
        )
        for batch in track(iterator.next_epoch_itr(shuffle=False), title):
            yield utils.move_to_cuda(batch, self.device) if self.device.type == "cuda" else batch

    def _decode_inputs(self, inputs: list[str], is_speech: bool) -> list[Result]:
        if is_speech != self.task.is_speech:
            kind, method = ("speech", "transcribe") if self.task.is_speech else ("text", "translate")
            raise EnsembleError(f"These members read {kind}: call {method}.")
        if not inputs:
            return []
        dataset = self.task.build_dataset_for_inference(*self.task.get_interactive_tokens_and_lengths(inputs, str))
        return self._search(dataset, {"": System(self.combiner)}, "Decoding")[""]

    def _search(
        self, dataset: Any, systems: Mapping[str, System], title: str, **overrides: Any
    ) -> dict[str, list[Result]]:
        search = replace(self.search, **overrides)
        everyone = range(len(self.engine.members))
        generators = {}
        for name, system in systems.items():
            rule = self.task.build_rule(system.combiner, system.members or everyone, search, self._language_model)
            generators[name] = self.task.build_search(self.engine, rule, search)
        results: dict[str, dict[int, Result]] = {name: {} for name in systems}
        for batch in self.batches(dataset, title):
            encoded = self.engine.encode(batch["net_input"]["src_tokens"], batch["net_input"]["src_lengths"])
            prefixes = batch["target"][:, : search.prefix_size] if search.prefix_size else None
            for name, generator in generators.items():
                found = generator.search_from(encoded, batch, prefix_tokens=prefixes)
                for index, (best, *_) in zip(batch["id"].tolist(), found, strict=True):
                    results[name][index] = Result(self.task.detokenize(best["tokens"]), float(best["score"]))
        return {name: [found[index] for index in sorted(found)] for name, found in results.items()}


def _as_list(inputs: Any) -> list[Any]:
    return [inputs] if isinstance(inputs, str) or not isinstance(inputs, Iterable) else list(inputs)
