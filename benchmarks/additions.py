"""What views, a language model and outside systems add, on test data.

    python benchmarks/additions.py CORPORA runs/english views best costs proposals turbo

CORPORA is as for english.py, whose saved texts are used too. `turbo` needs faster-whisper. A stopped run resumes.
"""

import random
from pathlib import Path

import numpy as np

from fairseq_ensemble import Combiner
from fairseq_ensemble.analysis.rover import rover
from fairseq_ensemble.support.files import file_stem, json_lines

import systems
from english import english_words, errors_of, resampled
from english_sets import Row, english_normalizer, english_sets
from measuring import describe_processor, print_row, run_parts
from systems import GRANITE, GRANITE_VIEWS, PARAKEET, converted, texts_of

ALONE = {"precision": "int8", "search": "consensus", "normalizer": "english"}
THREE_SPEEDS = ":".join([GRANITE, *GRANITE_VIEWS])
TURBO = "openai/whisper-large-v3-turbo"


class WithOutsideVote(Combiner):
    """The geometric mean, and one nat more for what the outside system wrote."""

    takes_weights = takes_context = True

    def forward(self, log_probs, context):
        scores = (self.member_weights(log_probs) * log_probs).sum(0)
        for row, dispute in enumerate(context.disputes):
            for column, alternative in enumerate(dispute.alternatives):
                scores[row, column] += any(name.startswith("with-") for name in alternative.proposers)
        return scores


def texts(system: str, name: str, rows: list[Row], run: Path) -> list[str]:
    """One of the systems that are compared, on the test set of this name."""
    if system == "english":
        return [" ".join(word["text"] for word in words) for words in english_words(name, rows, run)]
    members = {"Granite": GRANITE, "Parakeet": PARAKEET, "Three speeds": THREE_SPEEDS}.get(system)
    files, saved = [row.audio for row in rows], run / file_stem(name) / f"ours-{file_stem(system)}.json"
    return texts_of("ours", members or system, files, saved, **(ALONE if members else {}))


def compare(baseline: str, system: str, corpora: Path, run: Path) -> None:
    """Word errors in each set and in all. The interval is from a bootstrap over each set's speakers."""
    print_row("Data", baseline, system, "Change", header=True)
    totals, draws = np.zeros(2, int), []
    for name, rows in english_sets(corpora, run, "test").items():
        errors = [errors_of(rows, texts(each, name, rows, run)) for each in (baseline, system)]
        before, after = counts = np.sum(errors, 1)
        print_row(name, before, after, f"{after / before - 1:+.0%}")
        totals += counts
        draws.append([resampled(rows, by_row) for by_row in errors])
    before, after = np.sum(draws, 0)
    low, high = np.percentile(after / before - 1, [2.5, 97.5])
    print_row("All", *totals, f"{totals[1] / totals[0] - 1:+.1%} [{low:+.1%}, {high:+.1%}]")


def costs(corpora: Path, run: Path) -> None:
    """Time and peak memory, on a twentieth of the accents and of test-other, and on the meetings."""
    test, dev = (english_sets(corpora, run, part) for part in ("test", "dev"))
    files = [row.audio for row in (*test["Accents"][::20], *test["test-other"][::20], *dev["Meetings"])]
    print(describe_processor(), end="\n\n")
    print_row("System", "Against", "Time", "Memory", header=True)
    for names, members, flags in (
        (("Granite", "Three speeds"), (GRANITE, THREE_SPEEDS), ALONE),
        (("english", "english-best"), ("english", "english-best"), {}),
    ):
        before, after = (systems.run("ours", each, files, **flags) for each in members)
        memory = f"{after.megabytes / before.megabytes:.2f} ({after.megabytes:.0f} MB)"
        print_row(*reversed(names), f"{after.seconds / before.seconds:.2f}", memory)


def with_proposals(rows: list[Row], proposed: list[str], saved: Path, **flags: object) -> list[str]:
    """What `english` writes with these texts as `--propose`."""
    file = saved.with_suffix(".jsonl")
    file.write_text(json_lines({"id": row.audio, "text": text} for row, text in zip(rows, proposed, strict=True)))
    return texts_of("ours", "english", [row.audio for row in rows], saved, propose=str(file), **flags)


def proposals(corpora: Path, run: Path) -> None:
    """The best and the worst that an outside system could be, in noise."""
    print_row("Data", "english", "With the references", "With their words shuffled", "With another's", header=True)
    shuffle, totals = random.Random(0).sample, np.zeros(4, int)
    for name, rows in english_sets(corpora, run, "test").items():
        if "noise" in name:
            truth, written = [row.text for row in rows], [texts("english", name, rows, run)]
            shuffled = [" ".join(shuffle(words, len(words))) for words in map(str.split, truth)]
            for kind, proposed in {"references": truth, "shuffled": shuffled, "others": truth[1:] + truth[:1]}.items():
                written.append(with_proposals(rows, proposed, run / file_stem(name) / f"with-{kind}.json"))
            print_row(name, *(counts := [errors_of(rows, each).sum() for each in written]))
            totals += counts
    print_row("All", totals[0], *(f"{count} ({count / totals[0] - 1:+.1%})" for count in totals[1:]))


def turbo(corpora: Path, run: Path) -> None:
    """Whisper turbo runs in faster-whisper, and gives one text with no times for each interview."""
    rows, folder = english_sets(corpora, run, "test")["Interviews"], run / "Interviews"
    flags = {"beam_size": 1, "without_timestamps": False, "condition_on_previous_text": False}
    theirs = texts_of("peer", converted(TURBO, run), [row.audio for row in rows], folder / "turbo.json", **flags)
    written = {name: texts(name, "Interviews", rows, run) for name in ("Parakeet", "Granite")} | {"Turbo": theirs}
    # ROVER's ties go to the first, so it is given the best order, and normalised words.
    in_order = sorted(written.values(), key=lambda each: errors_of(rows, each).sum())
    written["ROVER of the three"] = [rover(list(map(english_normalizer(), row))) for row in zip(*in_order, strict=True)]
    written["english"] = texts("english", "Interviews", rows, run)
    written["english with Turbo's"] = with_proposals(rows, theirs, folder / "with-turbo.json")
    vote = {"combiner": f"{__file__}:WithOutsideVote", "combiner_weights": [1, 4, 8]}
    written["With a vote for them"] = with_proposals(rows, theirs, folder / "with-turbo-vote.json", **vote)
    print_row(*written, header=True)
    print_row(*(errors_of(rows, each).sum() for each in written.values()))


if __name__ == "__main__":
    PARTS = {
        "views": lambda corpora, run: compare("Granite", "Three speeds", corpora, run),
        "best": lambda corpora, run: compare("english", "english-best", corpora, run),
    }
    run_parts(PARTS | {"costs": costs, "proposals": proposals, "turbo": turbo}, __doc__)
