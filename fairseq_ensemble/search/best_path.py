"""Greedy decoding of CTC models: each frame's likeliest token, less repeats and blanks."""

import torch
from torch import Tensor

from ..data.vocabulary import BLANK, EOS
from .encoded import Encoded


def agreed_best_paths(encoded: Encoded) -> list[Tensor | None]:
    """For each sentence, the best path if every member has the same one. All must have only a CTC head."""
    by_member = []
    for part in encoded.parts:
        assert part.ctc is not None
        probs, lengths = part.ctc
        for member, tops in zip(part.members, probs.argmax(3), strict=True):
            frames = zip(tops, lengths.tolist(), strict=True)
            by_member.append([_collapse(own[: length - 1], member.word_break) for own, length in frames])
    by_sentence = zip(*by_member, strict=True)
    return [first if all(torch.equal(first, other) for other in others) else None for first, *others in by_sentence]


def _collapse(frames: Tensor, word_break: int | None) -> Tensor:
    tokens = [token for token in frames.unique_consecutive().tolist() if token != BLANK]
    while tokens and tokens[-1] == word_break:  # the prefix scorer counts it as part of the end
        tokens.pop()
    return frames.new_tensor([*tokens, EOS])
