"""A transcript in paragraphs, as plain text or as a Word document, and which of its words a reader should check."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import TYPE_CHECKING

import regex

from ..support.text import closing_marks, ends_sentence, is_hesitation, join_words

if TYPE_CHECKING:  # so that listing the formats loads no library
    from ..engine.results import Word

# A word is marked if its confidence is below the first, or an alternative is above the second. These mark just under
# a tenth of read speech.
_DOUBTFUL_BELOW, _LIKELY_ALTERNATIVE = 0.955, 0.01
_PAUSE_SECONDS, _LONG_PAUSE_SECONDS = 1.0, 3.0  # which start a paragraph after a sentence, and where none is marked
_PARAGRAPH_WORDS = 100  # after this many, the next sentence starts a paragraph even without a pause
_NOT_IN_XML = regex.compile(r"[\x00-\x1f\p{Surrogate}\ufffe\uffff]")


def is_doubtful(word: "Word") -> bool:
    """Whether a word is worth checking. A hesitation is not, unless it may have been a word."""
    alternatives = (*word.alternatives, *word.phrase_alternatives)
    if is_hesitation(word.text) and not alternatives:
        return False
    is_unsure = word.confidence < _DOUBTFUL_BELOW or not word.agreement  # no member wrote it, as with a term
    return is_unsure or any(alternative.probability >= _LIKELY_ALTERNATIVE for alternative in alternatives)


def paragraph_starts(words: Sequence["Word"]) -> Iterator[int]:
    """The indices of the words that begin a paragraph: at a pause, at another channel, or when one grows long."""
    start, has_sentences = 0, any(closing_marks(word.text) for word in words)
    for index, (before, word) in enumerate(zip([*words[:1], *words], words, strict=False)):
        pause, length = word.span[0] - before.span[1], index - start
        is_due = pause >= _PAUSE_SECONDS or length >= _PARAGRAPH_WORDS
        is_long_pause = pause >= _LONG_PAUSE_SECONDS and not (has_sentences and word.text[:1].islower())
        is_overdue = is_long_pause or length >= 2 * _PARAGRAPH_WORDS or word.channel != before.channel
        if not index or is_overdue or (is_due and ends_sentence(before.text, word.text)):
            start = index
            yield index


def _paragraphs_of(words: Sequence["Word"]) -> Iterator[Sequence["Word"]]:
    return (words[start:stop] for start, stop in pairwise([*paragraph_starts(words), len(words)]))


def _channel_label(word: "Word") -> str:
    return f"[Channel {word.channel}] " if word.channel else ""


def as_paragraphs(words: Sequence["Word"]) -> str:
    """Plain text, with an empty line between paragraphs."""
    paragraphs = (
        _channel_label(paragraph[0]) + join_words((word.text, word.attached) for word in paragraph)
        for paragraph in _paragraphs_of(words)
    )
    return "\n\n".join(paragraphs) + "\n"


def as_docx(words: Sequence["Word"], title: str) -> bytes:
    """A Word document. Its labels are in brackets, so that its reader leaves them out however they are restyled."""
    import docx
    from docx.enum.text import WD_COLOR_INDEX
    from docx.shared import RGBColor

    document, title = docx.Document(), _NOT_IN_XML.sub("\ufffd", title)
    properties = document.core_properties
    properties.title, properties.author, properties.comments = title[:255], "", ""
    document.sections[0].header.paragraphs[0].text = title  # in the body it would be read back as speech
    for paragraph_words in _paragraphs_of(words):
        paragraph, first = document.add_paragraph(), paragraph_words[0]
        minutes, seconds = divmod(int(first.span[0]), 60)
        label = paragraph.add_run(f"[{minutes // 60:02}:{minutes % 60:02}:{seconds:02}] {_channel_label(first)}")
        label.font.color.rgb = RGBColor(0x59, 0x63, 0x6F)
        for index, (is_marked, group) in enumerate(groupby(paragraph_words, is_doubtful)):
            run_words = list(group)
            if index and not run_words[0].attached:
                paragraph.add_run(" ")
            run = paragraph.add_run(
                _NOT_IN_XML.sub("\ufffd", join_words((one.text, one.attached) for one in run_words))
            )
            run.font.highlight_color = WD_COLOR_INDEX.YELLOW if is_marked else None
    document.save(content := io.BytesIO())
    return content.getvalue()
