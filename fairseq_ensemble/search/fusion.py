"""What is added to the combiner's scores: a language model's, and a bonus for each word."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..combiners.base import LOG_ZERO
from ..members import Group, GroupDecoder
from ..members.lexicon import Lexicon
from .encoded import StepScorer
from .faults import NanWatch
from .following.follower import Follower, FollowingLanguageModel
from .following.reader import Reader, build_reader


def reader_of_language_model(group: Group, leader: Lexicon, lengths: Tensor) -> Reader | None:
    """The reader through which a language model follows the leader, or None if it has the leader's tokens."""
    if not group.members or group.members[0].lexicon is leader:
        return None
    return build_reader(group.members[0], group.encode([], lengths), None, leader, lengths)


class Fusion(StepScorer):
    """A language model in one search, or along given `texts`. `lengths` has a row for each sentence."""

    def __init__(
        self,
        group: Group,
        leader: Lexicon,
        lengths: Tensor,
        beam: int,
        candidates: int,
        texts: Sequence[Tensor] | None = None,
    ) -> None:
        self._beam, self._rows = beam, beam * len(lengths)
        self._model: GroupDecoder | FollowingLanguageModel
        if (reader := reader_of_language_model(group, leader, lengths)) is None:
            encoded = group.encode([], lengths)
            self._model = encoded.start(beam, attention=False) if texts is None else encoded.score_texts(texts, beam)
        else:
            self._model = FollowingLanguageModel(Follower(reader, leader.pieces, len(lengths), beam), candidates)
        self._watch = NanWatch(["The language model gives NaN for its scores. Its weights are damaged."])

    def step(self, tokens: Tensor, combined: Tensor | None = None) -> Tensor:
        """Its scores [rows, vocabulary]. With other tokens, it scores the best of `combined`."""
        if isinstance(self._model, FollowingLanguageModel):
            assert combined is not None
            return self._model.step(tokens, combined)
        log_probs = self._model.step(tokens)[0]
        self._watch.look_at(log_probs)
        return log_probs[0].clamp_min(LOG_ZERO)

    def reorder(self, rows: Tensor) -> None:
        if isinstance(self._model, FollowingLanguageModel):
            self._model.reorder(rows)
        else:
            self._model.reorder(rows, rows[:: self._beam] // self._beam if len(rows) < self._rows else None)
        self._rows = len(rows)

    def finish(self) -> None:
        self._watch.check()


class WordBonus:
    """A bonus for each word, paid at the space that starts or ends it. A second space in a row earns nothing."""

    def __init__(self, lexicon: Lexicon, nats: float, device: torch.device) -> None:
        self._bonus = torch.tensor([nats * (b" " in piece) for piece in lexicon.pieces], device=device)
        self._is_space = torch.tensor([piece.isspace() for piece in lexicon.pieces], device=device)

    def __call__(self, prefixes: Tensor) -> Tensor:
        return self._bonus * ~self._is_space[prefixes[:, -1:]]
