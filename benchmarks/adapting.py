"""What `adapt` gains on test data, and what it costs.

    python benchmarks/adapting.py CORPORA runs/english accents rules curve untranscribed interviews costs

CORPORA is as for english.py, whose saved texts are used too. A stopped run resumes. The plot is written to the run's
folder, as adapting.png.
"""

import json
import random
import time
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
import soundfile
from matplotlib.figure import Figure

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.data.audio_files import measure_frames
from fairseq_ensemble.data.manifest import Utterance, format_manifest
from fairseq_ensemble.runtime.machine import has_bfloat16
from fairseq_ensemble.support.files import file_stem
from fairseq_ensemble.support.text import words_only

import systems
from additions import texts
from english import errors_of, resampled
from english_sets import Row, english_normalizer, english_sets, manifest, manifest_of
from measuring import describe_processor, output_and_peak, print_row, run_parts, spread
from systems import texts_of

MINUTES, SETS = (2, 5, 15, 24), ("Accents", "test-other", "Interviews")


def accented_speech(corpora: Path, minutes: float) -> list[Row]:
    """Speech to learn from, with none of test's utterances or prompts.

    train.tsv shares its speakers with dev.tsv and test.tsv, and some of its utterances too. So its rows by other
    speakers than test's come first, and then dev.tsv's. Only beyond those, some 20 minutes, are test's speakers heard.
    """
    train, dev, test = (manifest(corpora / "accents" / f"{name}.tsv") for name in ("train", "dev", "test"))
    speakers, prompts = {row.speaker for row in test}, {row.text for row in test}
    rows = [row for row in dict.fromkeys(train + dev) if row.text not in prompts]
    random.Random(0).shuffle(rows)
    rows.sort(key=lambda row: (row.speaker in speakers, row not in train))
    seconds = accumulate(soundfile.info(row.audio).duration for row in rows)
    return [row for row, total in zip(rows, seconds, strict=True) if total <= 60 * minutes]


def adapted(data: Path, output: Path, *flags: str) -> Path:
    """Runs the command, unless it has been run. What it printed and cost is kept beside its folder."""
    if not (record := output.with_suffix(".json")).exists():
        started = time.perf_counter()
        printed, megabytes = output_and_peak(["adapt", data, "--output", output, "--cpu", *flags])
        minutes = (time.perf_counter() - started) / 60
        record.write_text(json.dumps({"printed": printed.decode(), "minutes": minutes, "megabytes": megabytes}))
    return output


def adapted_to_accents(corpora: Path, run: Path, minutes: int, has_texts: bool = True, precision: str = "auto") -> Path:
    name = f"accents-{minutes}{'' if has_texts else '-untranscribed'}{'' if precision == 'auto' else f'-{precision}'}"
    rows = [
        Utterance(file, file, measure_frames(file), row.text if has_texts else None, row.speaker)
        for row in accented_speech(corpora, minutes)
        for file in [str(Path(row.audio).resolve())]
    ]
    (data := run / f"{name}.tsv").write_text(format_manifest(rows))
    return adapted(data, run / name, "--precision", precision)


def decoded(folder: Path, name: str, rows: list[Row]) -> list[str]:
    """What an adapted ensemble writes for a test set."""
    saved = folder.parent / file_stem(name) / f"{folder.name}.json"
    return texts_of("ours", str(folder / "ensemble.yaml"), [row.audio for row in rows], saved)


def change(rows: list[Row], before: np.ndarray, after: np.ndarray) -> str:
    """With its 95% interval, from a bootstrap over the speakers."""
    low, high = np.percentile(resampled(rows, after) / resampled(rows, before).clip(1) - 1, [2.5, 97.5])
    return f"{after.sum() / before.sum() - 1:+.0%} [{low:+.0%}, {high:+.0%}]"


def compare(folder: Path, names: tuple[str, ...], corpora: Path, run: Path) -> None:
    print(json.loads(folder.with_suffix(".json").read_text())["printed"])
    print_row("Data", "english", "Adapted", "Change", header=True)
    for name in names:
        rows = english_sets(corpora, run, "test")[name]
        before, after = (
            errors_of(rows, each) for each in (texts("english", name, rows, run), decoded(folder, name, rows))
        )
        print_row(name, before.sum(), after.sum(), change(rows, before, after))


def rules(corpora: Path, run: Path) -> None:
    """The same members under other rules. Their weights did best on dev data, or are fitted on some here."""
    ensemble = Ensemble.load(adapted_to_accents(corpora, run, 15) / "ensemble.yaml", run, cpu=True)
    candidates = {
        "specialist": ensemble.system,
        "geometric": System(build_combiner("geometric", weights=[1, 4, 4, 13])),
        "reliable": System(build_combiner("reliable", weights=[1, 4, 2, 13])),
        "The adapted member alone": System(members=[3]),
    }
    dev, learned = english_sets(corpora, run, "dev"), accented_speech(corpora, 15)
    unseen = [row for row in dev["Accents"] if row not in learned]
    (run / "fit.tsv").write_text(manifest_of(unseen + dev["dev-other"][::7]))
    candidates["corrected_product"] = System(ensemble.fit("fit", "corrected_product"))
    print_row("Data", *candidates, header=True)
    for name in SETS[:2]:
        rows = english_sets(corpora, run, "test")[name]
        (run / f"{name}.tsv").write_text(manifest_of(rows))
        print_row(
            name, *(errors_of(rows, each).sum() for each in ensemble.decode(name, candidates).hypotheses.values())
        )


