"""An ensemble before its weights load."""

import logging
from collections.abc import Sequence

from ..analysis.metrics import choose_bleu_tokenizer, metrics_for
from ..analysis.normalizers import build_normalizer
from ..combiners.state import Provenance
from ..corpora import corpus_for
from ..data.checkpoints import fingerprint_symbols
from ..errors import EnsembleError
from ..files import digest
from ..flags import as_flag
from ..members import MemberSpec, open_member
from ..members.member import leader_among
from ..options import Options
from ..registry import name_of
from .rule_choice import choose_combiner, choose_selector
from .token_sets import TokenSets

logger = logging.getLogger(__name__)

_TASKS = {"speech": "ensemble_speech_to_text", "text": "ensemble_translation"}
# A digest has what these name, and not the names, so that a project can move.
_NAMES = ("members", "ensemble", "lm_path", "combiner", "combiner_state", "selector", "selector_state")


class EnsembleSpec:
    """The members, the corpus and the rules that some options name. Building it finds every mismatch that it can."""

    def __init__(self, options: Options, reads: str | None = None) -> None:
        """`reads` is speech or text. By default it is whichever the first member reads."""
        if not options.members or not all(options.members):
            raise EnsembleError("An ensemble needs at least one checkpoint or model, and --path has an empty entry.")
        self.options = options
        names = [name.replace(".pt", f"{options.checkpoint_suffix}.pt") for name in options.members]
        self.members = [open_member(name, options.for_member(position)) for position, name in enumerate(names)]
        _require_readers(self.members, reads or self.members[0].reads)
        options.require_suitable_for(self.members[0].reads)
        self.corpus = corpus_for(self.members, options)
        self.symbols = self.corpus.tokenizer.symbols
        self.language_model = self._open_language_model()
        language = options.target_lang or options.language or self.corpus.language
        scorers = [*self.members, *filter(None, [self.language_model])]
        self.token_sets = TokenSets(scorers, leader_among(self.members), self.corpus, language)
        self._require_readers_of_options()
        self.ctc_weights = self._choose_ctc_weights()
        folders = [member.location.folder for member in self.members if member.location.folder is not None]
        self.bleu_tokenizer = choose_bleu_tokenizer(options.bleu_tokenizer, language)
        self.metrics = metrics_for(self.bleu_tokenizer)
        self.normalize = build_normalizer(options.normalizer, folders)
        self.combiner = choose_combiner(options, self.provenance, self.corpus.default_fit_subset)
        self.selector = choose_selector(options, self.provenance)
        self._check_word_confidence()

    def provenance(self, subset: str) -> Provenance:
        """What a fitted state records of the members, and of the subset that it was fitted on."""
        revisions = [member.location.revision for member in self.members]
        return Provenance(
            members=[member.fingerprint for member in self.members],
            member_names=[member.name for member in self.members],
            dictionary=fingerprint_symbols(self.symbols),
            joint_ctc_weights=self.ctc_weights,
            subset=f"{self.corpus.root.resolve().name}/{subset}",
            revisions=revisions if any(revisions) else [],
        )

    def digest(self, *more: object) -> str:
        """A key that changes when the output could, so that stopped work is not resumed across a change."""
        scorers = filter(None, [*self.members, self.language_model])
        weights = [member.location.revision or member.fingerprint for member in scorers]
        state = {name: tensor.tolist() for name, tensor in self.combiner.state_dict().items()}
        options = {name: value for name, value in self.options.changed_values().items() if name not in _NAMES}
        rules = [(name_of(type(rule)), rule.config) for rule in (self.combiner, self.selector) if rule is not None]
        return digest(weights, options, rules, state, self.selector and self.selector.state, more)

    def _open_language_model(self) -> MemberSpec | None:
        if not self.options.lm_path:
            return None
        model = open_member(self.options.lm_path, self.options.for_member(0))
        if model.reads != "nothing":
            raise EnsembleError(f"--lm-path is for a language model, and {model.name} reads {model.reads}.")
        return model

    def _require_readers_of_options(self) -> None:
        used = {name for member in self.members for name in member.traits.used_options}
        for name in {
            "source_prefix",
            "padding_stride",
            *([] if self.corpus.codec.hidden_tokens else ["language"]),
        } - used:
            if getattr(self.options, name) is not None:
                raise EnsembleError(f"No member reads {as_flag(name)}, so it would have no effect. Leave it out.")

    def _check_word_confidence(self) -> None:
        """It has two cues for each member, one for a word's neighbours, and an intercept."""
        running = len(self.combiner.without_idle_members(len(self.members))[1])
        if (weights := self.options.word_confidence) is not None and len(weights) != 2 * running + 2:
            raise EnsembleError(
                f"word_confidence needs {2 * running + 2} numbers for the {running} members that run, and has "
                f"{list(weights)}. Take it out of the ensemble file, or fit again."
            )

    def _choose_ctc_weights(self) -> list[float]:
        """A member with no decoder is all CTC."""
        given, joint = self.options.joint_ctc_weight, [member for member in self.members if member.has_decoder]
        headless = [member.name for member in joint if not member.has_ctc_head]
        if given and len(headless) == len(joint):
            raise EnsembleError(f"--joint-ctc-weight is {given}, but no member has a CTC head beside a decoder.")
        if given and headless:
            logger.warning("No CTC head in %s: --joint-ctc-weight applies to the other members.", ", ".join(headless))
        return [
            (member.traits.joint_ctc_weight if given is None else given * member.has_ctc_head)
            if member.has_decoder
            else 1.0
            for member in self.members
        ]


def _require_readers(members: Sequence[MemberSpec], reads: str) -> None:
    for member in members:
        if member.reads == "nothing":
            raise EnsembleError(f"{member.name} is a language model, which reads no input. Give it as --lm-path.")
        if member.reads != reads:
            raise EnsembleError(
                f"{member.name} is a {member.reads} model. It decodes with --task {_TASKS[member.reads]}."
            )
