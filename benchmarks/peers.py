"""Whisper on our engine against faster-whisper, on 2 threads: time, memory, start-up and errors.

pip install faster-whisper
python benchmarks/peers.py LibriSpeech/test-other runs/peers
"""

import argparse
import subprocess
import sys
from pathlib import Path

import soundfile

from english_sets import Row, error_rates, librispeech
from measuring import describe_processor, print_row, seconds_of, spread
from systems import WAV2VEC2, WHISPER, command, converted, run, texts_of

FOLLOWED = {"precision": "int8", "combiner": "geometric", "combiner_weights": [0.85, 0.15], "normalizer": "english"}
OURS = {
    "Whisper, int8": (WHISPER, {"precision": "int8"}),
    "Whisper, float32": (WHISPER, {"precision": "float32"}),
    "Whisper with wav2vec2, int8": (f"{WHISPER}:{WAV2VEC2}", FOLLOWED),
}
FILES_A_ROUND = 10


def print_speed(rows: list[Row], peer: str, rounds: int) -> None:
    """The systems take turns, and each round has other utterances."""
    systems = {"faster-whisper": ("peer", peer, {})} | {name: ("ours", *settings) for name, settings in OURS.items()}
    for system, model, flags in systems.values():
        run(system, model, [rows[0].audio], **flags)  # fills the caches
    groups = [[row.audio for row in rows[at :: len(rows) // FILES_A_ROUND][:FILES_A_ROUND]] for at in range(rounds)]
    runs = [
        {name: run(system, model, files, **flags) for name, (system, model, flags) in systems.items()}
        for files in groups
    ]
    audio = sum(soundfile.info(file).duration for files in groups for file in files)
    print_row("System", "Times faster-whisper's speed", "Times real time", "Peak MB", header=True)
    for name in systems:
        ratios = [timings["faster-whisper"].seconds / timings[name].seconds for timings in runs]
        seconds, peak = sum(timings[name].seconds for timings in runs), max(timings[name].megabytes for timings in runs)
        print_row(name, spread(ratios), f"{audio / seconds:.1f}", f"{peak:.0f}")


def print_start(rows: list[Row], peer: str, rounds: int) -> None:
    file = min((row.audio for row in rows), key=lambda audio: abs(soundfile.info(audio).duration - 3))
    ours = [Path(sys.executable).with_name("fairseq-ensemble"), "transcribe", file, "--path", WHISPER]

    def seconds(words: list) -> float:
        return seconds_of(lambda: subprocess.run(words, check=True, capture_output=True))

    ratios = [seconds([*ours, "--precision", "int8"]) / seconds(command("peer", peer, [file])) for _ in range(rounds)]
    print(f"\nFrom the command to the text of a 3 s file: {spread(ratios)} times faster-whisper's time\n")


def print_errors(rows: list[Row], peer: str, saved: Path) -> None:
    files = [row.audio for row in rows]
    int8 = texts_of("ours", WHISPER, files, saved / "int8.json", precision="int8")
    print_row("Baseline", "Its WER", "Ours at int8", "Difference", "Relative", header=True)
    print_row("faster-whisper", *error_rates(rows, texts_of("peer", peer, files, saved / "peer.json"), int8))
    float32 = texts_of("ours", WHISPER, files, saved / "float32.json", precision="float32")
    print_row("Ours at float32", *error_rates(rows, float32, int8))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path, help="a subset of LibriSpeech")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=["time", "errors"], help="the errors need no idle machine")
    arguments = parser.parse_args()
    rows, peer = librispeech(arguments.audio), converted(WHISPER, arguments.run)
    print(describe_processor(), end="\n\n")
    if arguments.only != "errors":
        print_speed(rows, peer, arguments.rounds)
        print_start(rows, peer, arguments.rounds)
    if arguments.only != "time":
        print_errors(rows, peer, arguments.run / arguments.audio.name)


if __name__ == "__main__":
    main()
