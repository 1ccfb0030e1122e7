"""What can be done with a member's encoder output.

A kind of member declares a decoder and a CTC head by `MemberSpec.has_decoder` and `has_ctc_head`, and the rest by
overriding methods of `EncodedGroup`. `capabilities_of` turns those declarations into the `Capabilities` that are used.
"""

from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.vocabulary import EOS
from ..runtime.heap import keep_heap_small

Memory = TypeVar("Memory")
LanguageProbs = dict[str, float]  # by `language_code`


class Detection(NamedTuple):
    """A member's language identification for one batch."""

    probs: list[LanguageProbs]  # for each recording
    with_languages: Callable[[Sequence[str]], "EncodedGroup"]  # the same output, prompted with these languages instead


class TokenFrames(NamedTuple):
    """The frames at which a text's tokens were emitted."""

    spans: np.ndarray  # [tokens, 2]: the first frame, and the one after the last
    frames: int  # in the recording


class BestPath(NamedTuple):
    """The greedy text of a frame-synchronous model: CTC or a transducer."""

    tokens: list[int]  # without </s>
    log_probs: list[float]  # of each, at the frame that emitted it
    written: TokenFrames


class GroupDecoder(ABC):
    """Scores the whole vocabulary, step by step. Its rows are `beam` hypotheses for each sentence in turn."""

    @abstractmethod
    def step(self, tokens: Tensor) -> tuple[Tensor, Tensor | None]:
        """Scores the token after each of the prefixes [rows, length].

        Returns log-probabilities [members, rows, vocabulary], and attention [members, rows, source] if it was asked for
        and exists.
        """

    @abstractmethod
    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        """Continues from these rows. `sentences` lists the ones that remain, or is None if all do."""


class BranchDecoder(ABC, Generic[Memory]):
    """Scores the next token of prefixes that branch and differ in length, as a follower's do. It keeps no state."""

    @abstractmethod
    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Memory]]
    ) -> tuple[Tensor, list[Memory]]:
        """Scores each prefix, given its sentence, its last token, and the memory of each token before.

        Returns log-probabilities [prefixes, vocabulary], and each last token's memory. A Transformer's is its keys
        and values, [positions, layers, 2, heads, head width].
        """


class EncodedGroup:
    """A group's encoder output for one batch. It needs `start` or `ctc_probs`, and the rest are optional."""

    detection: Detection | None = None  # for a lone member that detects the language

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        """Starts a search, or any number of them. Only members with a decoder are asked."""
        raise NotImplementedError

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        """The CTC heads' probabilities [members, batch, frames, vocabulary], and the frames of each sentence.
        Only members with a CTC head are asked."""
        raise NotImplementedError

    def score_texts(self, texts: Sequence[Tensor], beam: int) -> GroupDecoder:
        """A decoder that will be stepped along these texts, `beam` for each sentence. It may run them in parallel."""
        return self.start(beam, attention=False)

    def branches(self) -> BranchDecoder | None:
        """A cached decoder, to score a leader's texts quickly. Without one, `start` reruns each prefix whole."""
        return None

    @torch.no_grad()
    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        """The first member's cross-attention along each sentence's text, [tokens, positions]. None if it has none."""
        decoder, steps = self.start(1, attention=True), []
        prefixes = torch.nn.functional.pad(pad_sequence(list(texts), True, EOS), (1, 0), value=EOS)
        for length in range(1, prefixes.size(1)):
            _, attention = decoder.step(prefixes[:, :length])
            if attention is None:
                return None
            steps.append(attention[0])
        return [attention[: len(text)] for attention, text in zip(torch.stack(steps, 1), texts, strict=True)]

    def best_paths(self) -> list[BestPath] | None:
        """A lone member's greedy text for each sentence, if it finds them frame by frame."""
        return None

    def token_frames(self, texts: Sequence[Tensor]) -> list[TokenFrames] | None:
        """Where a lone member emits the tokens of each sentence's text, if it is frame-synchronous."""
        return None

    def no_speech(self) -> Tensor | None:
        """The probability that each recording holds no speech, for a model that can say so."""
        return None

    def part(self, members: slice) -> "EncodedGroup":
        """The same output for some adjacent members of the group."""
        return self


class Branch(NamedTuple):
    """One of several prefixes that are scored together. It comes after any of them that it extends."""

    sentence: int
    token: int  # its last
    parent: int | None  # the index of the branch that it extends, if that has no memory yet
    past: list[Any]  # if it has no `parent`: the memory of each token before the last


class ScoredBranches(NamedTuple):
    """The result for some of the branches."""

    indices: list[int]
    log_probs: Tensor  # of the next token, [indices, vocabulary]
    memories: list[Any]  # of each one's last token


BranchScorer = Callable[[Sequence[Branch]], Iterator[ScoredBranches]]


@dataclass(frozen=True)
class Capabilities:
    """What a search can do with one group's encoder output. A field is None if the members cannot do it.

    `EncodedGroup` describes those that have the same name there. Some models show only when they are run that they have
    no answer, as when a decoder reports no attention. The list is then empty, or the probability 0.
    """

    part: Callable[[slice], "Capabilities"]
    # Members with a decoder have these four.
    start: Callable[[int, bool], GroupDecoder] | None = None
    score_texts: Callable[[Sequence[Tensor], int], GroupDecoder] | None = None
    branches: Callable[[], BranchScorer] | None = None
    attention_along: Callable[[Sequence[Tensor]], list[Tensor]] | None = None
    ctc_probs: Callable[[], tuple[Tensor, Tensor]] | None = None
    best_paths: Callable[[], list[BestPath]] | None = None
    token_frames: Callable[[Sequence[Tensor]], list[TokenFrames]] | None = None
    no_speech: Callable[[], Tensor] | None = None
    # A member that detects the language has these two, which `Detection` describes.
    language_probs: Callable[[], list[LanguageProbs]] | None = None
    with_languages: Callable[[Sequence[str]], "Capabilities"] | None = None


