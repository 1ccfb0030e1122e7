"""The members that have a say on each recording, their drafts, and their scores for each dispute."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from ..encoded import Encoded
from ..following.reader import Ending, Prefix
from ..languages import hear_languages
from ..setup import DecodingSetup
from .alignment import Stretch, align_drafts
from .outliers import without_outliers
from .wording import Excerpt, tidied, with_wording, wordings
from .words import DraftWord, draft_words, text_of

_MOST_DOUBT_OF_ONE, _MOST_DOUBT_OF_SEVERAL = 0.1, 0.75
_WORDS_AFTER = 2  # that are scored with an alternative, so that it has to account for the whole dispute


@dataclass
class Panel:
    """One recording's drafts, aligned. Members are known by their places in the rule, and the first gives the style."""

    drafts: dict[int, list[DraftWord]]
    stretches: list[Stretch]
    set_aside: list[list[DraftWord]] = field(default_factory=list)  # outliers, which still count against agreement
    # For each dispute, by member and alternative: its best wording there, and the log-probability of that.
    scores: dict[Stretch, dict[int, list[tuple[float, Excerpt]]]] = field(default_factory=dict)

    @property
    def disputes(self) -> list[Stretch]:
        return [stretch for stretch in self.stretches if stretch.is_dispute]

    def words(self, stretch: Stretch, member: int) -> list[DraftWord]:
        """What a member wrote in a stretch."""
        return self.drafts[member][stretch.slices[member]]

    @property
    def doubt(self) -> float:
        """The share of the drafts' words that are in dispute. For a lone draft it is the share that may be wrong."""
        words = [word for draft in self.drafts.values() for word in draft]
        if len(self.drafts) == 1:
            return float(np.mean([-np.expm1(word.log_prob) for word in words])) if words else 1.0
        disputed = sum(len(self.words(dispute, member)) for dispute in self.disputes for member in self.drafts)
        return disputed / len(words) if words else 1.0

    @property
    def shows_its_language(self) -> bool:
        """Whether the drafts are too good to be in a wrong language. A detector can be misled by noise or an accent."""
        return self.doubt < (_MOST_DOUBT_OF_ONE if len(self.drafts) == 1 else _MOST_DOUBT_OF_SEVERAL)


def convene(encoded: Encoded, setup: DecodingSetup) -> list[Panel]:
    """Each recording's panel, with its disputes scored. Rules over the same members share them."""
    if (key := tuple(setup.positions)) not in encoded.panels:
        encoded.panels[key] = _convene(encoded, setup)
    return encoded.panels[key]


def _convene(encoded: Encoded, setup: DecodingSetup) -> list[Panel]:
    rows = list(range(len(encoded.sources)))
    regular = [place for place, position in enumerate(setup.positions) if position not in setup.on_demand]
    sittings = dict.fromkeys(regular, (encoded, rows))
    drafts: list[dict[int, list[DraftWord]]] = [{} for _ in rows]
    for place in regular:
        for by_member, words in zip(drafts, draft_words(encoded, setup.positions[place]), strict=True):
            by_member[place] = words
    panels = [_panel(encoded, setup, row, drafts[row]) for row in rows]
    heard = (row for row in rows if setup.on_demand and row not in encoded.sources.empty)
    doubtful = [row for row in heard if _needs_more(encoded, setup, row, panels[row], len(regular))]
    if doubtful:
        more = encoded.encode_rows(setup.on_demand, doubtful)
        hear_languages(encoded, more, doubtful, {row for row in doubtful if panels[row].shows_its_language})
        for position in setup.on_demand:
            sittings[place := setup.positions.index(position)] = more, doubtful
            for row, words in zip(doubtful, draft_words(more, position), strict=True):
                drafts[row][place] = words
        for row in doubtful:
            panels[row] = _panel(encoded, setup, row, drafts[row])
    for place, (source, its_rows) in sittings.items():
        _score(source, setup, place, [panels[row] for row in its_rows])
    return panels


def _needs_more(encoded: Encoded, setup: DecodingSetup, row: int, panel: Panel, asked: int) -> bool:
    """Whether the members that were asked leave doubt, lack the language, or come down to one suspect draft."""
    is_known = any(setup.members[place].spec.knows(encoded.language_of(row)) for place in panel.drafts)
    is_unchecked = len(panel.drafts) == 1 < asked and (bool(panel.set_aside) or not panel.shows_its_language)
    return panel.doubt >= setup.options.doubt or is_unchecked or not is_known


def _panel(encoded: Encoded, setup: DecodingSetup, row: int, drafts: dict[int, list[DraftWord]]) -> Panel:
    knowing = [place for place in drafts if setup.members[place].spec.knows(encoded.language_of(row))] or list(drafts)
    by_style = sorted(
        knowing, key=lambda at: (not setup.members[at].token_set.is_cased, setup.positions[at] in setup.on_demand)
    )
    kept = without_outliers({place: [] if row in encoded.sources.empty else drafts[place] for place in by_style})
    return Panel(kept, align_drafts(kept, setup.normalize), [drafts[place] for place in knowing if place not in kept])


def _score(encoded: Encoded, setup: DecodingSetup, member: int, panels: Sequence[Panel]) -> None:
    """Has one member score every alternative, within its own draft and in its own way of writing."""
    asked = [
        (
            row,
            panel,
            dispute,
            [list(_wordings(setup, panel, dispute, member, writers)) for writers in dispute.alternatives],
        )
        for row, panel in enumerate(panels)
        if member in panel.drafts
        for dispute in panel.disputes
    ]
    if not asked:
        return
    reader = encoded.reader(setup.positions[member], setup.members[member].token_set)
    starts = {row: reader.start(row).words for row in {row for row, *_ in asked}}
    prefixes = []
    for row, panel, dispute, by_alternative in asked:
        draft, part = panel.drafts[member], dispute.slices[member]
        # Were it any shorter, a text without a repeat would be the start of the text with it, and could never lose.
        stop = part.stop + _WORDS_AFTER + max(len(panel.words(dispute, writer)) for writer in dispute.slices)
        ending = Ending.TEXT if stop > len(draft) else Ending.OPEN
        for guest, way in chain(*by_alternative):
            text = text_of(with_wording(draft[:stop], part, way, guest))
            prefixes.append((Prefix(starts[row], text.encode()), ending))
    readings = iter(reader.read(prefixes, frees_memory=True))
    for _, panel, dispute, by_alternative in asked:
        scores = panel.scores.setdefault(dispute, {}).setdefault(member, [])
        for ways in by_alternative:
            totals = [next(readings).total for _ in ways]
            as_said = (place for place, (guest, _) in enumerate(ways) if guest is ways[0][0])
            scores.append((max(totals), ways[max(as_said, key=totals.__getitem__)][1]))


def _wordings(
    setup: DecodingSetup, panel: Panel, dispute: Stretch, member: int, writers: list[int]
) -> Iterator[tuple[list[DraftWord], Excerpt]]:
    """An alternative's words in each wording that the member might give them, and then the same tidied."""
    host = Excerpt.of(panel.drafts[member], dispute.slices[member])
    if member in writers:
        yield panel.words(dispute, member), host
        return
    said, guest = panel.words(dispute, writers[0]), Excerpt.of(panel.drafts[writers[0]], dispute.slices[writers[0]])
    is_cased = setup.members[writers[0]].token_set.is_cased
    for words in (said, *tidied(said, setup.normalize)):
        for way in wordings(host, guest._replace(words=tuple(word.text for word in words)), is_cased):
            yield words, way
