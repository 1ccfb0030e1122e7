"""The built-in ensembles against their members alone, on test data.

    python benchmarks/english.py CORPORA runs/english errors confidence languages scripts pair strangers stepwise
    python benchmarks/english.py CORPORA runs/english failing search

CORPORA holds interviews, accents, languages, librispeech/LibriSpeech, common-voice/en and noise. A stopped run resumes.
"""

import time
from collections import Counter
from functools import cache
from itertools import product
from pathlib import Path
from unittest import mock

import numpy as np
import regex
import transformers

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.analysis import count_errors
from fairseq_ensemble.analysis.normalizers import Normalizer, build_normalizer
from fairseq_ensemble.combiners import combiner_names
from fairseq_ensemble.engine import decoding
from fairseq_ensemble.engine.ensemble_file import read_ensemble_file
from fairseq_ensemble.engine.words import wrong_words
from fairseq_ensemble.search import encoded
from fairseq_ensemble.search.consensus import drafting
from fairseq_ensemble.support.files import file_stem

from english_sets import Row, english_normalizer, english_sets, error_rates, language_sets, manifest, manifest_of
from measuring import describe_processor, print_row, run_parts
from systems import GRANITE, PAIR, PARAKEET, WAV2VEC2, texts_of

PEERS, RESAMPLES = {"Parakeet": PARAKEET, "Granite": GRANITE}, 10_000
WHISPER_BASE = "openai/whisper-base.en"
ONE_IN_FOR_TURBO = 8  # it takes forty times as long as the others


def errors_of(rows: list[Row], texts: list[str], normalize: Normalizer | None = None) -> np.ndarray:
    normalize = normalize or english_normalizer()
    return count_errors([normalize(row.text) for row in rows], list(map(normalize, texts))).errors


def english_words(name: str, rows: list[Row], run: Path) -> list[list[dict]]:
    return texts_of("our words", "english", [row.audio for row in rows], run / file_stem(name) / "english.json")


@cache
def draws_of(speakers: tuple[str, ...]) -> np.ndarray:
    """How often each speaker is drawn, [resamples, speakers]. Sets with the same speakers share the draws."""
    count = len(speakers)
    return np.random.default_rng(list("".join(speakers).encode())).multinomial(count, [1 / count] * count, RESAMPLES)


def resampled(rows: list[Row], errors: np.ndarray) -> np.ndarray:
    speakers, of_row = np.unique([row.speaker for row in rows], return_inverse=True)
    return draws_of(tuple(speakers)) @ np.bincount(of_row, errors)


def errors(corpora: Path, run: Path) -> None:
    print_row("Data", "Words", "Speakers", *PEERS, "english", "Against the better", "Errors", header=True)
    ratios, resampled_ratios = [], []
    for name, rows in english_sets(corpora, run, "test").items():
        files, saved = [row.audio for row in rows], run / file_stem(name)
        alone = [texts_of("transformers", PEERS[peer], files, saved / f"{peer.lower()}.json") for peer in PEERS]
        better = min(alone, key=lambda texts: errors_of(rows, texts).sum())
        texts = [" ".join(word["text"] for word in words) for words in english_words(name, rows, run)]
        words = sum(len(english_normalizer()(row.text).split()) for row in rows)
        rates = (f"{100 * errors_of(rows, written).sum() / words:.2f}" for written in alone)
        print_row(name, words, len({row.speaker for row in rows}), *rates, *error_rates(rows, better, texts)[1:])
        ours, theirs = errors_of(rows, texts), errors_of(rows, better)
        ratios.append(ours.sum() / theirs.sum())
        resampled_ratios.append(resampled(rows, ours) / resampled(rows, theirs).clip(1))
    low, high = np.percentile(np.mean(resampled_ratios, 0), [2.5, 97.5]) - 1
    print(f"\nMean over the sets: {np.mean(ratios) - 1:+.1%} [{low:+.1%}, {high:+.1%}]")


