"""What helps a person to finish `english`'s transcripts: terms, marked words, `align` and word times.

    pip install pocketsphinx
    python benchmarks/review.py CORPORA runs/english terms unsaid cost marks align memory starts

CORPORA is as for english.py, with cmudict too. pocketsphinx is the forced aligner. A stopped run resumes.
"""

import gzip
import json
import re
from collections import Counter
from difflib import SequenceMatcher
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein
from transformers import AutoTokenizer

from fairseq_ensemble import Ensemble
from fairseq_ensemble.ensemble import Alternative, Word
from fairseq_ensemble.recordings.given_text import timed_text
from fairseq_ensemble.recordings.paragraphs import is_doubtful
from fairseq_ensemble.support.text import words_only

from english import english_words, errors_of
from english_sets import (
    RATE,
    Row,
    english_normalizer,
    english_sets,
    joined,
    long_recording,
    longest_chapter,
    samples_of,
    write_m4a,
)
from measuring import output_and_peak, print_row, run_parts, seconds_of, spread
from systems import GRANITE, WHISPER, texts_of

LONG_WORD, TIMED_UTTERANCES, MANY_TERMS, UNSAID_TERMS = 7, 40, 10_000, 100
ACRONYMS = (
    "AI API ATM BBC CEO CIA CPU DNA EU FAQ FBI GDP GPS HR IBM IOU IQ LED NASA NATO NHS OS PDF PR RAM SAT SEO SOS SQL "
    "UK UN URL USB VAT VIP VPN"
)
NAMES = (
    "Adam Alice Amy Andy Anna Ben Carl Dan Dean Ellen Emma Eve Hugh Ian Jane Joe Kate Ken Lee Leo Lily Luke Mia Neil "
    "Nick Noah Owen Pam Paul Ray Rose Sam Sue Tim Tom Wayne"
)
COMMON_WORDS = (
    "apple bank bell boat brain bread chain chair cloud coast desk field fleet garden glass horse house lake lamp "
    "market paint paper plane rain river sheet Slack snow stone Stripe table Teams train wheel window yard"
)


def term_lists(corpora: Path, rows: list[Row], unsaid_count: int | None = None) -> tuple[list[str], list[str]]:
    """The references' rare words, and as many of CMUdict's that they lack. A rare word is no token of Whisper's."""
    tokens, said = (
        AutoTokenizer.from_pretrained(WHISPER).get_vocab(),
        {word for row in rows for word in row.text.lower().split()},
    )
    with gzip.open(corpora / "cmudict/cmudict.dict.gz", "rt") as file:
        listed = {line.split()[0] for line in file}

    def rare(words: set[str]) -> list[str]:
        return sorted(
            word for word in words if word.isalpha() and not tokens.keys() & {f"\u0120{word}", f"\u0120{word.title()}"}
        )

    return rare(said), np.random.default_rng(0).choice(
        rare(listed - said), unsaid_count or len(rare(said)), False
    ).tolist()


def missed(rows: list[Row], texts: list[str], wanted: list[str]) -> Counter:
    """How often each row's text lacks each term."""
    keys = set(map(english_normalizer(), wanted))
    by_row = (
        [Counter(english_normalizer()(text).split()) for text in (row.text, text)]
        for row, text in zip(rows, texts, strict=True)
    )
    return Counter(
        {
            (at, word): count
            for at, (true, found) in enumerate(by_row)
            for word, count in (true - found).items()
            if word in keys
        }
    )


def terms(corpora: Path, run: Path) -> None:
    rows = english_sets(corpora, run, "test")["test-other"]
    (rare, unsaid), files = term_lists(corpora, rows), [row.audio for row in rows]
    plain = [" ".join(word["text"] for word in words) for words in english_words("test-other", rows, run)]
    print_row("Terms", "Word errors", "Rare words missed", "Of those missed with no terms, won back", header=True)
    print_row("None", errors_of(rows, plain).sum(), (before := missed(rows, plain, rare)).total(), "")
    for name, listed in (("rare words, and as many unsaid", rare + unsaid), ("unsaid", unsaid)):
        texts = texts_of("ours", "english", files, run / "test-other" / f"{len(listed)}-terms.json", terms=listed)
        after = missed(rows, texts, rare)
        print_row(f"{len(listed)}: {name}", errors_of(rows, texts).sum(), after.total(), (before - after).total())


