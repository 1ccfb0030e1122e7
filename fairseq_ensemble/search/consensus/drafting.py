"""From the members' encoder output to a confusion network for each recording, before anything is scored."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from rapidfuzz.distance import LCSseq

from ...combiners import build_combiner
from ...features import Audio
from ...features.voice import Span, speech_probabilities, speech_spans
from ...members.languages import language_code
from ...support.errors import EnsembleError
from ...support.text import with_closing_marks
from ..beam.search import search
from ..drafts import best_paths_of, drafts_of
from ..encoded import Encoded
from ..languages import is_in_another_script, update_languages
from ..setup import DecodingSetup
from ..sources import Sources
from ..words import Words, as_words, nats_per_letter
from .barring import bar_garbled_forms, bar_omissions
from .network import ConfusionNetwork, Drafts, align_drafts
from .outside import add_outside_text
from .written_forms import Style, has_written_forms, style_of, with_whole_forms

# Drafts with a smaller `disputed_share` than this are too good to be in a wrong language.
_MOST_DISPUTED_OF_ONE, _MOST_DISPUTED_OF_SEVERAL = 0.1, 0.75
# Two drafts are unrelated if they share at most the first of these shares of the shorter one's words. They agree if
# they share at least the second.
_UNRELATED_SHARE, _RELATED_SHARE = 0.25, 0.5
# An unrelated draft is an outlier if it is this unsure, and also this many times as unsure as the surest other one.
_OUTLIER_NATS_A_LETTER, _TIMES_AS_UNSURE = 0.15, 3.0
_FEWEST_WORDS_TO_OUTVOTE = 3  # in two drafts that agree. Shorter ones can agree by chance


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
            for row, words in zip(encoding.rows, draft_words(encoding.encoded, setup, position), strict=True):
                drafts[row][member] = words

    add_drafts([position for position in setup.positions if position not in setup.on_demand], Encoding(encoded, rows))
    # A model's views mostly agree, which is no sign that it is right. So one draft of each model is compared here.
    networks = [_network_of(encoded, setup, row, _first_of_each_model(setup, drafts[row])) for row in rows]
    audible = [row for row in rows if setup.on_demand and row not in encoded.sources.empty]
    doubtful = [row for row in audible if _needs_more_drafts(setup, networks[row], encoded.language_of(row))]
    if doubtful:
        more = encoded.encode_rows(setup.on_demand, doubtful)
        proven = {row for row in doubtful if _proves_language(setup, networks[row], encoded.language_of(row))}
        update_languages(encoded, more, doubtful, proven, setup.expected_language)
        on_demand = Encoding(more, doubtful)
        encodings = dict.fromkeys(map(setup.positions.index, setup.on_demand), on_demand)
        add_drafts(setup.on_demand, on_demand)
    for row in rows if setup.has_views else doubtful:
        networks[row] = _network_of(encoded, setup, row, drafts[row])
    speech = (cache(partial(_speech_in, source)) for source in encoded.sources.items)
    networks = list(map(partial(bar_omissions, setup.normalize), networks, speech))
    networks = [_with_outside_texts(encoded.sources, setup, row, bar_garbled_forms(networks[row])) for row in rows]
    return NetworkBatch(networks, encodings)


def _with_outside_texts(
    sources: Sources, setup: DecodingSetup, row: int, network: ConfusionNetwork
) -> ConfusionNetwork:
    audio, origin = sources.items[row], sources.origin_of(row)
    network = replace(network, origin=origin, seconds=int(sources.lengths[row]) / 100)
    for writer, system in enumerate(() if row in sources.empty else setup.outside_systems, len(setup.members)):
        if not isinstance(audio, Audio):
            raise EnsembleError(f"{origin.file} holds stored features, and --propose needs the recording.")
        network = add_outside_text(network, writer, system.text_for(audio, origin), setup.normalize, setup.token_sets)
    return network


def draft_words(encoded: Encoded, setup: DecodingSetup, position: int) -> list[Words]:
    """One member's draft of each recording.

    In noise, a decoder's greedy text is much worse than the one that it writes alone. So a member that it leads would
    seem to do harm, and a leader drafts with its beam.
    """
    part = encoded.part_of(position)
    token_set = part.members[0].token_set
    paths, is_leading = best_paths_of(part), position == setup.leader and position not in setup.on_demand
    if paths is None and is_leading and (setup.followers or setup.has_views) and setup.is_consensus:
        found = search(encoded.select([position]), DecodingSetup(part.members, [0], build_combiner(), setup.options))
        return [as_words(token_set, best.tokens.tolist()[:-1], best.token_scores.tolist()) for best, *_ in found]
    if paths is None:
        return [as_words(token_set, draft.tokens, draft.log_probs) for draft in drafts_of(encoded, position)]
    view, drafts = part.members[0].spec.view, []
    for path, seconds in zip(paths[0], (encoded.sources.lengths / 100).tolist(), strict=True):
        heard = path.written.spans * view.heard_seconds(seconds) / max(1, path.written.frames)
        drafts.append(as_words(token_set, path.tokens, path.log_probs, view.original_seconds(heard)))
    return drafts


def _network_of(encoded: Encoded, setup: DecodingSetup, row: int, drafts: Drafts) -> ConfusionNetwork:
    """Aligns the drafts of the members that know the language. A member with case gives the backbone, if one can."""

    def backbone_rank(member: int) -> tuple[bool, bool, int]:
        return not setup.members[member].token_set.is_cased, setup.positions[member] in setup.on_demand, member

    voters = [member for member in drafts if setup.members[member].spec.knows(encoded.language_of(row))] or list(drafts)
    is_empty = row in encoded.sources.empty
    language = setup.token_set.language or encoded.language_of(row) or setup.expected_language
    in_script = [member for member in voters if not is_in_another_script(drafts[member], language)] or voters
    kept: dict[int, Words] = {}
    for model in set(setup.models):  # a view is first compared with its model's others, so that they outvote no model
        views = [member for member in in_script if setup.models[member] == model]
        kept |= without_outliers({member: () if is_empty else drafts[member] for member in views})
    kept = {member: kept[member] for member in sorted(kept, key=backbone_rank)}
    kept_models = {setup.models[member] for member in without_outliers(_first_of_each_model(setup, kept))}
    kept = {member: words for member, words in kept.items() if setup.models[member] in kept_models}
    outliers = {member: drafts[member] for member in voters if setup.models[member] not in kept_models}
    language = language_code(language or "en") or ""
    if has_written_forms(setup.token_sets):
        kept = {member: with_whole_forms(words, language) for member, words in kept.items()}
    set_aside = list(_first_of_each_model(setup, outliers).values())
    return align_drafts(kept, setup.normalize, set_aside, language, setup.models)


def _first_of_each_model(setup: DecodingSetup, drafts: Drafts) -> Drafts:
    firsts = {setup.models[member]: member for member in reversed(list(drafts))}
    return {member: words for member, words in drafts.items() if member in firsts.values()}


def _proves_language(setup: DecodingSetup, network: ConfusionNetwork, language: str | None) -> bool:
    """Whether the drafts outweigh a detector of languages, which noise or an accent can mislead.

    One draft alone cannot prove another language than the expected one.
    """
    if len(network.drafts) == 1:
        is_expected = setup.expected_language is None or language in (None, setup.expected_language)
        (draft,) = network.drafts.values()
        # A draft that was set aside for some letters of another script still vouches for the words that it shares.
        is_seconded = any(
            draft and other and _shared_words(draft, other) > _UNRELATED_SHARE for other in network.outliers
        )
        return is_expected and (is_seconded or network.disputed_share < _MOST_DISPUTED_OF_ONE)
    return network.disputed_share < (_MOST_DISPUTED_OF_SEVERAL if language else setup.options.doubt)


def _needs_more_drafts(setup: DecodingSetup, network: ConfusionNetwork, language: str | None) -> bool:
    """Whether the regular members dispute too much, lack the language, or come down to one suspect draft."""
    is_known = any(setup.members[member].spec.knows(language) for member in network.drafts)
    models = dict(zip(setup.positions, setup.models, strict=True))
    is_lone = len(network.drafts) == 1 < len({models[position] for position in models.keys() - setup.on_demand})
    is_suspect = is_lone and (bool(network.outliers) or not _proves_language(setup, network, language))
    return network.disputed_share >= setup.options.doubt or is_suspect or not is_known or has_unsettled_form(network)


def has_unsettled_form(network: ConfusionNetwork) -> bool:
    """Whether a form with digits or symbols is in dispute, or only some of the drafts garbled one."""
    for slot in network.slots:
        words = (word for member, part in slot.draft_parts.items() for word in network.drafts[member][part])
        texts = {with_closing_marks(word.text, "") for word in words if word.readings}
        styles, is_disputed = {style_of(text, network.language) for text in texts}, len(slot.alternatives) > 1
        if (is_disputed and styles - {Style.WORDS}) or (Style.GARBLED in styles and len(texts) > 1):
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


def _speech_in(source: object) -> list[Span] | None:
    return speech_spans(speech_probabilities(source)) if isinstance(source, Audio) else None
