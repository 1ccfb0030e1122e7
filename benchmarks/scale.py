"""Time and memory as manifests and test sets grow tenfold.

    python benchmarks/scale.py

Manifests are generated, with rows as long as LibriSpeech's, and point at the demo's clips.
"""

import logging
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
import torch

from fairseq_ensemble import Ensemble
from fairseq_ensemble.cli import demo
from fairseq_ensemble.data.manifest import read_manifest
from fairseq_ensemble.tasks.speech_to_text import EnsembleSpeechConfig, EnsembleSpeechTask

from measuring import in_new_process, peak_megabytes, print_row, resident_megabytes, seconds_of

logging.disable(logging.WARNING)

LIBRISPEECH_ROWS = 281_241
CLIPS = read_manifest(demo.DEMO_DATA / "clips" / "test.tsv")
HEADER = "id\taudio\tn_frames\ttgt_text\tspeaker\n"


def write_training_manifest(folder: Path, rows: int) -> None:
    choose = random.Random(0)
    texts = [" ".join(choose.choices(["SEVEN", "THREE", "ERASE", "NINE"], k=33)) for _ in range(1000)]
    (folder / "dict.txt").write_text("SEVEN 1\nTHREE 1\nERASE 1\nNINE 1\n")
    with (folder / "train.tsv").open("w") as file:
        file.write(HEADER)
        for row in range(rows):
            clip = CLIPS[row % len(CLIPS)]
            frames = choose.randint(200, 1700) if row else clip.frames
            file.write(
                f"{row // 120}-{row // 40}-{row:04d}\t{clip.audio}\t{frames}\t{texts[row % 1000]}\t{row // 120}\n"
            )


def training_batches(folder: Path):
    borrowed = {"path": None, "seed": 1, "train_subset": "train", "gen_subset": "test", "save_dir": str(folder)}
    task = EnsembleSpeechTask(EnsembleSpeechConfig(data=str(folder), spec_augment="ld", **borrowed))
    task.load_dataset("train")
    return task.get_batch_iterator(
        task.dataset("train"), max_tokens=36_000, max_positions=task.max_positions(), ignore_invalid_inputs=True
    )


def ready_to_train(folder: Path) -> tuple[float, float, float]:
    """From reading the manifest to the first batch."""
    before, started = resident_megabytes(), time.perf_counter()
    next(training_batches(folder).next_epoch_itr())
    return time.perf_counter() - started, peak_megabytes() - before, peak_megabytes()


def print_loader_speed(folder: Path, files: int = 300, seconds: int = 12) -> None:
    """One loader process, on recordings of LibriSpeech's mean length. The first epoch fills the feature cache."""
    torch.set_num_threads(1)
    for row in range(files):
        samples, rate = soundfile.read(CLIPS[row % len(CLIPS)].audio)
        soundfile.write(folder / f"{row}.flac", np.resize(samples, seconds * rate), rate)
    (folder / "train.tsv").write_text("audio\ttgt_text\n" + "".join(f"{row}.flac\tNINE\n" for row in range(files)))
    batches = training_batches(folder)
    for epoch in ("first", "second"):
        speed = files * seconds / seconds_of(lambda: [len(batch) for batch in batches.next_epoch_itr()])
        print(f"One core feeds the {epoch} epoch at {speed:,.0f} times real time")


def compare(folder: Path) -> tuple[float, float, float]:
    before, ensemble = resident_megabytes(), Ensemble.load(demo.MEMBERS[:3], folder, beam=1)
    started = time.perf_counter()
    ensemble.compare("dev", "test", folder / "report", combiners="geometric,weighted", select_members=False)
    return time.perf_counter() - started, peak_megabytes() - before, peak_megabytes()


def print_measured(job: str, rows: int, *measured: float) -> None:
    print_row(job, f"{rows:,}", f"{measured[0]:.1f}", *(f"{megabytes:.0f}" for megabytes in measured[1:]))


if __name__ == "__main__":
    print_row("Job", "Rows", "Seconds", "Peak MB above the imports", "Peak MB in all", header=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for rows in (LIBRISPEECH_ROWS, 10 * LIBRISPEECH_ROWS):
            write_training_manifest(folder, rows)
            print_measured("Ready to train", rows, *in_new_process(ready_to_train, folder))
        for rows in (200, 2000):
            for subset, size in (("dev", 20), ("test", rows)):
                clips = (CLIPS[row % len(CLIPS)] for row in range(size))
                lines = (f"{row}\t{clip.audio}\t{clip.frames}\t{clip.text}\t\n" for row, clip in enumerate(clips))
                (folder / f"{subset}.tsv").write_text(HEADER + "".join(lines))
            print_measured("compare", rows, *in_new_process(compare, folder))
        print_loader_speed(folder)
