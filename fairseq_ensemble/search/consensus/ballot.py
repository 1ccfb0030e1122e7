"""A batch's disputes as one decision profile, on which any combiner can decide."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import torch
from torch import Tensor

from ...combiners import Context
from ...combiners.base import LOG_ZERO
from ...features import Audio
from ...features.voice import Span, speech_probabilities, speech_spans
from ..drafts import disagreement_among
from ..encoded import Encoded
from ..setup import DecodingSetup
from .alignment import Stretch
from .omissions import omitting
from .outliers import surprise
from .panel import Panel, convene


@dataclass
class DisputeScores:
    """All that a decision needs, so that other rules can decide without the members. Its rows are the disputes."""

    panels: list[Panel]  # one for each recording
    disputes: list[tuple[int, Stretch]]  # each after its recording's place
    profile: Tensor  # [members, disputes, alternatives], with a column for each member
    is_allowed: Tensor  # [disputes, alternatives]: false for padding, and for an omission
    context: Context


@torch.no_grad()
def ballot_of(encoded: Encoded, setup: DecodingSetup) -> DisputeScores:
    """Has the members draft, and score every alternative."""
    panels, members, device = convene(encoded, setup), len(setup.positions), encoded.sources.lengths.device
    disputes = [(row, dispute) for row, panel in enumerate(panels) for dispute in panel.disputes]
    profile = torch.full((members, len(disputes), max(2, members)), LOG_ZERO)
    is_allowed, speech = torch.zeros(profile.shape[1:], dtype=torch.bool), cache(partial(_speech_in, encoded))
    for index, (row, dispute) in enumerate(disputes):
        scores, count = panels[row].scores[dispute], len(dispute.alternatives)
        log_probs = torch.tensor([[score for score, _ in some] for some in scores.values()]).float().log_softmax(1)
        profile[:, index, :count] = log_probs.mean(0).log_softmax(0)  # for a member with no say, as in beam search
        profile[list(scores), index, :count] = log_probs
        is_allowed[index, :count] = True
        is_allowed[index, omitting(panels[row], dispute, setup.normalize, partial(speech, row))] = False
    context = _context_of(panels, members, device)[torch.tensor([row for row, _ in disputes], dtype=torch.long)]
    return DisputeScores(panels, disputes, profile.clamp_min(LOG_ZERO).to(device), is_allowed.to(device), context)


def _speech_in(encoded: Encoded, row: int) -> list[Span] | None:
    audio = encoded.sources.items[row]
    return speech_spans(speech_probabilities(audio)) if isinstance(audio, Audio) else None


def _context_of(panels: Sequence[Panel], members: int, device: torch.device) -> Context:
    """Each draft's surprise for each letter, and its distance from the others. A member with none takes the mean."""
    table = np.empty((2, members, len(panels)), np.float32)
    for row, panel in enumerate(panels):
        texts = ["".join(word.key for word in draft) for draft in panel.drafts.values()]
        signs = np.array([list(map(surprise, panel.drafts.values())), disagreement_among(texts)])
        table[:, :, row] = signs.mean(1, keepdims=True)
        table[:, list(panel.drafts), row] = signs
    return Context(*torch.from_numpy(table).to(device))
