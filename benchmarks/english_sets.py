"""The sets on which the built-in ensembles are tuned and tested."""

import csv
import re
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
import soundfile

from fairseq_ensemble.analysis import METRICS, paired_test
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.data.audio_files import measure_frames, read_audio
from fairseq_ensemble.data.damage import with_noise, with_white_noise
from fairseq_ensemble.data.manifest import Utterance, format_manifest

RATE, LONGEST_SECONDS = 16_000, 30
LANGUAGES, DEV_CLIPS = ("de", "fr", "es", "pl"), 20


class Row(NamedTuple):
    audio: str
    text: str
    speaker: str


def librispeech(folder: Path) -> list[Row]:
    """Less the few utterances that are longer than Whisper's window."""
    rows = []
    for transcript in sorted(folder.rglob("*.trans.txt")):
        for name, _, text in (line.partition(" ") for line in transcript.read_text().splitlines()):
            if (audio := transcript.with_name(f"{name}.flac")).exists():
                rows.append(Row(str(audio), text, name.split("-")[0]))
    return [row for row in rows if soundfile.info(row.audio).duration <= LONGEST_SECONDS]


def samples_of(file: object) -> np.ndarray:
    return read_audio(str(file)).at_rate(RATE).numpy()


def pause(seconds: float) -> np.ndarray:
    return 1e-4 * np.random.default_rng(0).standard_normal(round(seconds * RATE), np.float32)


def joined(rows: list[Row], pause_seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """The samples, and each utterance's span."""
    parts = [part for row in rows for part in (pause(pause_seconds), samples_of(row.audio))]
    return np.concatenate(parts), np.cumsum(list(map(len, parts))).reshape(-1, 2) / RATE


def write_m4a(path: Path, samples: np.ndarray) -> None:
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", rate=RATE, layout="mono")
        frame = av.AudioFrame.from_ndarray(samples[None], format="fltp", layout="mono")
        frame.sample_rate, frame.pts = RATE, 0  # with no time, the file would not mark the encoder's delay
        container.mux([*stream.encode(frame), *stream.encode()])


def longest_chapter(corpora: Path) -> list[Row]:
    rows = librispeech(corpora / "librispeech/LibriSpeech/dev-other")
    ((folder, _),) = Counter(Path(row.audio).parent for row in rows).most_common(1)
    return [row for row in rows if Path(row.audio).parent == folder]


def long_recording(corpora: Path, minutes: int, folder: Path) -> tuple[Path, list[Row], np.ndarray]:
    """An M4A file of LibriSpeech's utterances, with those and their spans."""
    subsets = (corpora / "librispeech/LibriSpeech" / name for name in ("test-other", "test-clean", "dev-other"))
    samples, spans = joined(every := [row for subset in subsets for row in librispeech(subset)], 0.5)
    count = int(np.searchsorted(spans[:, 1], 60 * minutes))
    if not (file := folder / f"{minutes}.m4a").exists():
        write_m4a(file, samples[: round(spans[count - 1, 1] * RATE)])
    return file, every[:count], spans[:count]


def common_voice(folder: Path) -> list[Row]:
    """The excerpt names no speakers, so each clip counts as one."""
    with (folder / "validated.tsv").open() as file:
        listed = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [Row(str(folder / "clips" / clip["path"]), clip["sentence"], clip["path"]) for clip in listed]


def manifest(path: Path) -> list[Row]:
    with path.open() as file:
        listed = list(csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE))
    return [Row(str(path.parent / row["audio"]), row["tgt_text"], row.get("speaker") or row["id"]) for row in listed]


def manifest_of(rows: list[Row]) -> str:
    files = [str(Path(row.audio).resolve()) for row in rows]
    return format_manifest(
        [Utterance(str(at), file, measure_frames(file), rows[at].text) for at, file in enumerate(files)]
    )


def noisy(rows: list[Row], noises: list[Path], decibels: float, folder: Path) -> list[Row]:
    """The `noises` take turns. With none, the noise is white."""
    folder.mkdir(parents=True, exist_ok=True)
    copies = [row._replace(audio=str(folder / Path(row.audio).name)) for row in rows]
    for index, (row, copy) in enumerate(zip(rows, copies, strict=True)):
        if not Path(copy.audio).exists():
            audio = read_audio(row.audio)
            if noises:
                audio = with_noise(audio, read_audio(str(noises[index % len(noises)])).at_rate(RATE).numpy(), decibels)
            else:
                audio = with_white_noise(audio, np.random.default_rng(index), decibels)
            soundfile.write(copy.audio, audio.samples.numpy(), RATE)
    return copies


def english_sets(corpora: Path, run: Path, part: str) -> dict[str, list[Row]]:
    """`part` is dev or test. The noisy sets are different sixths of LibriSpeech's, and only test has real noises."""
    other, clips = (
        librispeech(corpora / f"librispeech/LibriSpeech/{part}-other"),
        common_voice(corpora / "common-voice/en"),
    )
    sets = {name.capitalize(): manifest(corpora / name / f"{part}.tsv") for name in ("interviews", "accents")}
    sets[f"{part}-other"] = other
    if part == "dev":
        sets |= {"Meetings": manifest(corpora / "meetings/dev.tsv"), "Common Voice": clips[: len(clips) // 2]}
        return sets | {"White noise, 5 dB": noisy(other[::3], [], 5, run / "dev-white-5")}
    noises = sorted((corpora / "noise").glob("*.ogg"))
    return sets | {
        "test-clean": librispeech(corpora / "librispeech/LibriSpeech/test-clean"),
        "Common Voice": clips[len(clips) // 2 :],
        "White noise, 5 dB": noisy(other[::6], [], 5, run / "white-5"),
        "Everyday noise, 5 dB": noisy(other[2::6], noises, 5, run / "everyday-5"),
        "Everyday noise, 0 dB": noisy(other[4::6], noises, 0, run / "everyday-0"),
    }


def language_sets(corpora: Path, part: str) -> dict[str, list[Row]]:
    rows = slice(DEV_CLIPS) if part == "dev" else slice(DEV_CLIPS, None)
    return {code: manifest(corpora / "languages" / f"{code}.tsv")[rows] for code in LANGUAGES}


@cache
def english_normalizer():
    """Whisper's rules, with "OK" as "okay"."""
    normalize = build_normalizer("english")
    return lambda text: re.sub(r"\bok\b", "okay", normalize(text))


def error_rates(rows: list[Row], baseline: list[str], texts: list[str]) -> tuple[str, str, str, str]:
    """The baseline's WER, the other's, their difference with its 95% interval over speakers, and as a share."""
    normalize, metric = english_normalizer(), METRICS["wer"]
    truth = [normalize(row.text) for row in rows]
    counts = {
        name: metric.statistics(truth, list(map(normalize, written)))
        for name, written in [("a", baseline), ("b", texts)]
    }
    change = paired_test(metric, counts, [("b", "a")], [row.speaker for row in rows]).get(("b", "a"))
    before, after = map(metric.score, counts.values())
    interval = str(change or f"{after - before:+.2f}")
    return f"{before:.2f}", f"{after:.2f}", interval, f"{after / before - 1:+.0%}"
