"""An ensemble before its weights load."""

import logging
import shlex
from collections.abc import Sequence
from pathlib import Path

from ..analysis.metrics import choose_bleu_tokenizer, metrics_for
from ..analysis.normalizers import build_normalizer, with_equivalents
from ..combiners import Combiner, build_combiner
from ..combiners.state import CombinerStateFile, Provenance
from ..data.checkpoints import fingerprint_symbols
from ..data.tables import read_equivalents
from ..members import MemberSpec, open_member
from ..members.languages import language_code, unknown_language
from ..members.member import choose_ctc_weights, leader_among
from ..members.registry import open_members
from ..options import Options
from ..search.consensus.outside import OutsideSystem
from ..search.consensus.term_list import TermList
from ..selection import Selector, build_selector
from ..selection.building import SelectorStateFile
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.files import digest
from ..support.hub import without_commit
from ..support.registry import code_of, name_of
from .corpora import corpus_for
from .token_sets import TokenSets
from .words import cue_count

logger = logging.getLogger(__name__)

_TASKS = {"speech": "ensemble_speech_to_text", "text": "ensemble_translation"}
_DISPUTES = "disputes"  # what a state that was fitted under consensus search has for its dictionary
# A digest covers the contents that these options name, and not their paths, so that a project can move.
_PATH_OPTIONS = (
    *("members", "ensemble", "lm_path", "propose"),
    *("combiner", "combiner_state", "selector", "selector_state"),
)


