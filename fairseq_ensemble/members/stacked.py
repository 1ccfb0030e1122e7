"""A stack of members behind the engine's interface."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Hashable, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor, nn

from ..data.vocabulary import EOS
from ..runtime.decoder import ExactSteps, Steps, TokenTree, attend_to_source, project_source, run_texts
from ..runtime.graphs import Buckets, ReplayedSteps
from ..runtime.kv_cache import KVCache
from ..runtime.layers import Layer
from ..runtime.operations import attend_once, kernels_for
from ..runtime.weights import Weights, of_members
from .capabilities import BranchDecoder, EncodedGroup, GroupDecoder, join_pasts, softmax_in_place
from .member import Group, Member


class TokenIdMap:
    """Translates between a decoder's tokens and the search's. This one, for fairseq's members, changes none."""

    def model_ids(self, tokens: Tensor) -> Tensor:
        """The model's ids for the search's tokens."""
        return tokens

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        """The search's log-probabilities, from logits [..., the model's vocabulary] that may be overwritten."""
        logits = logits.float()
        return torch.log_softmax(logits, -1, out=logits)


class StackedBranches(BranchDecoder):
    """Scores a follower's branching prefixes with one stacked member."""

    def __init__(
        self, weights: Weights, head: TokenIdMap, source: list[KVCache], source_mask: Tensor, prompt: Tensor | None
    ) -> None:
        self._weights, self._head, self._source, self._source_mask = weights, head, source, source_mask
        self._prompt, self._as_tensor = prompt, partial(torch.tensor, device=source_mask.device)
        sentences = range(len(source_mask))
        self._prompt_pasts: list[list[Tensor]] = [[] for _ in sentences]  # of all but its last token
        for column in () if prompt is None else prompt.T[:-1]:
            entries = self._advance(sentences, column, self._prompt_pasts)[1]
            self._prompt_pasts = [[*past, entry] for past, entry in zip(self._prompt_pasts, entries, strict=True)]

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        ids = self._head.model_ids(self._as_tensor(tokens))
        firsts = [row for row, past in enumerate(pasts) if not past]
        if self._prompt is not None and firsts:
            ids[firsts] = self._prompt[[sentences[row] for row in firsts], -1]
        whole = [[*self._prompt_pasts[sentence], *past] for sentence, past in zip(sentences, pasts, strict=True)]
        hidden, entries = self._advance(sentences, ids, whole)
        logits = self._weights.output(hidden)[0]
        first_logits, log_probs = logits[firsts], self._head.log_probs(logits, is_first=False)
        if firsts:
            log_probs[firsts] = self._head.log_probs(first_logits, is_first=True)
        return log_probs, entries

    @torch.inference_mode()
    def _advance(
        self, sentences: Sequence[int], ids: Tensor, pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        weights, depths, layers = self._weights, list(map(len, pasts)), self._weights.decoder_layers
        x = weights.embed(ids, weights.positions(max(depths) + 1)[:, self._as_tensor(depths)])
        # An empty slot at the end of each past takes the new position's keys and values.
        empty = x.new_zeros(1, len(layers), 2, layers[0].heads, x.size(2) // layers[0].heads)
        cache, is_real = join_pasts([[*past, empty] for past in pasts])
        present, places, width = _layout(sentences)
        for index, layer in enumerate(layers):
            x = layer.self_attention_block(x, partial(_attend_to_past, layer, cache[index], is_real))
            if layer.cross_attention is not None:
                source = self._source[index].of_sentences(self._as_tensor(present))
                mask = self._source_mask[present]
                to_source = partial(_attend_by_sentence, layer, source, mask, self._as_tensor(places), width)
                x = layer.cross_attention_block(x, to_source)
            x = layer.feed_forward_block(x)
        entries = [entry.clone() for entry in cache[:, :, :, :, -1:].permute(2, 4, 0, 1, 3, 5)]
        return x if weights.decoder_norm is None else weights.decoder_norm(x), entries


def _layout(sentences: Sequence[int]) -> tuple[list[int], list[int], int]:
    """Lays out a sentence's prefixes as a beam, to share its keys. Returns the sentences, the rows and the beam."""
    counts = Counter(sentences)
    width = max(counts.values())
    free = {sentence: iter(range(width * index, width * (index + 1))) for index, sentence in enumerate(counts)}
    return list(counts), [next(free[sentence]) for sentence in sentences], width


def _attend_to_past(layer: Layer, cache: Tensor, is_real: Tensor, projected: Tensor) -> Tensor:
    fused = projected[0].unflatten(1, (3, layer.heads, -1))
    cache[:, :, :, -1] = fused[:, 1:].transpose(0, 1)
    mixed = attend_once(fused[:, 0, :, None], cache[0], cache[1], is_real[:, None, None])
    return mixed.flatten(1)[None]


def _attend_by_sentence(layer: Layer, source: KVCache, mask: Tensor, places: Tensor, width: int, x: Tensor) -> Tensor:
    padded = x.new_zeros(1, len(mask) * width, x.size(2)).index_copy_(1, places, x)
    return attend_to_source(layer, source, mask, None, padded)[:, places]


_LOGIT_ROWS_AT_ONCE = 64


class Stack(Group):
    """Members of one shape, whose weights are stacked. Each family of models writes its own `encode`."""

    no_speech_token: int | None = None

    def __init__(
        self, members: Sequence[Member], weights: Weights, use_graphs: bool, head: TokenIdMap | None = None
    ) -> None:
        self.members = list(members)
        self.weights = weights
        self.use_graphs = use_graphs
        self.head = head or TokenIdMap()
        self._parts: dict[range, Buckets] = {}
        # Loads them, so that the first batch does not wait.
        kernels_for(weights.like_activations, weights.embeddings.size(2))

    def part(self, members: range) -> Buckets:
        """Some adjacent members' weights, with their graphs."""
        if members not in self._parts:
            self._parts[members] = Buckets(of_members(self.weights, slice(members.start, members.stop)))
        return self._parts[members]


class StackEncoded(EncodedGroup):
    """A stack's encoder output: `states` [members, sentences, positions, width] and `mask` [sentences, 1, positions].

    A language model has no positions. Decoders start from `prompt`, [sentences, length], or else from fairseq's </s>.
    """

    def __init__(
        self, stack: Stack, members: range, states: Tensor, mask: Tensor, prompt: Tensor | None = None
    ) -> None:
        self._stack, self._members, self._states, self._mask, self.prompt = stack, members, states, mask, prompt
        self._buckets = stack.part(members)
        self._weights = self._buckets.weights
        self._kept_source: list[KVCache] | None = None
        self._scored: dict[tuple[int, int, tuple[int, ...]], Tensor] = {}  # hidden states by member, sentence and text

    def keep_source(self) -> None:
        """Keeps the source's keys and values, for members where they cost more to compute again than to hold."""
        self._kept_source = self.source()

    def with_prompt(self, prompt: Tensor) -> "StackEncoded":
        """The same output, with decoders that start from another prompt."""
        prompted = StackEncoded(self._stack, self._members, self._states, self._mask, prompt)
        prompted._kept_source = self._kept_source
        return prompted

    def source(self) -> list[KVCache]:
        """The keys and values that each decoder layer's cross-attention reads."""
        return project_source(self._weights, self._states) if self._kept_source is None else self._kept_source

    def first_logits(self, tokens: Tensor) -> Tensor:
        """The logits after one token for each sentence, [members, sentences, the model's vocabulary]."""
        return self._weights.output(ExactSteps(self._weights, self.source(), self._mask, 1).advance(tokens)[0])

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        attention &= self.prompt is None  # alignments are for fairseq's members
        if self._stack.use_graphs and not attention:
            steps: Steps = ReplayedSteps(self._buckets, self.source(), self._mask, beam)
        else:
            steps = ExactSteps(self._weights, self.source(), self._mask, beam, attention)
        prompt = None if self.prompt is None else self.prompt.repeat_interleave(beam, 0)
        return _SteppingDecoder(steps, self._weights, self._stack.head, prompt)

    @torch.inference_mode()
    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        keys = [(row // beam, tuple(text.tolist())) for row, text in enumerate(texts)]
        new = [key for key in dict.fromkeys(keys) if any((at, *key) not in self._scored for at in self._members)]
        for key, states in zip(new, self._run_texts(new, attention=False), strict=True):
            self._scored |= {(member, *key): state for member, state in zip(self._members, states, strict=True)}
        states = torch.stack([torch.cat([self._scored[(member, *key)] for key in keys]) for member in self._members])
        return _GivenTextsDecoder(states, keys, self._weights, self._stack.head)

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        keys = [(sentence, tuple(text.tolist())) for sentence, text in enumerate(texts)]
        return [attention[0] for attention in self._run_texts(keys, attention=True)]

    def _run_texts(self, texts: Sequence[tuple[int, tuple[int, ...]]], attention: bool) -> list[Tensor]:
        """From sentences and their texts, in order of sentence, to what `run_texts` gives before each token."""
        if not texts:
            return []
        prompts = [[EOS]] * len(self._mask) if self.prompt is None else self.prompt.tolist()

        def fed(sentence: int, text: tuple[int, ...]) -> list[int]:
            tokens = torch.tensor(text[:-1], dtype=torch.long, device=self._mask.device)
            return [*prompts[sentence], *self._stack.head.model_ids(tokens).tolist()]

        trees = [TokenTree(sentence, [fed(*text) for text in some]) for sentence, some in groupby(texts, itemgetter(0))]
        outputs = run_texts(self._weights, self.source(), self._mask, trees, attention)
        return [output[:, len(prompts[0]) - 1 :] for output in outputs]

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
        part._kept_source = self._kept_source and [cache.of_members(members) for cache in self._kept_source]
        part._scored = self._scored
        return part


class _GivenTextsDecoder(GroupDecoder):
    """Reads its steps off the hidden states of some sentences' texts, [members, all their tokens in turn, width].

    All their logits would not fit in memory, so it works out a few steps at a time, once for each distinct prefix.
    """

    def __init__(
        self, states: Tensor, texts: Sequence[tuple[int, tuple[int, ...]]], weights: Weights, head: TokenIdMap
    ) -> None:
        self._states, self._weights, self._head = states, weights, head
        self._rows = list(range(len(texts)))
        longest = max(len(text) for _, text in texts)
        self._places: list[list[int]] = [[] for _ in range(longest)]  # of each step's prefixes
        self._prefixes = [[0] * len(texts) for _ in self._places]  # which of those each row has; any if it has ended
        self._logits: list[Tensor] = []  # of the next few steps
        known: dict[tuple[int, ...], int] = {}
        start = 0
        for row, (sentence, text) in enumerate(texts):
            prefix, last = sentence, -1
            for step, token in enumerate(text):
                prefix = self._prefixes[step][row] = known.setdefault((step, prefix, last), len(self._places[step]))
                self._places[step] += [start + step] * (prefix == len(self._places[step]))
                last = token
            start += len(text)

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        step = tokens.size(1) - 1
        if not self._logits:
            some = self._places[step : step + 1 + _LOGIT_ROWS_AT_ONCE // (len(self._states) * len(self._places[step]))]
            states = self._states[:, tokens.new_tensor([place for places in some for place in places])]
            self._logits = list(self._weights.output(states).split(list(map(len, some)), 1))
        log_probs = self._head.log_probs(self._logits.pop(0).contiguous(), is_first=step == 0)
        return log_probs[:, tokens.new_tensor([self._prefixes[step][row] for row in self._rows])], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._rows = [self._rows[row] for row in rows.tolist()]


class _SteppingDecoder(GroupDecoder):
    def __init__(self, steps: Steps, weights: Weights, head: TokenIdMap, prompt: Tensor | None) -> None:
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


class LazyStackedModel(nn.Module, ABC):
    """A model whose weights stay on disk until it is known which members share its stack."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        super().__init__()
        self.placement = nn.Parameter(torch.empty(1, device=device, dtype=dtype), requires_grad=False)

    def shape(self) -> Hashable:
        """A key that is equal for models that can share a stack. By default, each has a stack to itself."""
        return id(self)

    @abstractmethod
    def stack(self, members: Sequence[Member], use_graphs: bool) -> Group:
        """Loads the weights of `members` into one group. The first of them holds this model."""
