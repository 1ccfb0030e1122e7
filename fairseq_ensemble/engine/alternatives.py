"""What else was considered in each word's place, read from a search's decisions."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from difflib import SequenceMatcher

from ..search.hypothesis import Decision
from ..support.text import closing_marks, join_words, split_words, with_closing_marks, words_only
from .results import Alternative, Word

_LEAST_PROBABILITY = 0.01  # of one from the beam that no member wrote


def with_alternatives(words: Sequence[Word], decisions: Sequence[Decision], names: Sequence[str]) -> tuple[Word, ...]:
    """The words with their alternatives, the likeliest first. `names` are those of the rule's members."""
    found: list[dict[str, Alternative]] = [{} for _ in words]
    for decision in decisions:
        decided = split_words(decision.text_with(decision.choices[decision.chosen]))
        blocks = _matcher(decided, [word.text for word in words]).get_matching_blocks()
        places = {start + offset: first + offset for start, first, size in blocks for offset in range(size)}
        for choice in decision.choices:
            if choice.probability < _LEAST_PROBABILITY and not choice.proposers and decision.kind != "term":
                continue
            for place, text in replacements(decided, split_words(decision.text_with(choice))):
                if place in places:  # or a later step changed that word
                    known = found[places[place]].get(key := words_only(text), Alternative(text, 0.0))
                    members = dict.fromkeys([*known.members, *(names[member] for member in choice.proposers)])
                    probability = min(1.0, known.probability + choice.probability)
                    found[places[place]][key] = Alternative(known.text, probability, tuple(members))
    return tuple(
        replace(word, alternatives=tuple(sorted(some.values(), key=lambda other: -other.probability)))
        for word, some in zip(words, found, strict=True)
    )


def replacements(words: Sequence[str], others: Sequence[str]) -> Iterator[tuple[int, str]]:
    """The words that differ from the `others`, by place, each with the text that would stand there.

    That can be empty, or several words. One that was left out comes with its neighbour. Making all the replacements
    gives the other text.
    """
    texts: dict[int, list[str]] = {}
    for kind, start, stop, first, last in _matcher(words, others).get_opcodes() if words else ():
        if kind == "insert" and start < len(words):
            texts[start] = [*others[first:last], words[start]]
        elif kind == "insert":
            texts[start - 1] = [*texts.get(start - 1, others[first - 1 : first]), *others[first:last]]
        elif kind != "equal":
            for offset, place in enumerate(range(start, stop)):
                texts[place] = list(others[first:last][offset : None if place == stop - 1 else offset + 1])
    for place, text in texts.items():
        if text and place < len(words) - 1 and not closing_marks(text[-1]):
            text[-1] = with_closing_marks(text[-1], closing_marks(words[place]))
        yield place, join_words((word, len(split_words(f"a{word}")) > 1) for word in text)


def _matcher(words: Sequence[str], others: Sequence[str]) -> SequenceMatcher:
    return SequenceMatcher(None, list(map(words_only, words)), list(map(words_only, others)), autojunk=False)