class EnsembleSpec:
    """The members, the corpus, the combiner and the selector that some options name, checked against each other."""

    def __init__(
        self, options: Options, reads: str | None = None, outside_systems: Sequence[OutsideSystem] = ()
    ) -> None:
        """`reads` is speech or text, by default as the first member does. `outside_systems` are `propose`'s, opened."""
        if not options.members or not all(options.members):
            raise EnsembleError("An ensemble needs at least one checkpoint or model, and --path has an empty entry.")
        self.options = options
        names = [name.replace(".pt", f"{options.checkpoint_suffix}.pt") for name in options.members]
        self.members = open_members(names, options)
        _require_input_kind(self.members, reads or self.members[0].reads)
        options.require_suitable_for(self.members[0].reads)
        self.corpus = corpus_for(self.members, options)
        self.corpus.outside_systems = outside_systems
        self.symbols = self.corpus.tokenizer.symbols
        self.language_model = self._open_language_model()
        spoken = "en" if options.task_prompt == "translate" else options.language
        self._language = options.target_lang or spoken or self.corpus.language
        scorers = [*self.members, *filter(None, [self.language_model])]
        self.token_sets = TokenSets(scorers, leader_among(self.members), self.corpus, self._language)
        self._refuse_unused_options()
        self.ctc_weights = choose_ctc_weights(self.members, options.joint_ctc_weight)
        folders = [member.location.folder for member in self.members if member.location.folder is not None]
        self.bleu_tokenizer = self.bleu_tokenizer_for(())
        metrics_for(self.bleu_tokenizer)  # refuses one whose package is missing
        self._equivalents = read_equivalents(options.equivalents)
        self.normalize = with_equivalents(build_normalizer(options.normalizer, folders), self._equivalents)
        self._state = CombinerStateFile.read(Path(options.combiner_state)) if options.combiner_state else None
        self.search = self._choose_search()
        leading = self.token_sets.leading
        for spec, token_set in zip(scorers, self.token_sets.token_sets, strict=True):
            if token_set is not leading and self.search == "beam":
                logger.info("%s has other tokens, and follows %s", *map(without_commit, (spec.name, leading.name)))
        self.combiner, self.selector = self._choose_combiner(), self._choose_selector()
        self._check_word_confidence()
        self.terms = None if options.terms is None else TermList.of(options.terms)

    def model_of(self, member: MemberSpec) -> MemberSpec:
        """The member whose weights this one uses: itself, or the first that is a view of the same model."""
        return next((other for other in self.members if other.location is member.location), member)

    def search_under(self, options: Options, has_selector: bool) -> str:
        """The search of a later call. Consensus that was only a default yields to options that need beam search."""
        return "beam" if not self._asks_for_consensus and (options.beam_flags or has_selector) else self.search

    def bleu_tokenizer_for(self, references: Sequence[str]) -> str:
        """The one that was given, or else that of the output's language or of the references' script."""
        return choose_bleu_tokenizer(self.options.bleu_tokenizer, self._language, references)

    @property
    def added_files(self) -> list[Path]:
        """The files of its views' functions and of its outside systems."""
        of_views = [file for member in self.members if member.view.function for file in member.view.function.files]
        return of_views + [file for system in self.corpus.outside_systems for file in system.files]

    def provenance(self, subset: str, search: str | None = None) -> Provenance:
        """What a fitted state records of the members, and of the subset that it was fitted on."""
        revisions = [member.location.revision for member in self.members]
        return Provenance(
            members=[self.model_of(member).fingerprint + member.view.key for member in self.members],
            member_names=[member.name for member in self.members],
            dictionary=_DISPUTES if (search or self.search) == "consensus" else fingerprint_symbols(self.symbols),
            joint_ctc_weights=self.ctc_weights,
            subset=f"{self.corpus.root.resolve().name}/{subset}",
            revisions=revisions if any(revisions) else [],
        )

    def digest(self, *more: object) -> str:
        """A key that changes when the output could, so that stopped work is not resumed across a change."""
        scorers = filter(None, [*self.members, self.language_model])
        weights = [
            (member.location.revision or self.model_of(member).fingerprint) + member.view.key for member in scorers
        ]
        state = {name: tensor.tolist() for name, tensor in self.combiner.state_dict().items()}
        options = {name: value for name, value in self.options.changed_values().items() if name not in _PATH_OPTIONS}
        options |= {"terms": self.terms.terms} if self.terms else {}
        options |= {"equivalents": self._equivalents} if self._equivalents else {}
        options |= {"propose": [one.fingerprint for one in self.corpus.outside_systems]} if self.options.propose else {}
        methods = [method for method in (self.combiner, self.selector) if method is not None]
        configs: list[tuple[str, object]] = [(name_of(type(method)), method.config) for method in methods]
        configs += [(self.search, None)] if self.search != "beam" else []
        configs += [("code", code) for part in [*methods, *self.members] if (code := code_of(type(part)))]
        configs += [("code", member.view.function.code) for member in self.members if member.view.function]
        return digest(weights, options, configs, state, self.selector and self.selector.state, more)

    def _open_language_model(self) -> MemberSpec | None:
        if not self.options.lm_path:
            return None
        model = open_member(self.options.lm_path, self.options.for_member(0))
        if model.reads != "nothing":
            raise EnsembleError(f"--lm-path is for a language model, and {model.name} reads {model.reads}.")
        return model

    def _refuse_unused_options(self) -> None:
        used = {name for member in self.members for name in member.traits.used_options}
        if known := frozenset().union(*(member.traits.languages or () for member in self.members)):
            used.add("language")
            if not any(member.knows(self.options.language) for member in self.members):
                name = self.members[0].name if len(self.members) == 1 else "The ensemble"
                raise unknown_language(name, str(self.options.language), known)
        if self.corpus.codec.hidden_tokens:  # a fairseq model's language tags
            used.add("language")
        for name in ("source_prefix", "padding_stride", "language"):
            if name not in used and getattr(self.options, name) is not None:
                raise EnsembleError(f"No member reads {as_flag(name)}, so it would have no effect. Leave it out.")
        unable = [member.name for member in self.members if "task_prompt" not in member.traits.used_options]
        if self.options.task_prompt == "translate" and unable:
            raise EnsembleError(f"--task-prompt is translate, and {', '.join(unable)} can only transcribe.")

    @property
    def _has_followers(self) -> bool:
        return len(set(self.token_sets.token_sets[: len(self.members)])) > 1

    @property
    def _asks_for_consensus(self) -> bool:
        has_its_state = self._state is not None and self._state.provenance.dictionary == _DISPUTES
        needs_disputes = bool(self.options.on_demand or self.options.propose)
        return self.options.search == "consensus" or needs_disputes or has_its_state

    def _choose_search(self) -> str:
        options, reads = self.options, self.members[0].reads
        has_combiner = options.combiner is not None or options.combiner_state is not None
        # fairseq's own models are small and decode with a beam, so their views are searched step by step too.
        has_views = any(self.model_of(one) is not one and one.traits.beam_stop != "stock" for one in self.members)
        suits_consensus = reads == "speech" and (self._has_followers or has_views)
        is_default = suits_consensus and not (has_combiner or options.beam_flags)
        search = options.search or ("consensus" if is_default or self._asks_for_consensus else "beam")
        if search == "consensus":
            options.require_suitable_for_consensus(reads)
        elif options.on_demand:
            raise EnsembleError("--on-demand would have no effect on beam search, which runs every member.")
        elif options.propose:
            raise EnsembleError("--propose adds to disputes, and beam search has none. Leave out --search.")
        on_demand = [member for member in self.members if options.is_on_demand(member.name)]
        if len(on_demand) < len(options.on_demand) or len(on_demand) == len(self.members):
            raise EnsembleError("--on-demand must name some of the members in --path, and not all of them.")
        for name in ("doubt", "expected_language"):
            if name in options.given and not options.on_demand:
                raise EnsembleError(f"{as_flag(name)} would have no effect without --on-demand.")
        if options.expected_language and not language_code(options.expected_language):
            raise EnsembleError(
                f"--expected-language: '{options.expected_language}' is no language. Give a code, as in en."
            )
        return search

    def _default_combiner(self) -> str:
        """Followers need a product: under an average, one that splits words differently can win a step alone."""
        if not self._has_followers:
            return "average" if self.search == "beam" else "geometric"
        return "reliable" if self.members[0].reads == "speech" else "geometric"

    def _choose_combiner(self) -> Combiner:
        """Builds the combiner. For one that needs fitting and has no state, the error gives the command to run."""
        options = self.options
        combiner = options.combiner
        if isinstance(combiner, Combiner):  # from Python
            if options.combiner_weights or options.combiner_options or options.combiner_state:
                raise EnsembleError("A built combiner would ignore weights, options and state. Give its name instead.")
        else:
            state, weights = self._state, options.combiner_weights
            name = combiner or (None if state else self._default_combiner())
            combiner = build_combiner(name, weights=weights, options=options.combiner_options, state=state)
            if state is not None:
                self._check_state(state)
            elif not combiner.runs_unfitted():
                left_out = ("data", "ensemble", "selector", "selector_options", "selector_state")
                flags = options.as_words("fit", without=left_out)
                command = ["fairseq-ensemble", "fit", options.data or "DATA", *flags]
                command += ["--fit-subset", self.corpus.default_fit_subset]
                raise EnsembleError(
                    f"The combiner {options.combiner} must be fitted on held-out data first. Run\n"
                    f"  {shlex.join(command)} --output state.safetensors\n"
                    "and then decode with --combiner-state state.safetensors"
                )
        combiner.check_member_count(len(options.members))
        return combiner

    def _choose_selector(self) -> Selector | None:
        options = self.options
        if isinstance(options.selector, Selector):
            if options.selector_options or options.selector_state:
                raise EnsembleError("A built selector would ignore options and state. Give its name instead.")
            return options.selector
        if options.selector in (None, "", "none") and not (options.selector_options or options.selector_state):
            return None
        state = SelectorStateFile.read(Path(options.selector_state)) if options.selector_state else None
        selector = build_selector(options.selector, options=options.selector_options, state=state)
        if state is not None:
            self._check_state(state)
        selector.check_member_count(len(options.members))
        return selector

    def _check_state(self, state: CombinerStateFile | SelectorStateFile) -> None:
        fitted, present, path = state.provenance, self.provenance(self.options.gen_subset), state.path
        if fitted.members and (fitted.dictionary == _DISPUTES) != (self.search == "consensus"):
            other = "beam" if self.search == "consensus" else "consensus"
            raise EnsembleError(f"{path} was fitted for {other} search. Give --search {other}, or fit it again.")
        fitted.require_same(present, path)
        if fitted.members and fitted.joint_ctc_weights != present.joint_ctc_weights:
            message = "%s was fitted with joint CTC weights %s, and is used with %s. Refit it for the best results."
            logger.warning(message, path, fitted.joint_ctc_weights, present.joint_ctc_weights)
        if fitted.subset == present.subset:
            message = "%s was fitted on %s, the subset being decoded: its score will flatter."
            logger.warning(message, path, fitted.subset)

    def _check_word_confidence(self) -> None:
        """Checks its length: a weight for each feature, and an intercept."""
        running = len(self.combiner.without_zero_weight_members(len(self.members))[1])
        needed = cue_count(self.search, running) + 1
        if (weights := self.options.word_confidence) is not None and len(weights) != needed:
            raise EnsembleError(
                f"word_confidence needs {needed} numbers for {self.search} search over the {running} members that run, "
                f"and has {list(weights)}. Take it out of the ensemble file, or fit again."
            )


def _require_input_kind(members: Sequence[MemberSpec], reads: str) -> None:
    for member in members:
        if member.reads == "nothing":
            raise EnsembleError(f"{member.name} is a language model, which reads no input. Give it as --lm-path.")
        if member.reads != reads:
            task = _TASKS[member.reads]
            raise EnsembleError(f"{member.name} is a {member.reads} model. It decodes with --task {task}.")
