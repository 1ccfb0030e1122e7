"""Everything that decides how some members' distributions become one text."""

import copy
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from ..analysis.normalizers import Normalizer, composed
from ..combiners import Combiner
from ..combiners.specialist import Specialist
from ..members import Member
from ..members.languages import language_code
from ..members.member import GroupRunner, leader_among, model_indices, originals_of_adapted
from ..members.token_set import TokenSet
from ..options import Options
from ..runtime.graphs import bucket_size, capture
from ..runtime.machine import with_float64
from ..selection import Selector
from ..support.arguments import as_flag
from ..support.errors import EnsembleError
from ..support.naming import name_members
from .consensus.network import Proposer
from .consensus.outside import OutsideSystem
from .consensus.term_list import TermList
from .consensus.terms import TermProposer
from .following.follower import DEFAULT_CANDIDATES
from .hypothesis import Hypothesis
from .words import text_of

logger = logging.getLogger(__name__)


def why_uncapturable(combiner: Combiner, profile: Tensor) -> str | None:
    """Why a combiner cannot be a CUDA graph, if so. It is found out first, as a failed capture can spoil the device."""
    combiner(profile)  # its real errors are the user's to see
    earlier_mode = torch.cuda.get_sync_debug_mode() if profile.is_cuda else None
    try:
        copy.deepcopy(combiner).to("meta")(profile.to("meta"))  # a graph, too, has no values for the host to read
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode("error")
            combiner(profile)
    except Exception as error:  # a user's class can raise anything
        return str(error).partition("\n")[0]
    finally:
        if earlier_mode is not None:
            torch.cuda.set_sync_debug_mode(earlier_mode)
    return None


class ReplayedCombiner:
    """Runs a combiner as a CUDA graph for each bucket of row counts, or as usual if it cannot be captured."""

    def __init__(self, combiner: Combiner) -> None:
        self._combiner = combiner
        self._buckets: dict[int, tuple[Tensor, Callable[[], Tensor]]] = {}
        self.is_captured: bool | None = None  # known after the first call

    def __call__(self, profile: Tensor) -> Tensor:
        if self.is_captured is None:
            reason = why_uncapturable(self._combiner, profile)
            self.is_captured = reason is None
            if reason is not None:
                logger.info("%s runs outside the CUDA graphs: %s", type(self._combiner).__name__, reason)
        if not self.is_captured:
            return self._combiner(profile)
        members, rows, tokens = profile.shape
        if (size := bucket_size(rows)) not in self._buckets:
            with torch.inference_mode(False):  # so that a caller in either mode can fill it
                fixed = torch.zeros(members, size, tokens, device=profile.device).log_softmax(2)
            self._buckets[size] = fixed, capture(lambda: self._combiner(fixed), profile.device)
        buffer, run = self._buckets[size]
        buffer[:, :rows] = profile
        return run()[:rows].clone()


_NO_LIMIT = 10**6


