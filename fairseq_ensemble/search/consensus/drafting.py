"""From the members' encoder output to a confusion network for each recording, before anything is scored."""

import string
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from ...analysis.normalizers import Normalizer
from ...features import Audio
from ...features.voice import Span, speech_probabilities, speech_spans
from ...members.languages import language_code
from ..drafts import best_paths_of, drafts_of
from ..encoded import Encoded
from ..languages import is_in_another_script, update_languages
from ..setup import DecodingSetup
from ..words import ScoredWord, Words, as_words, nats_per_letter
from .network import ConfusionNetwork, Drafts, Slot, align_drafts
from .wording import without_fillers
from .written_forms import Style, lacks_sign_of, style_of, with_whole_forms

# Drafts with a smaller `disputed_share` than this are too good to be in a wrong language.
_MOST_DISPUTED_OF_ONE, _MOST_DISPUTED_OF_SEVERAL = 0.1, 0.75
# Outliers.
_UNRELATED_SHARE, _RELATED_SHARE = 0.25, 0.5  # of the shorter draft's words
_OUTLIER_NATS_A_LETTER, _TIMES_AS_UNSURE = 0.15, 3.0
_FEWEST_WORDS_TO_OUTVOTE = 3
# Omissions.
FEWEST_OMITTED_WORDS = 3  # a smaller gap is a slip or a dropped repeat, which scores judge well
_MADE_UP_NATS_A_LETTER = 0.25
_LEAST_SECONDS_A_WORD = 0.1


class Encoding(NamedTuple):
    """Where one member's encoder output is. One that is on demand ran on only some of a batch's rows."""

    encoded: Encoded
    rows: Sequence[int]


class NetworkBatch(NamedTuple):
    """A network for each row of a batch, and the encoder output of the members that ran on demand.

    The others' is left out: it caches this value, and a reference cycle would keep its tensors from being freed.
    """

    networks: list[ConfusionNetwork]
    encodings_by_member: Mapping[int, Encoding]

    def encoding_of(self, member: int, encoded: Encoded) -> Encoding:
        """A member's own encoder output if it ran on demand, and otherwise the batch's, which is `encoded`."""
        return self.encodings_by_member.get(member, Encoding(encoded, range(len(self.networks))))


def draft_networks(encoded: Encoded, setup: DecodingSetup) -> NetworkBatch:
    """Has the members draft, those on demand only where the others are in doubt, and aligns the drafts."""
    rows = range(len(encoded.sources))
    encodings: dict[int, Encoding] = {}
    drafts: list[dict[int, Words]] = [{} for _ in rows]

    def add_drafts(positions: Sequence[int], encoding: Encoding) -> None:
        for position in positions:
            member = setup.positions.index(position)
            for row, words in zip(encoding.rows, draft_words(encoding.encoded, position), strict=True):
                drafts[row][member] = words

    add_drafts([position for position in setup.positions if position not in setup.on_demand], Encoding(encoded, rows))
    networks = [_network_of(encoded, setup, row, drafts[row]) for row in rows]
    audible = [row for row in rows if setup.on_demand and row not in encoded.sources.empty]
    doubtful = [row for row in audible if _needs_more_drafts(setup, networks[row], encoded.language_of(row))]
    if doubtful:
        more = encoded.encode_rows(setup.on_demand, doubtful)
        proven = {row for row in doubtful if _proves_language(setup, networks[row], encoded.language_of(row))}
        update_languages(encoded, more, doubtful, proven, setup.expected_language)
        on_demand = Encoding(more, doubtful)
        encodings = dict.fromkeys(map(setup.positions.index, setup.on_demand), on_demand)
        add_drafts(setup.on_demand, on_demand)
        for row in doubtful:
            networks[row] = _network_of(encoded, setup, row, drafts[row])
    speech = (cache(partial(_speech_in, source)) for source in encoded.sources.items)
    networks = list(map(partial(bar_omissions, setup.normalize), networks, speech))
    return NetworkBatch(list(map(bar_garbled_forms, networks)), encodings)


