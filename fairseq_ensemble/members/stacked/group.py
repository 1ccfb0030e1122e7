"""A stack of members behind the engine's interface."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...runtime.decoder import ExactSteps, Steps, project_source
from ...runtime.graphs import Buckets, ReplayedSteps
from ...runtime.kv_cache import KVCache
from ...runtime.operations import kernels_for
from ...runtime.weights import Weights, of_members
from ..member import BranchDecoder, EncodedGroup, Group, GroupDecoder, Member, attention_by_steps, softmax_in_place
from .branches import StackedBranches
from .head import Head


class Stack(Group):
    """Each family of models writes its own `encode`."""

    no_speech_token: int | None = None

    def __init__(self, members: Sequence[Member], weights: Weights, use_graphs: bool, head: Head | None = None) -> None:
        self.members = list(members)
        self.weights = weights
        self.use_graphs = use_graphs
        self.head = head or Head()
        self._parts: dict[range, Buckets] = {}
        # Loads them, so that the first batch does not wait.
        kernels_for(weights.like_activations, weights.embeddings.size(2))

    def part(self, members: range) -> Buckets:
        """Some adjacent members' weights, with their graphs."""
        if members not in self._parts:
            self._parts[members] = Buckets(of_members(self.weights, slice(members.start, members.stop)))
        return self._parts[members]


class StackEncoded(EncodedGroup):
    """`states` is [members, sentences, positions, width], and `mask` [sentences, 1, positions]. A language model has
    no positions. The decoders start from `prompt`, [sentences, length], and without one from fairseq's </s>.
    """

    def __init__(
        self, stack: Stack, members: range, states: Tensor, mask: Tensor, prompt: Tensor | None = None
    ) -> None:
        self._stack = stack
        self._members = members
        self._states = states
        self._mask = mask
        self.prompt = prompt
        self._buckets = stack.part(members)
        self._weights = self._buckets.weights
        self._kept_source: list[KVCache] | None = None

    def keep_source(self) -> None:
        """For members whose keys cost more to compute for each search than to hold."""
        self._kept_source = self.source()

    def source(self) -> list[KVCache]:
        return project_source(self._weights, self._states) if self._kept_source is None else self._kept_source

    def first_logits(self, tokens: Tensor) -> Tensor:
        """[members, sentences, the model's vocabulary] after one token for each sentence."""
        return self._weights.output(ExactSteps(self._weights, self.source(), self._mask, 1).advance(tokens)[0])

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        attention &= self.prompt is None  # alignments are for fairseq's members
        if self._stack.use_graphs and not attention:
            steps: Steps = ReplayedSteps(self._buckets, self.source(), self._mask, beam)
        else:
            steps = ExactSteps(self._weights, self.source(), self._mask, beam, attention)
        prompt = None if self.prompt is None else self.prompt.repeat_interleave(beam, 0)
        return _Decoder(steps, self._weights, self._stack.head, prompt)

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        steps = ExactSteps(self._weights, self.source(), self._mask, 1, attention=True)
        return attention_by_steps(_Decoder(steps, self._weights, self._stack.head, self.prompt), texts)

    def no_speech(self) -> Tensor | None:
        if self.prompt is None or (token := self._stack.no_speech_token) is None:
            return None
        return self.first_logits(self.prompt[:, 0])[0].float().softmax(1)[:, token]

    def branches(self) -> BranchDecoder:
        return StackedBranches(self._weights, self._stack.head, self.source(), self._mask, self.prompt)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        assert self._weights.ctc_head is not None
        logits = self._weights.ctc_head(self._states.flatten(1, 2)).view(*self._states.shape[:3], -1)
        return softmax_in_place(logits), self._mask[:, 0].isfinite().sum(1)

    def part(self, members: slice) -> EncodedGroup:
        part = StackEncoded(self._stack, self._members[members], self._states[members], self._mask, self.prompt)
        part._kept_source = self._kept_source and [own.of_members(members) for own in self._kept_source]
        return part


class _Decoder(GroupDecoder):
    def __init__(self, steps: Steps, weights: Weights, head: Head, prompt: Tensor | None) -> None:
        self._steps, self._weights, self._head, self._prompt = steps, weights, head, prompt

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        is_first = tokens.size(1) == 1
        fed = self._prompt if is_first and self._prompt is not None else self._head.model_ids(tokens[:, -1:])
        for column in fed.T:
            hidden, attention = self._steps.advance(column)
        return self._head.log_probs(self._weights.output(hidden), is_first), attention

    @torch.inference_mode()
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._steps.reorder(rows, sentences)
