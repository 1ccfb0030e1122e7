"""Rejecting alternatives that the members' scores cannot judge: those that skip a phrase or garble a number."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product, starmap

from ...analysis.normalizers import Normalizer
from ...features.voice import Span
from ..words import ScoredWord, Words, nats_per_letter
from .network import ConfusionNetwork, Slot
from .wording import without_fillers
from .written_forms import Style, lacks_sign_of, read_aloud, style_of

# An alternative deletes a phrase if it lacks this many words of the longest one, and also half of them. A smaller gap
# is a slip or a dropped repeat, which scores judge well.
FEWEST_OMITTED_WORDS = 3
# The longest one may itself be a hallucination. So it counts only if its writer is surer than the first of these, and
# the VAD finds the second for each of its words.
_MADE_UP_NATS_A_LETTER = 0.25
_LEAST_SECONDS_A_WORD = 0.1


def bar_omissions(
    normalize: Normalizer, network: ConfusionNetwork, speech: Callable[[], Sequence[Span] | None]
) -> ConfusionNetwork:
    """Rejects each alternative that deletes a whole phrase. `speech` gives the spans in which the VAD finds any.

    Models skip phrases and then rate the gap highly, so their scores cannot judge this.
    """

    def barred(slot: Slot) -> Slot:
        spoken = [without_fillers(alternative.words, normalize) for alternative in slot.alternatives]
        lengths = [_length(words, network.language) for words in spoken]
        longest = max(lengths)
        most_kept = min(longest - FEWEST_OMITTED_WORDS, longest // 2)
        if min(lengths) > most_kept or nats_per_letter(spoken[lengths.index(longest)]) > _MADE_UP_NATS_A_LETTER:
            return slot
        if (spans := speech()) is not None:
            start, end = span_between_agreed_words(network, slot)
            seconds = sum(max(0.0, min(end, last) - max(start, first)) for first, last in spans)
            if seconds < _LEAST_SECONDS_A_WORD * longest:
                return slot
        pairs = zip(slot.alternatives, lengths, strict=True)
        return replace(slot, alternatives=tuple(one._replace(is_barred=length <= most_kept) for one, length in pairs))

    return network.with_disputes(map(barred, network.disputes))


def _length(words: Words, language: str) -> int:
    """A long written form counts as a phrase, but as no more, so that no number is barred for being the shorter."""
    spoken = (read_aloud(word.text, language)[0].split() if word.readings else [word] for word in words)
    return sum(min(len(parts), FEWEST_OMITTED_WORDS) for parts in spoken)


def bar_garbled_forms(network: ConfusionNetwork) -> ConfusionNetwork:
    """Rejects an alternative that only one model wrote, if it garbles another's form or lacks its sign.

    A CTC member rates its own garbled form far above a sound one, so the scores cannot judge this.
    """

    def is_garbled(form: ScoredWord) -> bool:
        return all(style_of(text, network.language) is Style.GARBLED for text in form.spellings)

    def is_spoiled(form: ScoredWord, sound: ScoredWord) -> bool:
        # A longer form may be two numbers in a row, as in "in 2020 three people".
        is_no_longer = min(map(len, form.readings)) <= min(map(len, sound.readings))
        return lacks_sign_of(form, sound) or (is_garbled(form) and is_no_longer)

    def barred(slot: Slot) -> Slot:
        forms = [[word for word in one.words if word.readings] for one in slot.alternatives]
        alternatives = []
        for one, own in zip(slot.alternatives, forms, strict=True):
            sound = [form for others in forms if others is not own for form in others if not is_garbled(form)]
            has_one_writer = len({network.models[member] for member in one.writers}) == 1
            is_barred = has_one_writer and any(starmap(is_spoiled, product(own, sound)))
            alternatives.append(one._replace(is_barred=one.is_barred or is_barred))
        return slot if all(one.is_barred for one in alternatives) else replace(slot, alternatives=tuple(alternatives))

    return network.with_disputes(map(barred, network.disputes))


def deletes_phrase(old: Words, new: Words) -> bool:
    """Letters count as well as words, since a model writes a word that it does not know as several."""
    old_letters, new_letters = (sum(len(word.key) for word in words) for words in (old, new))
    return len(old) - len(new) >= FEWEST_OMITTED_WORDS and new_letters <= old_letters / 2


def span_between_agreed_words(network: ConfusionNetwork, dispute: Slot) -> Span:
    """From the agreed word before a dispute to the one after it, by any member that times its words."""
    start, end = 0.0, float("inf")
    for member, part in dispute.draft_parts.items():
        draft = network.drafts[member]
        start = max([start, *(word.span[1] for word in draft[: part.start][-1:] if word.span)])
        end = min([end, *(word.span[0] for word in draft[part.stop :][:1] if word.span)])
    return start, end
