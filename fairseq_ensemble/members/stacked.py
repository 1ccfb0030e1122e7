"""Members of one shape that run as one model on `runtime`, behind the interfaces of `Group` and `EncodedGroup`."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from itertools import groupby
from operator import itemgetter

import torch
from torch import Tensor, nn

from ..data.vocabulary import EOS
from ..runtime.decoder import ExactSteps, PaddedRows, TokenTree, project_source, run_decoder, run_texts
from ..runtime.graphs import Buckets, ReplayedSteps
from ..runtime.kv_cache import KVCache
from ..runtime.operations import attend_once, kernels_for
from ..runtime.weights import Weights, of_members
from .capabilities import BranchDecoder, EncodedGroup, GroupDecoder, join_pasts, softmax_in_place
from .member import Group, Member

_LOGIT_ROWS_AT_ONCE = 64

SentenceText = tuple[int, tuple[int, ...]]  # a sentence's index in its batch, and tokens that end in </s>
_Steps = ExactSteps | ReplayedSteps


def sentence_texts(texts: Sequence[Tensor], beam: int = 1) -> list[SentenceText]:
    """Hashable keys for texts that come `beam` to a sentence."""
    return [(row // beam, tuple(text.tolist())) for row, text in enumerate(texts)]


class TokenIdMap:
    """Translates between a decoder's tokens and the search's. This one, for fairseq's members, changes none."""

    def model_ids(self, tokens: Tensor) -> Tensor:
        """The model's ids for the search's tokens."""
        return tokens

    def log_probs(self, logits: Tensor, is_first: bool) -> Tensor:
        """The search's log-probabilities, from logits [..., the model's vocabulary] that may be overwritten."""
        logits = logits.float()
        return torch.log_softmax(logits, -1, out=logits)


class Stack(Group):
    """Members of one shape, whose weights are stacked. Each family of models writes its own `encode`."""

    no_speech_token: int | None = None

    def __init__(
        self, members: Sequence[Member], weights: Weights, use_graphs: bool, token_map: TokenIdMap | None = None
    ) -> None:
        self.members, self.weights, self.use_graphs = list(members), weights, use_graphs
        self.token_map = token_map or TokenIdMap()
        self._parts: dict[range, Buckets] = {}
        # Loads the kernels now, so that the first batch does not wait.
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
        self._hidden_states: dict[tuple[int, SentenceText], Tensor] = {}  # of the texts scored so far, by member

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
            steps: _Steps = ReplayedSteps(self._buckets, self.source(), self._mask, beam)
        else:
            steps = ExactSteps(self._weights, self.source(), self._mask, beam, attention)
        prompt = None if self.prompt is None else self.prompt.repeat_interleave(beam, 0)
        return _SteppingDecoder(steps, self._weights, self._stack.token_map, prompt)

    @torch.inference_mode()
    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        keys, known = sentence_texts(texts, beam), self._hidden_states
        new = [key for key in dict.fromkeys(keys) if any((member, key) not in known for member in self._members)]
        for key, states in zip(new, self._run_texts(new, attention=False), strict=True):
            known.update({(member, key): state for member, state in zip(self._members, states, strict=True)})
        states = torch.stack([torch.cat([known[member, key] for key in keys]) for member in self._members])
        return _GivenTextsDecoder(states, keys, self._weights, self._stack.token_map)

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        return [attention[0] for attention in self._run_texts(sentence_texts(texts), attention=True)]

    def _run_texts(self, texts: Sequence[SentenceText], attention: bool) -> list[Tensor]:
        """What `run_texts` gives before each token of these texts, which must be in order of sentence."""
        if not texts:
            return []
        prompts = [[EOS]] * len(self._mask) if self.prompt is None else self.prompt.tolist()

        def input_ids(sentence: int, text: tuple[int, ...]) -> list[int]:
            tokens = torch.tensor(text[:-1], dtype=torch.long, device=self._mask.device)
            return [*prompts[sentence], *self._stack.token_map.model_ids(tokens).tolist()]

        by_sentence = groupby(texts, itemgetter(0))
        trees = [TokenTree(sentence, [input_ids(*text) for text in group]) for sentence, group in by_sentence]
        outputs = run_texts(self._weights, self.source(), self._mask, trees, attention)
        return [output[:, len(prompts[0]) - 1 :] for output in outputs]

    def no_speech(self) -> Tensor | None:
        token = self._stack.no_speech_token
        if self.prompt is None or token is None:
            return None
        return self.first_logits(self.prompt[:, 0])[0].float().softmax(1)[:, token]

    def branches(self) -> BranchDecoder:
        return _StackedBranches(self._weights, self._stack.token_map, self.source(), self._mask, self.prompt)

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        assert self._weights.ctc_head is not None
        logits = self._weights.ctc_head(self._states.flatten(1, 2)).view(*self._states.shape[:3], -1)
        return softmax_in_place(logits), self._mask[:, 0].isfinite().sum(1)

    def part(self, members: slice) -> EncodedGroup:
        part = StackEncoded(self._stack, self._members[members], self._states[members], self._mask, self.prompt)
        part._kept_source = self._kept_source and [cache.of_members(members) for cache in self._kept_source]
        part._hidden_states = self._hidden_states
        return part