def draft_words(encoded: Encoded, position: int) -> list[Words]:
    """One member's draft of each recording."""
    part = encoded.part_of(position)
    token_set = part.members[0].token_set
    if (paths := best_paths_of(part)) is None:
        return [as_words(token_set, draft.tokens, draft.log_probs) for draft in drafts_of(encoded, position)]
    durations = (encoded.sources.lengths / 100).tolist()
    return [
        as_words(token_set, path.tokens, path.log_probs, path.written.spans * seconds / max(1, path.written.frames))
        for path, seconds in zip(paths[0], durations, strict=True)
    ]


def _network_of(encoded: Encoded, setup: DecodingSetup, row: int, drafts: Drafts) -> ConfusionNetwork:
    """Aligns the drafts of the members that know the language. A member with case gives the backbone, if one can."""

    def backbone_rank(member: int) -> tuple[bool, bool]:
        return not setup.members[member].token_set.is_cased, setup.positions[member] in setup.on_demand

    voters = [member for member in drafts if setup.members[member].spec.knows(encoded.language_of(row))] or list(drafts)
    is_empty = row in encoded.sources.empty
    language = setup.token_set.language or encoded.language_of(row) or setup.expected_language
    in_script = [member for member in voters if not is_in_another_script(drafts[member], language)] or voters
    kept = without_outliers(
        {member: () if is_empty else drafts[member] for member in sorted(in_script, key=backbone_rank)}
    )
    language = language_code(language or "en") or ""
    # Members without digits have no written forms, and a string of spoken digits gains from a vote on each.
    if any(member.token_set.can_write(string.digits) for member in setup.members):
        kept = {member: with_whole_forms(words, language) for member, words in kept.items()}
    return align_drafts(kept, setup.normalize, [drafts[member] for member in voters if member not in kept], language)


def _proves_language(setup: DecodingSetup, network: ConfusionNetwork, language: str | None) -> bool:
    """Whether the drafts outweigh a detector of languages, which noise or an accent can mislead.

    One draft alone cannot prove another language than the expected one.
    """
    if len(network.drafts) == 1:
        is_expected = setup.expected_language is None or language in (None, setup.expected_language)
        return is_expected and network.disputed_share < _MOST_DISPUTED_OF_ONE
    return network.disputed_share < (_MOST_DISPUTED_OF_SEVERAL if language else setup.options.doubt)


def _needs_more_drafts(setup: DecodingSetup, network: ConfusionNetwork, language: str | None) -> bool:
    """Whether the regular members dispute too much, lack the language, or come down to one suspect draft."""
    is_known = any(setup.members[member].spec.knows(language) for member in network.drafts)
    is_lone = len(network.drafts) == 1 < len(setup.positions) - len(setup.on_demand)
    is_suspect = is_lone and (bool(network.outliers) or not _proves_language(setup, network, language))
    return network.disputed_share >= setup.options.doubt or is_suspect or not is_known or has_unsettled_form(network)


def has_unsettled_form(network: ConfusionNetwork) -> bool:
    """Whether a draft has a garbled form, or one with digits or symbols that is in dispute."""
    for slot in network.slots:
        forms = (word for member, part in slot.draft_parts.items() for word in network.drafts[member][part])
        styles = {style_of(word.text, network.language) for word in forms if word.readings}
        if Style.GARBLED in styles or (Style.DIGITS in styles and len(slot.alternatives) > 1):
            return True
    return False