class DecodingSetup:
    """A combiner over the members at some `positions`, with its search's options, any language model and selector.

    Its hypotheses are in the tokens of `token_set`, its leader's. With `lists_scores` they get each member's score.
    """

    def __init__(
        self,
        members: Sequence[Member],
        positions: Sequence[int],
        combiner: Combiner,
        options: Options,
        *,
        language_model: GroupRunner | None = None,
        selector: Selector | None = None,
        terms: TermList | None = None,
        proposers: Sequence[Proposer] = (),
        outside_systems: Sequence[OutsideSystem] = (),
        lists_scores: bool = False,
        search: str = "beam",
        normalize: Normalizer = composed,
        detokenize: Callable[[Tensor, TokenSet], str] = lambda tokens, token_set: token_set.text_of(tokens.tolist()),
    ) -> None:
        combiner.check_member_count(len(positions))
        models = model_indices([members[position] for position in positions])
        if (
            len(set(models)) < len(models)
            and combiner.takes_weights
            and not combiner.has_state
            and combiner.runs_unfitted()
        ):
            combiner = copy.deepcopy(combiner)
            combiner.set_weights([1 / models.count(model) for model in models])  # a model's views share its weight
        self.all_positions, self.given_weights = list(positions), combiner.weights
        self.combiner, active = combiner.without_zero_weight_members(len(positions))
        self.positions = [positions[index] for index in active]  # less the members of weight 0
        self.members = [members[position] for position in self.positions]
        self.token_sets = [member.token_set for member in self.members]
        self.models = model_indices(self.members)
        if isinstance(self.combiner, Specialist):
            self.combiner = self.combiner.for_members(originals_of_adapted(self.members))
        self.has_views = len(set(self.models)) < len(self.models)
        self.is_consensus = search == "consensus"
        self.outside_systems = outside_systems if self.is_consensus else ()
        waiting = [position for position in self.positions if options.is_on_demand(members[position].name)]
        self.on_demand = waiting if self.is_consensus and len(waiting) < len(self.positions) else []
        self.expected_language = options.expected_language and language_code(
            options.language or options.expected_language
        )
        self.leader = self.positions[leader_among([member.spec for member in self.members])]
        self.token_set = members[self.leader].token_set
        self.language_model, self.selector, self.lists_scores = language_model, selector, lists_scores
        self.device = with_float64(members[0].device)  # the search's
        self.proposers = list(proposers)
        if terms:
            self.proposers.append(TermProposer(terms, self.token_sets, self.token_set))
        self.normalize, self._detokenize = normalize, detokenize
        self.options = replace(options, beam=min(options.beam, len(self.token_set.symbols) - 1))  # <pad> is never taken
        self.candidates = options.candidates or DEFAULT_CANDIDATES
        is_replayed = options.cuda_graphs and not self.combiner.takes_context
        self.combine = ReplayedCombiner(self.combiner) if is_replayed else self.combiner

        scorers = [*self.members, *(language_model.members if language_model else ())]
        self.followers = [member for member in scorers if member.token_set is not self.token_set]
        for follower in self.followers:
            follower.token_set.require_tokenizer()
        leading = [member for member in scorers if member.token_set is self.token_set]
        self.most_tokens = min(member.limits.target or _NO_LIMIT for member in leading) - 1
        self.outputs_at_limit = 0
        if self.is_consensus or self.proposers:
            self.token_set.require_tokenizer()
        for name in ("constraints", "print_alignment", "score_reference") if self.proposers else ():
            if getattr(options, name):
                raise EnsembleError(f"--terms changes the finished text, so it cannot go with {as_flag(name)}.")
        if selector is not None:
            self._check_selector(selector, [members[position] for position in positions])

    def _check_selector(self, selector: Selector, members: Sequence[Member]) -> None:
        for name in ("constraints", "print_alignment"):
            if getattr(self.options, name):
                raise EnsembleError(f"A selector's choice would not keep to {as_flag(name)}. Leave one out.")
        if self.options.score_reference:
            raise EnsembleError("--score-reference leaves a selector nothing to choose from. Leave one out.")
        selector.check_member_count(len(members))
        if any(member.token_set is not self.token_set for member in members):
            self.token_set.require_tokenizer()

    @property
    def needed_positions(self) -> list[int]:
        """The members whose encoders must run on every input. Those of weight 0 still score whole texts."""
        if self.selector or self.lists_scores:
            return self.all_positions
        return [position for position in self.positions if position not in self.on_demand]

    @cached_property
    def names(self) -> list[str]:
        """Its members' short names."""
        return name_members([member.name for member in self.members])

    @cached_property
    def writer_names(self) -> list[str]:
        """Those of the members, and then of the outside systems."""
        outside = (system.name for system in self.outside_systems)
        return [*self.names, *(f"{name} (proposed)" if name in self.names else name for name in outside)]

    @property
    def most_alternatives(self) -> int:
        """The columns of a profile of disputes: one for each writer, or as many as a combiner's state was made for."""
        combiner, members = self.combiner, len(self.members)
        if self.is_consensus and combiner.fitted_shape:
            return combiner.fitted_shape[1]
        has_fixed_columns = combiner.has_state_beyond_weights and not combiner.takes_context
        return max(2, members if has_fixed_columns else members + len(self.outside_systems))

    @property
    def first_to_run(self) -> int:
        """The leader, unless that runs only on demand."""
        return self.leader if self.leader in self.needed_positions else self.needed_positions[0]

    @property
    def is_members_only(self) -> bool:
        """Whether a token's score is just the combiner's, over members with the same tokens."""
        return not (self.language_model or self.options.word_bonus or self.followers)

    @property
    def beam_stop(self) -> str:
        """The `stop` of `BeamSearch`: fairseq's own rule if that suits every member, unless the options say."""
        is_stock = all(member.spec.traits.beam_stop == "stock" for member in self.members) and not self.followers
        return self.options.beam_stop or ("stock" if is_stock else "leading")

    def text_of(self, hypothesis: Hypothesis) -> str:
        """A hypothesis as it is printed."""
        return self.detokenize(hypothesis.tokens) if hypothesis.words is None else text_of(hypothesis.words)

    def detokenize(self, tokens: Tensor) -> str:
        """The text of some of its leader's tokens, as it is printed."""
        return self._detokenize(tokens, self.token_set)
