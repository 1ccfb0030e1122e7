"""An ensemble before its weights load: every mismatch that can be found this early is."""

import logging
import math
import os
from collections.abc import Sequence
from dataclasses import replace

from ..analysis.metrics import choose_bleu_tokenizer, metrics_for
from ..analysis.normalizers import build_normalizer
from ..combiners.state import Provenance
from ..corpora import medium_for
from ..data.checkpoints import fingerprint_symbols
from ..errors import EnsembleError
from ..files import digest
from ..flags import as_flag, parse_weights
from ..members import MemberSpec, open_member
from ..members.spec import leader_among
from ..options.ensemble import EnsembleOptions
from .combiner_choice import choose_combiner, choose_selector
from .token_sets import TokenSets
from .words import weights_needed

logger = logging.getLogger(__name__)

_TASKS = {"speech": "ensemble_speech_to_text", "text": "ensemble_translation"}


class Lineup:
    def __init__(self, options: EnsembleOptions, reads: str | None = None) -> None:
        """`reads` is speech or text. By default it is whichever the first member reads."""
        self.options = options
        names = [name.replace(".pt", f"{options.checkpoint_suffix}.pt") for name in options.paths]
        self.specs = [open_member(name, options.for_member(position)) for position, name in enumerate(names)]
        _require_readers(self.specs, reads or self.specs[0].reads)
        options.require_suitable_for(self.specs[0].reads)
        self.medium = medium_for(self.specs, options)
        self.symbols = self.medium.tokenizer.symbols
        self.language_model = self._open_language_model()
        language = options.target_lang or options.language or self.medium.language
        scorers = [*self.specs, *filter(None, [self.language_model])]
        self.token_sets = TokenSets(scorers, leader_among(self.specs), self.medium, language)
        self._require_readers_of_options()
        self.ctc_weights = self._choose_ctc_weights()
        folders = [spec.location.folder for spec in self.specs if spec.location.folder is not None]
        self.bleu_tokenizer = choose_bleu_tokenizer(options.bleu_tokenizer, language)
        self.metrics = metrics_for(self.bleu_tokenizer)
        self.normalize = build_normalizer(options.normalizer, folders)
        self.combiner = choose_combiner(self)
        self.selector = choose_selector(self)
        self.word_confidence = self._check_word_confidence()

    def provenance(self, subset: str) -> Provenance:
        revisions = [spec.location.revision for spec in self.specs]
        return Provenance(
            members=[spec.fingerprint for spec in self.specs],
            member_names=[spec.name for spec in self.specs],
            dictionary=fingerprint_symbols(self.symbols),
            joint_ctc_weights=self.ctc_weights,
            subset=f"{self.medium.root.resolve().name}/{subset}",
            revisions=revisions if any(revisions) else [],
        )

    def digest(self, *more: object) -> str:
        """It changes when the output could, so that stopped work is not resumed across a change."""
        scorers = [
            spec.location.revision or spec.fingerprint for spec in filter(None, [*self.specs, self.language_model])
        ]
        state = {name: tensor.tolist() for name, tensor in self.combiner.state_dict().items()}
        options = replace(self.options, paths=["members"], combiner=None, selector=None)
        rules = [(type(rule), rule.config) for rule in (self.combiner, self.selector) if rule is not None]
        return digest(scorers, options, rules, state, self.selector and self.selector.state, more)

    def _open_language_model(self) -> MemberSpec | None:
        if not self.options.lm_path:
            return None
        spec = open_member(os.fspath(self.options.lm_path), self.options.for_member(0))
        if spec.reads != "nothing":
            raise EnsembleError(f"--lm-path is for a language model, and {spec.name} reads {spec.reads}.")
        return spec

    def _require_readers_of_options(self) -> None:
        used = {name for spec in self.specs for name in spec.used_options}
        for name in {"source_prefix", "padding_stride", *([] if self.medium.hidden_tokens else ["language"])} - used:
            if getattr(self.options, name) is not None:
                raise EnsembleError(f"No member reads {as_flag(name)}, so it would have no effect. Leave it out.")

    def _check_word_confidence(self) -> list[float] | None:
        if self.options.word_confidence is None:
            return None
        weights = parse_weights(self.options.word_confidence)
        running = len(self.combiner.without_idle_members(len(self.specs))[1])
        if len(weights) != weights_needed(running) or not all(map(math.isfinite, weights)):
            raise EnsembleError(
                f"word_confidence needs {weights_needed(running)} numbers for the {running} members that run, and has "
                f"{weights}. Take it out of the ensemble file, or fit again."
            )
        return weights

    def _choose_ctc_weights(self) -> list[float]:
        """A member with no decoder is all CTC."""
        given, joint = self.options.joint_ctc_weight, [spec for spec in self.specs if spec.has_decoder]
        headless = [spec.name for spec in joint if not spec.has_ctc_head]
        if given and len(headless) == len(joint):
            raise EnsembleError(f"--joint-ctc-weight is {given}, but no member has a CTC head beside a decoder.")
        if given and headless:
            logger.warning("No CTC head in %s: --joint-ctc-weight applies to the other members.", ", ".join(headless))
        shares = [spec.stored_ctc_weight if given is None else given * spec.has_ctc_head for spec in self.specs]
        return [share if spec.has_decoder else 1.0 for spec, share in zip(self.specs, shares, strict=True)]


def _require_readers(specs: Sequence[MemberSpec], reads: str) -> None:
    for spec in specs:
        if spec.reads == "nothing":
            raise EnsembleError(f"{spec.name} is a language model, which reads no input. Give it as --lm-path.")
        if spec.reads != reads:
            raise EnsembleError(f"{spec.name} is a {spec.reads} model. It decodes with --task {_TASKS[spec.reads]}.")
