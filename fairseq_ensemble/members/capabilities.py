"""What a member's encoder output can do. A kind of member implements the parts that it has."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.vocabulary import EOS

Memory = TypeVar("Memory")
LanguageProbs = dict[str, float]  # by `language_code`


class Detection(NamedTuple):
    """The languages that a member hears in each recording. `told` gives its output with these in their place."""

    probs: list[LanguageProbs]
    told: Callable[[Sequence[str]], "EncodedGroup"]


class TokenFrames(NamedTuple):
    """Where a text's tokens were written."""

    spans: np.ndarray  # [tokens, 2]: the first frame, and the one after the last
    frames: int  # in the recording


class BestPath(NamedTuple):
    """The greedy text of a model that writes frame by frame."""

    tokens: list[int]  # without </s>
    log_probs: list[float]  # of each, at the frame that wrote it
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
        """A decoder with which a lone member follows quickly. Without one, `start` reruns each prefix whole."""
        return None

    @torch.no_grad()
    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        """The first member's cross-attention along each sentence's text, [tokens, positions]. None if it has none."""
        decoder, steps = self.start(1, attention=True), []
        prefixes = torch.nn.functional.pad(pad_sequence(list(texts), True, EOS), (1, 0), value=EOS)
        for length in range(1, prefixes.size(1)):
            if (attention := decoder.step(prefixes[:, :length])[1]) is None:
                return None
            steps.append(attention[0])
        return [attention[: len(text)] for attention, text in zip(torch.stack(steps, 1), texts, strict=True)]

    def best_paths(self) -> list[BestPath] | None:
        """A lone member's greedy text for each sentence, if it finds them frame by frame."""
        return None

    def token_frames(self, texts: Sequence[Tensor]) -> list[TokenFrames] | None:
        """Where a lone member writes the tokens of each sentence's text, if it writes frame by frame."""
        return None

    def no_speech(self) -> Tensor | None:
        """The probability that each recording holds no speech, for a model that can say so."""
        return None

    def part(self, members: slice) -> "EncodedGroup":
        """The same output for some adjacent members of the group."""
        return self


def join_pasts(pasts: Sequence[list[Tensor]]) -> tuple[Tensor, Tensor]:
    """Batches pasts to [layers, 2, prefixes, heads, positions, head width], left-padded, and masks what is real."""
    joined = [torch.cat(past) for past in pasts]
    cache = pad_sequence(joined, batch_first=True, padding_side="left").permute(2, 3, 0, 4, 1, 5)
    lengths = torch.tensor(list(map(len, joined)), device=cache.device)
    return cache, torch.arange(cache.size(4), 0, -1, device=cache.device) <= lengths[:, None]


def softmax_in_place(logits: Tensor) -> Tensor:
    """A softmax without a copy, since at 10,000 tokens a CTC head's output is the largest tensor of a search."""
    logits = logits.float()
    return torch.softmax(logits, -1, out=logits)