def capabilities_of(encoded: EncodedGroup, lengths: Tensor, has_decoder: bool, has_ctc_head: bool) -> Capabilities:
    """Reads what a kind of member declares. `lengths` has an entry for each sentence, on the members' device."""
    convert = partial(capabilities_of, lengths=lengths, has_decoder=has_decoder, has_ctc_head=has_ctc_head)

    def overrides(name: str) -> bool:
        return getattr(getattr(encoded, name), "__func__", None) is not getattr(EncodedGroup, name)

    def branches() -> BranchScorer:
        decoder = encoded.branches()
        return partial(_score_by_replay, encoded, lengths) if decoder is None else partial(_score_by_steps, decoder)

    def no_speech() -> Tensor:
        probs = encoded.no_speech()
        return torch.zeros(len(lengths)) if probs is None else probs

    detection = encoded.detection
    return Capabilities(
        part=lambda members: convert(encoded.part(members)),
        start=encoded.start if has_decoder else None,
        score_texts=encoded.score_texts if has_decoder else None,
        branches=branches if has_decoder else None,
        attention_along=(lambda texts: encoded.attention_along(texts) or []) if has_decoder else None,
        ctc_probs=encoded.ctc_probs if has_ctc_head else None,
        best_paths=(lambda: encoded.best_paths() or []) if overrides("best_paths") else None,
        token_frames=(lambda texts: encoded.token_frames(texts) or []) if overrides("token_frames") else None,
        no_speech=no_speech if overrides("no_speech") else None,
        language_probs=(lambda: detection.probs) if detection else None,
        with_languages=(lambda languages: convert(detection.with_languages(languages))) if detection else None,
    )


def _score_by_steps(decoder: BranchDecoder, branches: Sequence[Branch]) -> Iterator[ScoredBranches]:
    """Scores one level of the tree at a time. A branch costs one position, since its past is in memory."""
    pasts = {index: branch.past for index, branch in enumerate(branches) if branch.parent is None}
    while pasts:
        keep_heap_small()
        sentences, tokens = [branches[index].sentence for index in pasts], [branches[index].token for index in pasts]
        log_probs, memories = decoder.step(sentences, tokens, list(pasts.values()))
        yield ScoredBranches(list(pasts), log_probs, memories)
        extended = {index: [*pasts[index], memory] for index, memory in zip(pasts, memories, strict=True)}
        pasts = {index: extended[branch.parent] for index, branch in enumerate(branches) if branch.parent in extended}


def _score_by_replay(encoded: EncodedGroup, lengths: Tensor, branches: Sequence[Branch]) -> Iterator[ScoredBranches]:
    """Runs any decoder again from the first token, so the cost is quadratic in length. A token is its own memory."""
    prefixes: list[tuple[int, ...]] = []
    for branch in branches:
        prefixes.append((*(branch.past if branch.parent is None else prefixes[branch.parent]), branch.token))
    # A prefix is scored in the beam row of a longer one that starts with it, if there is any.
    beam_index: dict[tuple[int, tuple[int, ...]], int] = {}
    beam_sizes: Counter[int] = Counter()
    for branch, prefix in zip(reversed(branches), reversed(prefixes), strict=True):
        if (branch.sentence, prefix) not in beam_index:
            for length in range(1, len(prefix) + 1):
                beam_index[branch.sentence, prefix[:length]] = beam_sizes[branch.sentence]
            beam_sizes[branch.sentence] += 1
    beam = max(beam_sizes.values())
    tokens = torch.full((beam * len(lengths), max(map(len, prefixes))), EOS)
    rows_by_length: dict[int, dict[int, int]] = defaultdict(dict)
    for index, (branch, prefix) in enumerate(zip(branches, prefixes, strict=True)):
        row = rows_by_length[len(prefix)][index] = beam * branch.sentence + beam_index[branch.sentence, prefix]
        tokens[row, : len(prefix)] = torch.tensor(prefix)
    decoder, tokens = encoded.start(beam, attention=False), tokens.to(lengths.device)
    for length in range(1, tokens.size(1) + 1):
        log_probs, _ = decoder.step(tokens[:, :length])
        if rows := rows_by_length[length]:
            yield ScoredBranches(
                list(rows), log_probs[0, list(rows.values())], [branches[index].token for index in rows]
            )


def join_pasts(pasts: Sequence[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Batches pasts to [layers, 2, prefixes, heads, positions, head width], left-padded, and masks what is real."""
    lengths = [sum(map(len, past)) for past in pasts]
    joined = pasts[0][0].new_zeros(len(pasts), max(lengths), *pasts[0][0].shape[1:])
    for past, length, row in zip(pasts, lengths, joined, strict=True):
        torch.cat(past, out=row[-length:])
    is_real = torch.arange(max(lengths), 0, -1) <= torch.tensor(lengths)[:, None]
    return joined.permute(2, 3, 0, 4, 1, 5), is_real.to(joined.device)


def softmax_in_place(logits: Tensor) -> Tensor:
    """A softmax without a copy, since at 10,000 tokens a CTC head's output is the largest tensor of a search."""
    logits = logits.float()
    return torch.softmax(logits, -1, out=logits)
