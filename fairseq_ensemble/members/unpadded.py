"""Models whose output would change with the padding of their batch, as wav2vec2's does. Each input runs alone."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import islice

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..data.vocabulary import BLANK, EOS
from ..runtime.heap import keep_heap_small
from ..runtime.machine import adapt_threads
from .capabilities import BranchDecoder, Capabilities, EncodedGroup, GroupDecoder
from .member import EncodesEach, Group, Member


def without_padding(batch: Tensor, lengths: Tensor) -> list[Tensor]:
    """Each input of a padded batch."""
    return [source[:length] for source, length in zip(batch, lengths.tolist(), strict=True)]


class UnpaddedGroup(Group):
    """Runs one member whose encoder takes unpadded inputs. `gather` makes a batch's output from theirs."""

    def __init__(
        self, member: Member, frames_of_each: EncodesEach, gather: Callable[[Iterable[Tensor], Tensor], EncodedGroup]
    ) -> None:
        self.members, self._gather = [member], gather
        self._frames_of_each = partial(member.memo.recall_each, member.name, encode=frames_of_each)

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        return self._gather(self._frames_of_each(without_padding(inputs[0], lengths)), lengths)

    def run_views(self, batches: Sequence[tuple[Tensor, Tensor]], index: int) -> list[Capabilities]:
        """All the views' inputs go through the encoder as one batch."""
        frames = self._frames_of_each([source for batch in batches for source in without_padding(*batch)])
        return [
            self.capabilities(self._gather(islice(frames, len(lengths)), lengths), lengths) for _, lengths in batches
        ]


class CtcGroup(UnpaddedGroup):
    """Runs a model with only a CTC head. `frames_of` maps one input to probabilities, [frames, vocabulary]."""

    def __init__(self, member: Member, frames_of: Callable[[Tensor], Tensor]) -> None:
        super().__init__(member, partial(map, frames_of), CtcFrames)


class CtcFrames(EncodedGroup):
    """A batch's CTC output, from each input's probabilities, [frames, vocabulary]."""

    def __init__(self, outputs: Iterable[Tensor], input_lengths: Tensor) -> None:
        by_sentence = []
        for frames in outputs:
            # These models never write </s>, so one more frame holds it.
            probs = torch.nn.functional.pad(frames, (0, 0, 0, 1))
            probs[:, BLANK] += probs[:, BLANK + 1 : EOS + 1].sum(1)
            probs[:, BLANK + 1 : EOS + 1] = 0
            probs[-1, EOS] = 1
            by_sentence.append(probs)
            keep_heap_small()
            adapt_threads()
        self._probs = pad_sequence(by_sentence, batch_first=True)
        self._lengths = input_lengths.new_tensor(list(map(len, by_sentence)))

    def ctc_probs(self) -> tuple[Tensor, Tensor]:
        return self._probs[None], self._lengths


class OneAtATime(Group):
    """Runs an encoder-decoder on batches of one, so that it sees no padding."""

    def __init__(self, group: Group) -> None:
        self.members, self._group = group.members, group

    def encode(self, inputs: list[Tensor], lengths: Tensor, first: int = 0) -> EncodedGroup:
        rows = enumerate(lengths.tolist())
        return _EncodedBySentence(
            [self._group.encode([inputs[0][[row], :length]], lengths[[row]]) for row, length in rows]
        )


class _EncodedBySentence(EncodedGroup):
    def __init__(self, by_sentence: list[EncodedGroup]) -> None:
        self._by_sentence = by_sentence

    def start(self, beam: int, attention: bool) -> GroupDecoder:
        return _DecoderBySentence([encoded.start(beam, attention=False) for encoded in self._by_sentence], beam)

    def attention_along(self, texts: Sequence[Tensor]) -> list[Tensor] | None:
        results = [encoded.attention_along([text]) for encoded, text in zip(self._by_sentence, texts, strict=True)]
        return [attention[0] for attention in results if attention] if all(results) else None

    def branches(self) -> BranchDecoder | None:
        decoders = [encoded.branches() for encoded in self._by_sentence]
        return _BranchesBySentence(list(filter(None, decoders))) if all(decoders) else None


class _BranchesBySentence(BranchDecoder):
    def __init__(self, by_sentence: list[BranchDecoder]) -> None:
        self._by_sentence = by_sentence

    def step(
        self, sentences: Sequence[int], tokens: Sequence[int], pasts: Sequence[list[Tensor]]
    ) -> tuple[Tensor, list[Tensor]]:
        rows_of: dict[int, list[int]] = defaultdict(list)
        for row, sentence in enumerate(sentences):
            rows_of[sentence].append(row)
        results: dict[int, tuple[Tensor, Tensor]] = {}
        for sentence, rows in rows_of.items():
            prefixes = [0] * len(rows), [tokens[row] for row in rows], [pasts[row] for row in rows]
            log_probs, entries = self._by_sentence[sentence].step(*prefixes)
            results |= {row: (log_probs[index], entries[index]) for index, row in enumerate(rows)}
        ordered = [results[row] for row in range(len(pasts))]
        return torch.stack([log_probs for log_probs, _ in ordered]), [entry for _, entry in ordered]


class _DecoderBySentence(GroupDecoder):
    def __init__(self, by_sentence: list[GroupDecoder], beam: int) -> None:
        self._by_sentence, self._beam = by_sentence, beam

    def step(self, tokens: Tensor) -> tuple[Tensor, None]:
        steps = zip(self._by_sentence, tokens.split(self._beam), strict=True)
        return torch.cat([decoder.step(prefixes)[0] for decoder, prefixes in steps], dim=1), None

    def reorder(self, rows: Tensor, sentences: Tensor | None) -> None:
        if sentences is not None:
            self._by_sentence = [self._by_sentence[sentence] for sentence in sentences.tolist()]
        for decoder, beam_rows in zip(self._by_sentence, rows.split(self._beam), strict=True):
            decoder.reorder(beam_rows % self._beam, None)
