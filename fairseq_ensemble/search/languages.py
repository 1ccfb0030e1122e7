"""Language identification for each recording. A member abstains where it does not know the language."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from statistics import fmean
from typing import TYPE_CHECKING

import langcodes
import regex

from ..members.capabilities import BestPath, LanguageProbs
from ..members.languages import language_code
from .drafts import best_paths_of, drafts_of
from .encoded import Encoded
from .hypothesis import Draft
from .words import ScoredWord, nats_per_letter

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

_CONFIDENT = 0.9  # a language that is identified with less probability than this makes no member abstain
_LIKELY, _UNLIKELY, _RULED_OUT = 0.5, 0.1, 0.01
# One Greek letter is a symbol, as in a unit.
_NOT_LATIN = regex.compile(r"[\p{L}--[\p{Latin}\p{Common}\p{Greek}]]|\p{Greek}{2}", regex.VERSION1)
_FEWEST_FOREIGN_WORDS, _SURE_NATS_A_LETTER = 3, 0.05  # a phrase this long and this sure may really be in that script


def find_languages(encoded: Encoded, given: str | None) -> None:
    """Sets a batch's `languages`: the given one, or else what a member detects, or what some member could lack."""
    known = {member.spec.traits.languages for member in encoded.members} - {None}
    if given is not None:
        encoded.languages, encoded.is_language_given = [given] * len(encoded.sources), True
    elif _can_detect_language(encoded) or len(known) > 1:
        encoded.languages = likeliest_languages(encoded, language_probs(encoded))


def set_languages(encoded: Encoded, languages: Sequence[str]) -> None:
    """Overrides what was detected in a batch, before anything is searched."""
    encoded.languages, encoded.is_language_given = list(languages), True
    for part in encoded.parts:
        if part.capabilities.with_languages:
            part.capabilities = part.capabilities.with_languages(languages)
            encoded.drafts.clear()


def update_languages(
    encoded: Encoded, more: Encoded, rows: Sequence[int], proven: Collection[int], expected: str | None
) -> None:
    """Updates some rows' languages from members on demand, whose output for those rows is `more`.

    In the `proven` rows, the regular members' drafts are too good to be in a wrong language.
    """
    encoded.languages = encoded.languages or [None] * len(encoded.sources)
    more.languages = [encoded.languages[row] for row in rows]
    if not _can_detect_language(more):
        return
    if encoded.is_language_given:
        set_languages(more, [str(language) for language in more.languages])
        return
    prompted, drafts = [], _identified_drafts(encoded)
    for row, probs in zip(rows, language_probs(more), strict=True):
        likeliest, identified = max(probs, key=probs.__getitem__), encoded.languages[row]
        if not (identified and row in proven):
            by_draft = list(drafts[row])
            if likeliest != expected and is_detection_right(probs, by_draft, expected or identified, row in proven):
                encoded.languages[row], encoded.on_demand_languages[row] = likeliest, probs
            elif expected:
                encoded.languages[row], encoded.on_demand_languages[row] = expected, {expected: 1.0}
        prompted.append(encoded.languages[row] or likeliest)
    set_languages(more, prompted)


def is_detection_right(
    detected: LanguageProbs, by_draft: Sequence[LanguageProbs], rival: str | None, do_drafts_agree: bool
) -> bool:
    """Whether to take a detector's likeliest language over a `rival`. An accent misleads it, so it needs support:

    - it is sure or rules the rival out, and the other members could not agree on a text; or
    - it is fairly sure, and a member's draft is in that language.
    """
    likeliest = max(detected, key=detected.__getitem__)
    rival = rival or next((max(probs, key=probs.__getitem__) for probs in by_draft if probs), "")
    rival_prob = 0.0 if rival == likeliest else detected.get(rival, 0.0)
    if rival_prob > _UNLIKELY or (detected[likeliest] < _LIKELY and rival_prob > _RULED_OUT):
        return False
    is_sure = detected[likeliest] >= _CONFIDENT or rival_prob <= _RULED_OUT
    return (is_sure and not do_drafts_agree) or any(probs.get(likeliest, 0.0) >= _LIKELY for probs in by_draft)


def is_in_another_script(draft: Sequence[ScoredWord], language: str | None) -> bool:
    """Whether a draft has other letters than its language's Latin ones, except in a phrase that it is sure of.

    A member that cannot be told the language writes a strong accent in the script of the language that it sounds like.
    """
    foreign = [word for word in draft if _NOT_LATIN.search(word.text)]
    if not foreign or not language or langcodes.Language.get(language_code(language) or "").maximize().script != "Latn":
        return False
    return len(foreign) < _FEWEST_FOREIGN_WORDS or nats_per_letter(foreign) > _SURE_NATS_A_LETTER


def likeliest_languages(encoded: Encoded, probs: Sequence[LanguageProbs]) -> list[str | None]:
    """Each recording's likeliest language. A member that detects it always decides, since it then writes in it."""
    minimum = 0.0 if _can_detect_language(encoded) else _CONFIDENT
    return [max((code for code in row if row[code] >= minimum), key=row.__getitem__, default=None) for row in probs]


def language_probs(encoded: Encoded) -> list[LanguageProbs]:
    """What the members detect in each recording, or else the language of the most confident draft."""
    if detected := [part.capabilities.language_probs() for part in encoded.parts if part.capabilities.language_probs]:
        return [
            {code: fmean(probs.get(code, 0.0) for probs in by_member) for probs in by_member for code in probs}
            for by_member in zip(*detected, strict=True)
        ]
    by_row = enumerate(_identified_drafts(encoded))
    return [encoded.on_demand_languages.get(row) or next(by_draft) for row, by_draft in by_row]


def _identified_drafts(encoded: Encoded) -> list[Iterator[LanguageProbs]]:
    """For each recording, its drafts' languages, the most confident draft first. Each is identified only when read."""
    known = {
        position: member.spec.traits.languages
        for part in encoded.parts
        for position, member in zip(part.positions, part.members, strict=True)
        if member.spec.traits.languages
    }
    all_known = frozenset().union(*known.values())
    if len(all_known) < 2:
        return [iter([dict.fromkeys(all_known, 1.0)]) for _ in encoded.sources.items]
    by_row = zip(*(_rated_drafts(encoded, position) for position in known), strict=True)
    in_order = (sorted(zip(drafts, known.values(), strict=True), key=lambda pair: pair[0][0]) for drafts in by_row)
    return [(_identify(text, languages) for (_, text), languages in drafts) for drafts in in_order]


def _can_detect_language(encoded: Encoded) -> bool:
    return any(part.capabilities.language_probs for part in encoded.parts)


def _rated_drafts(encoded: Encoded, position: int) -> list[tuple[float, str]]:
    """The nats per byte and the text of each of a member's drafts. Adding one to both makes a short draft uncertain."""
    part = encoded.part_of(position)
    paths = best_paths_of(part)
    drafts: Sequence[BestPath | Draft] = drafts_of(encoded, position) if paths is None else paths[0]
    texts = [part.members[0].token_set.text_of(draft.tokens) for draft in drafts]
    return [
        ((1 - sum(draft.log_probs)) / (1 + len(text.encode())), text) for draft, text in zip(drafts, texts, strict=True)
    ]


def _identify(text: str, known: frozenset[str]) -> LanguageProbs:
    ranked = language_identifier().rank(text.lower())
    probs = {code: prob for name, prob in ranked if (code := language_code(name)) in known}
    total = sum(probs.values())
    return {str(code): prob / total for code, prob in probs.items()} if total else {}


@cache
def language_identifier() -> "LanguageIdentifier":
    """The model that tells a text's language."""
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