def confidence(corpora: Path, run: Path) -> None:
    print_row("Data", "Wrong words", "Of those in the lowest tenth", "Right", "Mean confidence", header=True)
    by_set = {}
    for name, rows in english_sets(corpora, run, "test").items():
        by_row = zip(rows, found := english_words(name, rows, run), strict=True)
        wrong = [wrong_words(row.text, [word["text"] for word in words], english_normalizer()) for row, words in by_row]
        by_set[name] = np.array([np.concatenate(wrong), [word["confidence"] for words in found for word in words]])
    for name, (is_wrong, rated) in (by_set | {"All": np.hstack(list(by_set.values()))}).items():
        share = is_wrong[np.argsort(rated)[: len(rated) // 10]].sum() / is_wrong.sum()
        print_row(name, int(is_wrong.sum()), f"{share:.0%}", f"{1 - is_wrong.mean():.1%}", f"{rated.mean():.1%}")


def other_languages(corpora: Path, run: Path) -> None:
    """No system is told the language."""
    sets, normalize = language_sets(corpora, "test"), build_normalizer("basic")
    every = [row for rows in sets.values() for row in rows]
    ends = np.cumsum(list(map(len, sets.values())))[:-1]
    words = np.array([len(normalize(row.text).split()) for row in every])
    print_row("System", *sets, "Errors", header=True)
    turbo, *others = read_ensemble_file("multilingual")["members"]
    errors_by_system = {}
    for name in ("multilingual", *others):
        flags = {} if name == "multilingual" else {"precision": "int8", "beam": 1}
        texts = texts_of("ours", name, [row.audio for row in every], run / f"{file_stem(name)}.json", **flags)
        wrong = errors_by_system[name] = errors_of(every, texts, normalize)
        by_language = zip(np.split(wrong, ends), np.split(words, ends), strict=True)
        rates = (f"{100 * some.sum() / total.sum():.2f}" for some, total in by_language)
        print_row(name.partition("@")[0], *rates, f"{wrong.sum()} of {words.sum()}")
    some = every[::ONE_IN_FOR_TURBO]
    texts = texts_of("ours", turbo, [row.audio for row in some], run / "turbo.json", precision="int8", beam=1)
    ours, theirs = errors_by_system["multilingual"][::ONE_IN_FOR_TURBO].sum(), errors_of(some, texts, normalize).sum()
    print(f"\nOn {len(some)} of the clips, the Whisper makes {theirs} errors and multilingual {ours}")


def against_pair(corpora: Path, run: Path) -> None:
    """Against the example ensemble of Whisper with Parakeet's CTC model."""
    rows = english_sets(corpora, run, "test")["Interviews"]
    texts = [" ".join(word["text"] for word in words) for words in english_words("Interviews", rows, run)]
    pair = texts_of("ours", PAIR, [row.audio for row in rows], run / "Interviews" / "pair.json")
    print_row("Data", "Whisper with Parakeet", "english", "Difference", "Errors", header=True)
    print_row("Interviews", *error_rates(rows, pair, texts))


def strangers(corpora: Path, run: Path) -> None:
    """What one more member costs, if it has random weights or does not know the language."""
    if not (random := run / "random").is_dir():
        transformers.set_seed(0)
        config = transformers.AutoConfig.from_pretrained(WAV2VEC2, num_hidden_layers=2)
        transformers.AutoModelForCTC.from_config(config).save_pretrained(random)
        transformers.AutoProcessor.from_pretrained(WAV2VEC2).save_pretrained(random)
    trials = {
        "Random weights, in white noise": (english_sets(corpora, run, "test")["White noise, 5 dB"], random),
        "An English wav2vec2, on German": (language_sets(corpora, "test")["de"], WAV2VEC2),
    }
    print_row("Added to Parakeet and Granite", "Errors without it", "With it", header=True)
    for name, (rows, stranger) in trials.items():
        files, counts = [row.audio for row in rows], []
        for members in (list(PEERS.values()), [*PEERS.values(), str(stranger)]):
            saved = run / file_stem(name) / f"{len(members)}.json"
            texts = texts_of("ours", ":".join(members), files, saved, precision="int8", normalizer="english")
            counts.append(errors_of(rows, texts, build_normalizer("basic") if stranger == WAV2VEC2 else None).sum())
        print_row(name, *counts)


def failing(corpora: Path, run: Path) -> None:
    """What wav2vec2 costs Whisper where it fails, with no weights given."""
    print_row("Data", "Whisper, greedy", "Whisper, beam 5", "wav2vec2", "Both, by default", "By geometric", header=True)
    both, sets = f"{WHISPER_BASE}:{WAV2VEC2}", english_sets(corpora, run, "test")
    systems = {
        "greedy": (WHISPER_BASE, {"beam": 1}),
        "beam": (WHISPER_BASE, {}),
        "wav2vec2": (WAV2VEC2, {"beam": 1}),
        "both": (both, {}),
        "geometric": (both, {"search": "consensus", "combiner": "geometric"}),
    }
    for name in ("White noise, 5 dB", "Everyday noise, 0 dB"):
        files, saved = [row.audio for row in sets[name]], run / file_stem(name)
        by_system = (
            texts_of("ours", members, files, saved / f"failing-{system}.json", precision="int8", **flags)
            for system, (members, flags) in systems.items()
        )
        print_row(name, *(errors_of(sets[name], texts).sum() for texts in by_system))


def scripts(corpora: Path, run: Path) -> None:
    """The words in which an accent has led `english` out of the Latin script."""
    print_row("Data", "Files", "Words in another script", header=True)
    for folder, part in [*product(("accents", "interviews"), ("dev", "test")), ("accents", "train")]:
        rows, name = manifest(corpora / folder / f"{part}.tsv"), folder.capitalize()
        found = english_words(name if part == "test" else f"{name} {part}", rows, run)
        foreign = [word for words in found for word in words if regex.search(r"[^\P{L}\p{Latin}]", word["text"])]
        print_row(f"{name}, {part}", len(rows), len(foreign))


def stepwise(corpora: Path, run: Path) -> None:
    """Parakeet and Granite under beam search, with every combiner. Those that need it are fitted on noisy dev data."""
    data = run / "stepwise"
    data.mkdir(parents=True, exist_ok=True)
    for part, count in (("dev", 12), ("test", None)):
        rows = english_sets(corpora, run, part)["White noise, 5 dB"][:count]
        (data / f"{part}.tsv").write_text(manifest_of(rows))
    ensemble = Ensemble.load(list(PEERS.values()), data, beam=1, precision="int8", normalizer="english")
    systems, samples = {name: System(members=[at]) for at, name in enumerate(PEERS)}, ensemble.fit_data("dev")
    for name in combiner_names():
        if not (combiner := build_combiner(name)).runs_unfitted():
            combiner.fit(samples)
        systems[name] = System(combiner)
    print_row("System", "WER", header=True)
    for name, texts in ensemble.decode("test", systems).hypotheses.items():
        print_row(name, error_rates(rows, texts, texts)[0])


def search(corpora: Path, run: Path) -> None:
    """The time of consensus search, against that of the encoders and drafts that it starts from."""
    seconds, running = Counter(), [None]

    def timed(module: object, name: str, stage: str):
        function = getattr(module, name)

        def run_timed(*arguments: object):
            started = time.perf_counter()
            running.append(stage)
            result = function(*arguments)
            seconds[running.pop()] += (taken := time.perf_counter() - started)
            seconds[running[-1]] -= taken
            return result

        return mock.patch.object(module, name, run_timed)

    ensemble, sets = Ensemble.load("english", cpu=True), english_sets(corpora, run, "test")
    ensemble.transcribe(sets["Accents"][0].audio)  # compiles the kernels
    print(describe_processor(), end="\n\n")
    print_row("Data", "Encoders and drafts, s", "Search, s", "Share", header=True)
    with (
        timed(decoding, "decode_batch", "search"),
        timed(type(ensemble.engine), "encode", "drafts"),
        timed(encoded.Encoded, "encode_rows", "drafts"),
        timed(drafting, "draft_words", "drafts"),
    ):
        for name in ("test-other", "Accents", "White noise, 5 dB"):
            seconds.clear()
            ensemble.transcribe([row.audio for row in sets[name][:: len(sets[name]) // 10][:10]], words=False)
            drafts, searching = seconds["drafts"], seconds["search"]
            print_row(name, f"{drafts:.1f}", f"{searching:.1f}", f"{searching / drafts:.0%}")


if __name__ == "__main__":
    PARTS = {"errors": errors, "confidence": confidence, "languages": other_languages, "pair": against_pair}
    PARTS |= {"strangers": strangers, "failing": failing, "scripts": scripts, "stepwise": stepwise, "search": search}
    run_parts(PARTS, __doc__)