def curve(corpora: Path, run: Path) -> None:
    rows = english_sets(corpora, run, "test")["Accents"]
    written = [decoded(adapted_to_accents(corpora, run, minutes), "Accents", rows) for minutes in MINUTES]
    before, *after = (errors_of(rows, each) for each in (texts("english", "Accents", rows, run), *written))
    print_row("Minutes", "Errors", "Change", "MB while adapting", header=True)
    for minutes, errors in zip(MINUTES, after, strict=True):
        megabytes = json.loads((run / f"accents-{minutes}.json").read_text())["megabytes"]
        print_row(minutes, errors.sum(), change(rows, before, errors), f"{megabytes:.0f}")
    totals = np.array([errors.sum() for errors in after])
    ratios = [resampled(rows, errors) / resampled(rows, before) for errors in after]
    bounds = before.sum() * np.percentile(ratios, [2.5, 97.5], axis=1)
    axes = Figure(figsize=(6, 3.4), layout="constrained").subplots()
    axes.axhline(before.sum(), color="grey", linestyle="--", label="english")
    axes.errorbar(MINUTES, totals, abs(bounds - totals), marker="o", capsize=3, label="Adapted, with 95% intervals")
    axes.set(xlabel="Minutes of transcribed speech", ylabel="Word errors on the accents", xticks=(0, *MINUTES), ylim=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower left")
    axes.figure.savefig(run / "adapting.png", dpi=120)


def without_repeats(text: str) -> str:
    """Normalised, with a word or a pair of words that is said twice in a row written once."""
    words: list[str] = []
    for word, _ in groupby(english_normalizer()(text).split()):
        words.append(word)
        if len(words) >= 4 and words[-2:] == words[-4:-2]:
            del words[-2:]
    return " ".join(words)


def interviews(corpora: Path, run: Path) -> None:
    """From whole recordings and their texts. Each normaliser forgives more of the references' style than the last."""
    (data := run / "dev-interviews").mkdir(exist_ok=True)
    for row in manifest(corpora / "interviews/dev.tsv"):
        if not (link := data / Path(row.audio).name).exists():
            link.symlink_to(Path(row.audio).resolve())
        link.with_suffix(".txt").write_text(row.text)
    folder, rows = adapted(data, run / "interviews"), english_sets(corpora, run, "test")["Interviews"]
    print(json.loads(folder.with_suffix(".json").read_text())["printed"])
    written = texts("english", "Interviews", rows, run), decoded(folder, "Interviews", rows)
    print_row("Not counted", "english", "Adapted", "Change", header=True)
    for name, normalize in {
        "Case and punctuation": words_only,
        "Also fillers and spellings": english_normalizer(),
        "Also repeats": without_repeats,
    }.items():
        before, after = (errors_of(rows, each, normalize) for each in written)
        print_row(name, before.sum(), after.sum(), change(rows, before, after))


def costs(corpora: Path, run: Path) -> None:
    """Of adapting on 15 minutes, and of decoding a tenth of the accents and the meetings."""
    print(describe_processor(), end="\n\n")
    print_row("Adapting in", "Minutes", "MB", header=True)
    precisions = {"bfloat16": "auto", "float32": "float32"} if has_bfloat16() else {"float32": "auto"}
    for name, precision in precisions.items():
        record = json.loads(adapted_to_accents(corpora, run, 15, True, precision).with_suffix(".json").read_text())
        print_row(name, f"{record['minutes']:.1f}", f"{record['megabytes']:.0f}")
    test, dev = (english_sets(corpora, run, part) for part in ("test", "dev"))
    files, mine = [row.audio for row in (*test["Accents"][::10], *dev["Meetings"])], run / "accents-15/ensemble.yaml"
    rounds = [[systems.run("ours", ensemble, files) for ensemble in ("english", str(mine))] for _ in range(3)]
    print(f"\nDecoding: {spread([after.seconds / before.seconds for before, after in rounds])} times english's time,")
    print(f"and {spread([after.megabytes / before.megabytes for before, after in rounds])} times its memory.")


if __name__ == "__main__":
    PARTS = {
        "accents": lambda corpora, run: compare(adapted_to_accents(corpora, run, 15), SETS, corpora, run),
        "untranscribed": lambda corpora, run: compare(
            adapted_to_accents(corpora, run, 15, False), SETS[:1], corpora, run
        ),
    }
    run_parts(
        PARTS | {"rules": rules, "curve": curve, "interviews": interviews, "costs": costs},
        __doc__,
    )
