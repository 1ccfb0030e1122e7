"""Us and faster-whisper, each in a new process that imports only what it needs.

As a script it runs one system on the files that it is given, and prints a `Run` as JSON.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

WHISPER, WAV2VEC2 = "openai/whisper-small.en", "facebook/wav2vec2-base-960h"
THREADS = min(2, len(os.sched_getaffinity(0)))


class Run(NamedTuple):
    texts: list  # of strings, or from "our words" of lists of `Word`'s fields
    seconds: float  # from files to texts, without loading
    megabytes: float  # the process's peak, with its libraries and its loading


def converted(name: str, folder: Path) -> str:
    """A Whisper in CTranslate2's format, at int8."""
    from ctranslate2.converters import TransformersConverter

    target = folder / name.replace("/", "--")
    if not target.is_dir():
        converter = TransformersConverter(name, copy_files=["tokenizer.json", "preprocessor_config.json"])
        converter.convert(str(target), quantization="int8")
    return str(target)


def command(system: str, model: str, files: Sequence[object], **flags: object) -> list[str]:
    return [sys.executable, __file__, system, model, json.dumps(flags), *map(str, files)]


def run(system: str, model: str, files: Sequence[object], **flags: object) -> Run:
    """`system` is "ours", "our words" or "peer"."""
    finished = subprocess.run(command(system, model, files, **flags), capture_output=True, text=True, check=False)
    if finished.returncode:
        sys.exit(finished.stderr)
    return Run(*json.loads(finished.stdout))


def texts_of(system: str, model: str, files: Sequence[object], saved: Path, **flags: object) -> list:
    """For word error rates. They are kept in the file `saved`, so that a stopped benchmark resumes."""
    if not saved.exists():
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(json.dumps(run(system, model, files, **flags).texts))
    return json.loads(saved.read_text())


def _load(model: str, flags: dict[str, object]):
    import torch

    from fairseq_ensemble import Ensemble
    from fairseq_ensemble.runtime.heap import keep_temporaries

    torch.set_num_threads(THREADS)
    keep_temporaries()  # as our commands do
    return Ensemble.load(model, cpu=True, **flags)


def ours(model: str, **flags: object) -> Callable[[list[str]], list[str]]:
    ensemble = _load(model, flags)
    return lambda files: [result.text for result in ensemble.transcribe(files, words=False)]


def our_words(model: str, **flags: object) -> Callable[[list[str]], list[list[dict]]]:
    ensemble = _load(model, flags)
    return lambda files: [list(map(vars, result.words)) for result in ensemble.transcribe(files)]


def peer(model: str, **flags: object) -> Callable[[list[str]], list[str]]:
    """Its defaults, except that it writes no timestamps, which makes it quicker."""
    sys.modules["torch"] = sys.modules["transformers"] = None  # CTranslate2 imports them if it can, for its converters
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its VAD runs on onnxruntime
    from faster_whisper import WhisperModel

    whisper = WhisperModel(model, "cpu", compute_type="int8", cpu_threads=THREADS)
    settings = {"beam_size": 5, "language": "en", "without_timestamps": True} | flags
    return lambda files: [
        "".join(part.text for part in whisper.transcribe(file, **settings)[0]).strip() for file in files
    ]


if __name__ == "__main__":
    _, system, model, flags, *files = sys.argv
    transcribe = {"ours": ours, "our words": our_words, "peer": peer}[system](model, **json.loads(flags))
    started = time.perf_counter()
    texts, seconds = transcribe(files), time.perf_counter() - started
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps(Run(texts, seconds, kilobytes / 1024)))