def unsaid_terms(rows: list[Row]) -> list[str]:
    """A hundred that the rows lack: a third each of short acronyms, first names and common words."""
    said = {word for row in rows for word in words_only(row.text).split()}
    kinds = [[term for term in terms.split() if term.lower() not in said] for terms in (ACRONYMS, NAMES, COMMON_WORDS)]
    in_turn = [term for some in zip(*kinds, strict=False) for term in some]
    return ["IT", "US", "WHO", *in_turn][:UNSAID_TERMS]  # the first three are said only as "it", "us" and "who"


def unsaid(corpora: Path, run: Path) -> None:
    rows = english_sets(corpora, run, "test")["Interviews"]
    plain = [[word["text"] for word in words] for words in english_words("Interviews", rows, run)]
    files, saved = [row.audio for row in rows], run / "Interviews" / "unsaid-terms.json"
    changed = 0
    for before, text in zip(plain, texts_of("ours", "english", files, saved, terms=unsaid_terms(rows)), strict=True):
        for edit in Levenshtein.opcodes(before, after := text.split()):
            if edit.tag != "equal":
                old, new = before[edit.src_start : edit.src_end], after[edit.dest_start : edit.dest_end]
                changed += max(len(old), len(new))
                print(*old, "->", *new)
    print(f"{UNSAID_TERMS} terms that are never said change {changed} of {sum(map(len, plain))} words")


def cost(corpora: Path, run: Path) -> None:
    rows, ensemble = english_sets(corpora, run, "test")["test-other"], Ensemble.load("english", cpu=True)
    listed, ratios = term_lists(corpora, rows, MANY_TERMS)[1], []
    ensemble.transcribe(rows[0].audio, terms=listed)  # loads the kernels
    for files in ([row.audio for row in rows[at::24]] for at in range(3)):
        seconds = [
            seconds_of(lambda files=files, given=given: ensemble.transcribe(files, terms=given))
            for given in (None, listed)
        ]
        ratios.append(seconds[1] / seconds[0])
    print(f"{MANY_TERMS} terms take {spread(ratios)} times as long as none")


def review_counts(row: Row, words: list[Word]) -> np.ndarray:
    """The words, the marked ones, the errors, those at a marked word, and those that an alternative mends.

    A word that was left out is found if either neighbour is marked.
    """
    normalize, true = english_normalizer(), english_normalizer()(row.text).split()
    texts, marks = [word.text for word in words], list(map(is_doubtful, words))
    written = normalize(" ".join(texts)).split()
    owners, plain = [], [(part, at) for at, text in enumerate(texts) for part in normalize(text).split()]
    for _, start, stop, first, last in SequenceMatcher(None, written, [part for part, _ in plain], False).get_opcodes():
        owners += [
            plain[min(first + offset, max(first, last - 1), len(plain) - 1)][1] for offset in range(stop - start)
        ]
    edits = Levenshtein.editops(written, true)
    found = sum(
        any(marks[at] for at in owners[max(0, place - (kind == "insert")) : place + 1]) for kind, place, _ in edits
    )
    left = len(edits)
    for at, word in enumerate(words):
        for other in (*word.alternatives, *word.phrase_alternatives):
            changed = [*texts[:at], other.text, *[""] * (other.words - 1), *texts[at + other.words :]]
            if (count := Levenshtein.distance(normalize(" ".join(changed)).split(), true)) < left:
                texts, left = changed, count
    return np.array([len(words), sum(marks), len(edits), found, len(edits) - left])


def as_word(fields: dict) -> Word:
    lists = ("alternatives", "phrase_alternatives")
    return Word(**fields | {name: tuple(Alternative(**other) for other in fields[name]) for name in lists})


def marks(corpora: Path, run: Path) -> None:
    print_row("Data", "Words marked", "Errors", "At a marked word", "Mended by an alternative", header=True)
    for name in ("test-other", "Interviews"):
        rows = english_sets(corpora, run, "test")[name]
        by_row = zip(rows, english_words(name, rows, run), strict=True)
        words, marked, errors, found, mended = sum(review_counts(row, list(map(as_word, some))) for row, some in by_row)
        print_row(name, f"{marked / words:.1%}", errors, f"{found / errors:.0%}", f"{mended / errors:.0%}")