class _GivenTextsDecoder(GroupDecoder):
    """Steps along texts whose hidden states are known: [members, the texts' tokens concatenated, width].

    All their logits would not fit in memory, so it works out a few steps at a time, once for each distinct prefix.
    """

    def __init__(self, states: Tensor, texts: Sequence[SentenceText], weights: Weights, token_map: TokenIdMap) -> None:
        self._states, self._weights, self._token_map = states, weights, token_map
        self._rows = list(range(len(texts)))
        steps = range(max(len(text) for _, text in texts))
        self._offsets: list[list[int]] = [[] for _ in steps]  # in `states`, of each step's distinct prefixes
        self._prefixes = [[0] * len(texts) for _ in steps]  # which of those each row has; any if it has ended
        self._logits: list[Tensor] = []  # of the next few steps
        known: dict[tuple[int, ...], int] = {}  # by step, parent prefix and last token
        start = 0
        for row, (sentence, text) in enumerate(texts):
            prefix, last = sentence, -1
            for step, token in enumerate(text):
                prefix = self._prefixes[step][row] = known.setdefault((step, prefix, last), len(self._offsets[step]))
                if prefix == len(self._offsets[step]):
                    self._offsets[step].append(start + step)
                last = token
            start += len(text)

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        step = tokens.size(1) - 1
        if not self._logits:
            steps_ahead = _LOGIT_ROWS_AT_ONCE // (len(self._states) * len(self._offsets[step]))
            by_step = self._offsets[step : step + 1 + steps_ahead]
            states = self._states[:, tokens.new_tensor([offset for offsets in by_step for offset in offsets])]
            self._logits = list(self._weights.output(states).split(list(map(len, by_step)), 1))
        log_probs = self._token_map.log_probs(self._logits.pop(0).contiguous(), is_first=step == 0)
        return log_probs[:, tokens.new_tensor([self._prefixes[step][row] for row in self._rows])], None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._rows = [self._rows[row] for row in rows.tolist()]


class _SteppingDecoder(GroupDecoder):
    def __init__(self, steps: _Steps, weights: Weights, token_map: TokenIdMap, prompt: Tensor | None) -> None:
        self._steps, self._weights, self._token_map, self._prompt = steps, weights, token_map, prompt

    @torch.inference_mode()
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        is_first = tokens.size(1) == 1
        ids = self._prompt if is_first and self._prompt is not None else self._token_map.model_ids(tokens[:, -1:])
        for column in ids.T:
            hidden, attention = self._steps.advance(column)
        return self._token_map.log_probs(self._weights.output(hidden), is_first), attention

    @torch.inference_mode()
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        self._steps.reorder(rows, sentences)


class _StackedBranches(BranchDecoder):
    """Scores a follower's branching prefixes with one stacked member."""

    def __init__(
        self, weights: Weights, token_map: TokenIdMap, source: list[KVCache], source_mask: Tensor, prompt: Tensor | None
    ) -> None:
        self._weights, self._token_map, self._prompt = weights, token_map, prompt
        self._source, self._source_mask = source, source_mask
        sentences = range(len(source_mask))
        self._prompt_pasts: list[list[Tensor]] = [[] for _ in sentences]  # of all but its last token
        for column in () if prompt is None else prompt.T[:-1]:
            entries = self._advance(sentences, column, self._prompt_pasts)[1]
            self._prompt_pasts = [[*past, entry] for past, entry in zip(self._prompt_pasts, entries, strict=True)]

    @torch.inference_mode()
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        ids = self._token_map.model_ids(torch.tensor(tokens, device=self._source_mask.device))
        roots = [row for row, past in enumerate(pasts) if not past]
        if self._prompt is not None and roots:
            ids[roots] = self._prompt[[sentences[row] for row in roots], -1]
        pasts = [[*self._prompt_pasts[sentence], *past] for sentence, past in zip(sentences, pasts, strict=True)]
        hidden, entries = self._advance(sentences, ids, pasts)
        logits = self._weights.output(hidden)[0]
        root_logits, log_probs = logits[roots], self._token_map.log_probs(logits, is_first=False)
        if roots:
            log_probs[roots] = self._token_map.log_probs(root_logits, is_first=True)
        return log_probs, entries

    @torch.inference_mode()
    def _advance(
        self, sentences: Sequence[int], ids: Tensor, pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        """The hidden states after one more token of each prefix, and that token's keys and values."""
        layers, x = self._weights.decoder_layers, self._weights.embed_at(ids, list(map(len, pasts)))
        # An empty slot at the end of each past takes the new position's keys and values.
        empty = x.new_zeros(1, len(layers), 2, layers[0].heads, x.size(2) // layers[0].heads)
        cache, is_real = join_pasts([[*past, empty] for past in pasts])

        def attend_to_past(index: int, projected: Tensor) -> Tensor:
            by_head = projected[0].unflatten(1, (3, layers[index].heads, -1))
            cache[index, :, :, :, -1] = by_head[:, 1:].transpose(0, 1)
            keys, values = cache[index]
            return attend_once(by_head[:, 0, :, None], keys, values, is_real[:, None, None]).flatten(1)[None]

        padding = PaddedRows(sentences, x.device)
        hidden, _ = run_decoder(self._weights, x, attend_to_past, self._source, self._source_mask, padding=padding)
        return hidden, [entry.clone() for entry in cache[:, :, :, :, -1:].permute(2, 4, 0, 1, 3, 5)]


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
