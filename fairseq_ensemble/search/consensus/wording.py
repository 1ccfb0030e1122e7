"""One member's words inside another's draft, with the case and punctuation that would suit there."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...analysis.normalizers import Normalizer
from ...support.text import capitalized, closing_marks, ends_sentence, uncapitalized, with_closing_marks
from .words import DraftWord, text_of, without_fillers


class Excerpt(NamedTuple):
    """Some words of a draft, with the agreed word on each side if there is one."""

    before: str | None
    words: tuple[str, ...]
    after: str | None

    @classmethod
    def of(cls, draft: Sequence[DraftWord], part: slice) -> "Excerpt":
        """A part of a draft, as it is written."""
        before = draft[part.start - 1].text if part.start else None
        after = draft[part.stop].text if part.stop < len(draft) else None
        return cls(before, tuple(word.text for word in draft[part]), after)

    @property
    def opens_sentence(self) -> bool:
        return self.before is None or ends_sentence(self.before, (*self.words, self.after or "")[0])


def wordings(host: Excerpt, guest: Excerpt, is_guest_cased: bool) -> list[Excerpt]:
    """The ways in which the `host` might have written the `guest`'s words. None changes what is said."""
    plain = tuple(uncapitalized(with_closing_marks(word, "").lower()) for word in guest.words)
    if not is_guest_cased:
        return list(dict.fromkeys(in_place_of(host, words) for words in (plain, tuple(map(capitalized, plain)))))
    before = host.before and with_closing_marks(host.before, closing_marks(guest.before or ""))
    as_written = Excerpt(before, guest.words, host.after and _in_case_of(host.after, guest.after or ""))
    return list(dict.fromkeys([in_place_of(host, guest.words), in_place_of(host, plain), as_written]))


def tidied(words: Sequence[DraftWord], normalize: Normalizer) -> Iterator[list[DraftWord]]:
    """The words without fillers, and with their numbers in digits, where the normaliser holds that to be the same.

    A member that never writes "um" or "twenty" would otherwise count them against the words beside them.
    """
    if len(kept := without_fillers(words, normalize)) < len(words):
        yield kept
    if any(map(str.isdigit, plain := normalize(text := text_of(words)))) and not any(map(str.isdigit, text)):
        yield list(map(DraftWord, plain.split()))


def in_place_of(host: Excerpt, words: tuple[str, ...]) -> Excerpt:
    """These words, with the host's opening capital and closing marks."""
    before, old, after = host
    is_capital = host.opens_sentence and (*old, after or "A")[0][:1].isupper()
    if not words:
        marks = closing_marks(old[-1]) if old else ""
        if before and marks and not host.opens_sentence:
            before = with_closing_marks(before, marks)
        return Excerpt(before, (), after and (capitalized(after) if is_capital else after))
    changed = [capitalized(words[0]) if is_capital else words[0], *words[1:]]
    if old:
        changed[-1] = with_closing_marks(changed[-1], closing_marks(old[-1]))
    elif after is not None:
        changed[-1], after = with_closing_marks(changed[-1], ""), uncapitalized(after) if is_capital else after
    elif before is not None:  # the last sentence goes on
        changed = [*words[:-1], with_closing_marks(words[-1], closing_marks(before))]
        before = with_closing_marks(before, "")
    return Excerpt(before, tuple(changed), after)


def _in_case_of(word: str, model: str) -> str:
    return capitalized(word) if model[:1].isupper() else uncapitalized(word)


def with_wording(
    draft: Sequence[DraftWord], part: slice, wording: Excerpt, guest: Sequence[DraftWord]
) -> list[DraftWord]:
    """A draft with one part replaced by the `guest`'s words, in this wording."""
    before, after = list(draft[: part.start]), list(draft[part.stop :])
    if wording.before is not None:
        before[-1] = before[-1]._replace(text=wording.before)
    if wording.after is not None:  # a later dispute may have changed its closing marks
        after[0] = after[0]._replace(text=with_closing_marks(wording.after, closing_marks(after[0].text)))
    return [*before, *(word._replace(text=text) for word, text in zip(guest, wording.words, strict=True)), *after]
