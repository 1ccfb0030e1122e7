"""Writing nothing is not a vote. Models skip whole phrases and then rate the gap highly, so scores cannot judge one."""

from collections.abc import Callable, Sequence

from ...analysis.normalizers import Normalizer
from ...features.voice import Span
from .alignment import Stretch
from .outliers import surprise
from .panel import Panel
from .words import without_fillers

_FEWEST_WORDS = 3  # a smaller gap is a slip or a tidied repeat, which scores judge well
_UNSURE_NATS = 0.25  # for each letter; such words were probably made up
_LEAST_SECONDS_A_WORD = 0.1


def omitting(
    panel: Panel, dispute: Stretch, normalize: Normalizer, speech: Callable[[], Sequence[Span] | None]
) -> list[int]:
    """The alternatives that leave out a phrase which a member heard. `speech` says where the detector finds any."""
    written = [without_fillers(panel.words(dispute, writers[0]), normalize) for writers in dispute.alternatives]
    fullest = max(written, key=len)
    most_kept = min(len(fullest) - _FEWEST_WORDS, len(fullest) // 2)
    short = [place for place, words in enumerate(written) if len(words) <= most_kept]
    if not short or surprise(fullest) > _UNSURE_NATS:
        return []
    if (spans := speech()) is None:
        return short
    start, end = _span_of(panel, dispute)
    seconds = sum(max(0.0, min(end, last) - max(start, first)) for first, last in spans)
    return short if seconds >= _LEAST_SECONDS_A_WORD * len(fullest) else []


def _span_of(panel: Panel, dispute: Stretch) -> Span:
    """From the agreed word before a dispute to the one after it, by any member that times its words."""
    start, end = 0.0, float("inf")
    for member, draft in panel.drafts.items():
        part = dispute.slices[member]
        start = max([start, *(word.span[1] for word in draft[: part.start][-1:] if word.span)])
        end = min([end, *(word.span[0] for word in draft[part.stop :][:1] if word.span)])
    return start, end