def without_outliers(drafts: Drafts) -> dict[int, Words]:
    """The drafts, less any that is unrelated to all the others and is either outvoted or far less sure than one.

    Such a draft comes from a broken member or one in another language. It would agree with nothing, and so turn a
    whole recording into one dispute in which its scores are noise.
    """
    kept = dict(drafts)
    for member in sorted(drafts, key=lambda member: -nats_per_letter(drafts[member])):
        draft, others = drafts[member], [words for other, words in kept.items() if other != member and words]
        if not others or (draft and any(_shared_words(draft, words) > _UNRELATED_SHARE for words in others)):
            continue
        do_others_agree = len(others) > 1 and _shared_words(*others[:2]) >= _RELATED_SHARE
        is_outvoted = do_others_agree and (not draft or len(others[0]) >= _FEWEST_WORDS_TO_OUTVOTE)
        most_nats = max(_OUTLIER_NATS_A_LETTER, _TIMES_AS_UNSURE * min(map(nats_per_letter, others)))
        if is_outvoted or nats_per_letter(draft) > most_nats:
            del kept[member]
    return kept


def _shared_words(first: Words, second: Words) -> float:
    keys = ([word.key for word in words] for words in (first, second))
    return LCSseq.similarity(*keys) / min(len(first), len(second))


def bar_omissions(
    normalize: Normalizer, network: ConfusionNetwork, speech: Callable[[], Sequence[Span] | None]
) -> ConfusionNetwork:
    """Rejects each alternative that deletes a whole phrase. `speech` gives the spans in which the VAD finds any.

    Models skip phrases and then rate the gap highly, so their scores cannot judge this.
    """

    def barred(slot: Slot) -> Slot:
        spoken = [without_fillers(alternative.words, normalize) for alternative in slot.alternatives]
        fullest = max(spoken, key=len)
        most_kept = min(len(fullest) - FEWEST_OMITTED_WORDS, len(fullest) // 2)
        if min(map(len, spoken)) > most_kept or nats_per_letter(fullest) > _MADE_UP_NATS_A_LETTER:
            return slot
        if (spans := speech()) is not None:
            start, end = _span_of(network, slot)
            seconds = sum(max(0.0, min(end, last) - max(start, first)) for first, last in spans)
            if seconds < _LEAST_SECONDS_A_WORD * len(fullest):
                return slot
        pairs = zip(slot.alternatives, spoken, strict=True)
        return replace(
            slot, alternatives=tuple(one._replace(is_barred=len(words) <= most_kept) for one, words in pairs)
        )

    return network.with_disputes(map(barred, network.disputes))


def bar_garbled_forms(network: ConfusionNetwork) -> ConfusionNetwork:
    """Rejects each alternative in which a form is garbled or lacks another's sign, unless none would be left.

    A CTC member rates its own garbled form far above a sound one, so the scores cannot judge this.
    """

    def is_garbled(word: ScoredWord, slot: Slot) -> bool:
        styles = {style_of(text, network.language) for text in word.spellings} if word.readings else None
        others = (other for alternative in slot.alternatives for other in alternative.words)
        return styles == {Style.GARBLED} or any(lacks_sign_of(word, other) for other in others)

    def barred(slot: Slot) -> Slot:
        alternatives = tuple(
            one._replace(is_barred=one.is_barred or any(is_garbled(word, slot) for word in one.words))
            for one in slot.alternatives
        )
        is_any_left = any(one.words and not one.is_barred for one in alternatives)
        return replace(slot, alternatives=alternatives) if is_any_left else slot

    return network.with_disputes(map(barred, network.disputes))


def _speech_in(source: object) -> list[Span] | None:
    return speech_spans(speech_probabilities(source)) if isinstance(source, Audio) else None


def _span_of(network: ConfusionNetwork, dispute: Slot) -> Span:
    """From the agreed word before a dispute to the one after it, by any member that times its words."""
    start, end = 0.0, float("inf")
    for member, draft in network.drafts.items():
        part = dispute.draft_parts[member]
        start = max([start, *(word.span[1] for word in draft[: part.start][-1:] if word.span)])
        end = min([end, *(word.span[0] for word in draft[part.stop :][:1] if word.span)])
    return start, end