def align(corpora: Path, run: Path) -> None:
    """The chapter's utterances are joined with no pause, and its text has no punctuation and no line breaks."""
    rows, ensemble = longest_chapter(corpora), Ensemble.load("english")
    kept = [row for at, row in enumerate(rows) if at % 10 != 5]
    print_row("Removed from", "Words inside their own utterances", "Of the unsaid words, marked", header=True)
    for recorded, trials in ((rows, {"Neither": rows, "The text": kept}), (kept, {"The audio": rows})):
        samples, spans = joined(recorded, 0)
        (heard,), span_of = ensemble.transcribe(samples, RATE), dict(zip(recorded, spans, strict=True))
        for name, typed in trials.items():
            words = timed_text(" ".join(row.text for row in typed), heard, name).words
            pairs = list(zip(words, (span_of.get(row) for row in typed for _ in row.text.split()), strict=True))
            inside = [
                word.said and span[0] <= word.start and word.end <= span[1] for word, span in pairs if span is not None
            ]
            unsaid = [not word.said for word, span in pairs if span is None]
            print_row(
                name, f"{np.mean(inside):.2%} of {len(inside)}", f"{sum(unsaid)} of {len(unsaid)}" if unsaid else ""
            )


def memory(corpora: Path, run: Path) -> None:
    print_row("Minutes", "Words inside their own utterances", "Peak MB of `align`", header=True)
    for minutes in (10, 60):
        file, rows, spans = long_recording(corpora, minutes, run)
        (text := file.with_suffix(".txt")).write_text("\n".join(row.text for row in rows))
        printed, peak = output_and_peak(["align", file, text, "--path", GRANITE, "--precision", "auto", "--beam", 1])
        words = json.loads(printed)["words"]
        by_word = np.repeat(spans, [len(row.text.split()) for row in rows], 0)
        inside = [
            word["said"] and start <= word["start"] and word["end"] <= end
            for word, (start, end) in zip(words, by_word, strict=True)
        ]
        print_row(minutes, f"{np.mean(inside):.2%}", f"{peak:.0f}")


def forced_starts(rows: list[Row], spans: np.ndarray) -> list[tuple[str, float]]:
    """Less the utterances with a word that its dictionary lacks."""
    from pocketsphinx import Decoder

    decoder, found = Decoder(samprate=RATE, lm=None, loglevel="FATAL"), []
    for row, (start, _) in zip(rows, spans, strict=True):
        if all(map(decoder.lookup_word, row.text.lower().split())):
            decoder.set_align_text(row.text.lower())
            decoder.start_utt()
            decoder.process_raw((32767 * samples_of(row.audio)).astype(np.int16).tobytes(), full_utt=True)
            decoder.end_utt()
            found += [(re.sub(r"\(.*", "", part.word), start + part.start_frame / 100) for part in decoder.seg() or ()]
    return [word for word in found if word[0][0].isalpha()]


def starts(corpora: Path, run: Path) -> None:
    rows = english_sets(corpora, run, "test")["test-other"]
    rows, ensemble = rows[:: len(rows) // TIMED_UTTERANCES][:TIMED_UTTERANCES], Ensemble.load("english")
    forced = forced_starts(rows, (whole := joined(rows, 0.5))[1])
    soundfile.write(run / "timed.wav", whole[0], RATE)
    write_m4a(run / "timed.m4a", whole[0])
    print_row("File", "Words", "Their number", "Median error of the start, s", "Median lateness, s", header=True)
    for file, result in ensemble.stream([run / "timed.wav", run / "timed.m4a"]):
        matcher = SequenceMatcher(
            None, [word for word, _ in forced], [words_only(word.text) for word in result.words], False
        )
        pairs = [
            (forced[a + at], result.words[b + at]) for a, b, size in matcher.get_matching_blocks() for at in range(size)
        ]
        for name, is_long in (("Short", False), (f"Of {LONG_WORD} letters or more", True)):
            late = np.array(
                [word.start - start for (text, start), word in pairs if (len(text) >= LONG_WORD) == is_long]
            )
            print_row(file.suffix, name, len(late), f"{np.median(abs(late)):.3f}", f"{np.median(late):+.3f}")


if __name__ == "__main__":
    PARTS = {part.__name__: part for part in (terms, unsaid, cost, marks, align, memory, starts)}
    run_parts(PARTS, __doc__)
