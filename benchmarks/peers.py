"""Us and the peers in turn, on 2 threads: speed, errors, peak memory, and the share of the processor's int8 rate.

    pip install faster-whisper onnx onnxruntime
    python benchmarks/peers.py CORPORA runs/peers utterances encoders busy

CORPORA holds librispeech/LibriSpeech. Times leave out loading.
"""

import argparse
import subprocess
import sys
from pathlib import Path

import soundfile

from fairseq_ensemble.analysis import count_errors

import encoders
from english_sets import Row, english_normalizer, librispeech
from libraries import int8_rate
from measuring import describe_processor, in_new_process, print_row, spread
from systems import GRANITE, PARAKEET, WHISPER, Run, converted, fastest_in_transformers, run

FILES_A_ROUND, MODELS = 10, {"Parakeet": PARAKEET, "Granite": GRANITE}


class Bench:
    def __init__(self, corpora: Path, folder: Path, rounds: int) -> None:
        self.folder = folder
        self.rows = rows = librispeech(corpora / "librispeech/LibriSpeech/test-other")
        self.rounds = [rows[at :: len(rows) // FILES_A_ROUND][:FILES_A_ROUND] for at in range(rounds)]

    def utterances(self) -> None:
        """Each round has other utterances."""
        systems = {
            f"{name} in transformers": ("transformers", model, fastest_in_transformers(model, files_of(self.rounds[0])))
            for name, model in MODELS.items()
        }
        systems["whisper-small.en in faster-whisper"] = "peer", converted(WHISPER, self.folder), {}
        for name, model in (MODELS | {"whisper-small.en": WHISPER}).items():
            systems[f"{name} here"] = "ours", model, {"precision": "auto"} | ({} if model == WHISPER else {"beam": 1})
        peers = dict(zip(list(systems)[3:], list(systems)[:3], strict=True))
        for system, model, flags in map(systems.get, peers):
            run(system, model, [self.rows[0].audio], **flags)  # fills the caches
        runs = {name: [] for name in systems}
        for rows in self.rounds:
            for name, (system, model, flags) in systems.items():
                runs[name].append(run(system, model, files_of(rows), **flags))
        every, rate = [row for rows in self.rounds for row in rows], int8_rate()
        work = {name: in_new_process(encoders.operations_a_second, MODELS[name], every[0].audio) for name in MODELS}
        needs = {f"{name} here": work[name] for name in work}
        print(f"The processor's int8 rate: {rate / 1e9:.0f} G operations a second.\n")
        heads = ("Times real time", "Times its peer's speed", "Share of the int8 rate", "WER", "Peak MB")
        print_row("System", *heads, header=True)
        for name, timings in runs.items():
            speed = sum(soundfile.info(row.audio).duration for row in every) / sum(one.seconds for one in timings)
            ratios = [
                peer.seconds / one.seconds for peer, one in zip(runs.get(peers.get(name), ()), timings, strict=False)
            ]
            share = f"{speed * needs[name] / rate:.0%}" if name in needs else ""
            peak = max(one.megabytes for one in timings)
            print_row(name, f"{speed:.1f}", spread(ratios) if ratios else "", share, wer(every, timings), f"{peak:.0f}")

    def encoders(self) -> None:
        for name, model in MODELS.items():
            exported = in_new_process(encoders.export, model, self.rows[0].audio, self.folder)
            ratios = in_new_process(encoders.speed_ratios, model, exported, list(map(files_of, self.rounds)))
            print(f"{name}'s encoder: {spread(ratios)} times the speed of ONNX Runtime at int8")

    def busy(self) -> None:
        ratios = []
        for files in map(files_of, self.rounds):
            idle = run("our words", "english", files).seconds
            with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as other:
                try:
                    ratios.append(run("our words", "english", files).seconds / idle)
                finally:
                    other.kill()
        print(f"With one other busy process, english takes {spread(ratios)} times as long")


def files_of(rows: list[Row]) -> list[str]:
    return [row.audio for row in rows]


def wer(rows: list[Row], timings: list[Run]) -> str:
    written = [text for timing in timings for text in timing.texts]
    texts = [text if isinstance(text, str) else " ".join(word["text"] for word in text) for text in written]
    truth, found = (" ".join(map(english_normalizer(), some)) for some in ([row.text for row in rows], texts))
    return f"{100 * count_errors([truth], [found]).rate:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("parts", nargs="+", choices=["utterances", "encoders", "busy"])
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    bench = Bench(arguments.corpora, arguments.run, arguments.rounds)
    print(describe_processor(), end="\n\n")
    for part in arguments.parts:
        getattr(bench, part)()
        print(flush=True)
