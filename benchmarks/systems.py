"""Us, faster-whisper and transformers, each in a new process that imports only what it needs.

As a script it runs one system on the files that it is given, and prints a `Run` as JSON.
"""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

WHISPER, WAV2VEC2 = "openai/whisper-small.en", "facebook/wav2vec2-base-960h"
PARAKEET = "nvidia/parakeet-tdt-0.6b-v3@541d1f99c6b0c3cd0b11a95167540bb8edefd82b"
GRANITE = "ibm-granite/granite-speech-5.0-470m-turboctc@b8e0718e5b6d70b2e079add8a07c7689c95b89f1"
GRANITE_VIEWS = [f"{GRANITE}[speed=0.9]", f"{GRANITE}[speed=1.1]"]
SMOLLM = "HuggingFaceTB/SmolLM2-135M@93efa2f097d58c2a74874c7e644dbc9b0cee75a2"
ROOT, RELEASE = Path(__file__).resolve().parents[1], "6f129d7"
PAIR = str(ROOT / "examples" / "whisper_and_parakeet.yaml")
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


def checkout_of(commit: str, folder: Path) -> Path:
    """This project's files at a commit."""
    checkout = folder.resolve() / commit
    checkout.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=checkout, check=True)
    return checkout


def run(system: str, model: str, files: Sequence[object], checkout: Path = ROOT, **flags: object) -> Run:
    """`system` is "ours", "our words", "peer" or "transformers"."""
    words = [sys.executable, checkout / "benchmarks/systems.py", system, model, json.dumps(flags), *map(str, files)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    finished = subprocess.run(words, capture_output=True, text=True, check=False, env=environment)
    if finished.returncode:
        sys.exit(finished.stderr)
    return Run(*json.loads(finished.stdout))


def fastest_in_transformers(model: str, files: Sequence[object]) -> dict[str, object]:
    """The precision and batch size at which transformers runs a model fastest here."""
    from fairseq_ensemble.runtime.machine import has_bfloat16

    dtypes = ["float32", "bfloat16"][: 1 + has_bfloat16()]
    settings = [{"dtype": dtype, "batch": batch} for dtype in dtypes for batch in (1, 4)]
    best = min(settings, key=lambda flags: run("transformers", model, files, **flags).seconds)
    print(f"{model.partition('@')[0]} is fastest in transformers with {best}.", file=sys.stderr)
    return best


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
    return lambda files: [list(map(asdict, result.words)) for result in ensemble.transcribe(files)]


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


def open_in_transformers(model: str, dtype: str = "float32"):
    """Parakeet's or Granite's processor and network."""
    import torch
    import transformers

    torch.set_num_threads(THREADS)
    name, revision = model.split("@")
    kind = transformers.AutoModelForTDT if model == PARAKEET else transformers.AutoModelForCTC
    processor = transformers.AutoProcessor.from_pretrained(name, revision=revision)
    return processor, kind.from_pretrained(name, revision=revision, dtype=getattr(torch, dtype)).eval()


def chunks_of(file: str) -> Iterator:
    """A file's samples. A long one is cut at the pauses where we cut it, since whole it would not fit in memory."""
    import soundfile

    if file.endswith(".flac") and (stated := soundfile.info(file)).samplerate == 16_000 and stated.duration <= 30:
        yield soundfile.read(file, dtype="float32")[0]  # so that a peer's start does not pay for importing us
        return
    from fairseq_ensemble.data.audio_files import read_audio
    from fairseq_ensemble.recordings.cutting import cut_into_chunks
    from fairseq_ensemble.recordings.transcriber import FOR_PRETRAINED

    is_whole = len((audio := read_audio(file)).samples) <= FOR_PRETRAINED.whole * audio.sample_rate
    for part in [audio] if is_whole else (chunk.audio for chunk in cut_into_chunks([audio], FOR_PRETRAINED)):
        yield part.at_rate(16_000).numpy()


def in_transformers(model: str, dtype: str = "float32", batch: int = 1) -> Callable[[list[str]], list[str]]:
    """A CTC model or a transducer as its card runs it, greedily. A batch has chunks of like length."""
    processor, network = open_in_transformers(model, dtype)

    def transcribe(files: list[str]) -> list[str]:
        chunks = [(file, samples) for file in files for samples in chunks_of(file)]
        order, texts = sorted(range(len(chunks)), key=lambda at: len(chunks[at][1])), {}
        for some in (order[start : start + batch] for start in range(0, len(order), batch)):
            inputs = processor([chunks[at][1] for at in some], sampling_rate=16_000, return_tensors="pt")
            tokens = network.generate(**inputs.to(network.dtype), return_dict_in_generate=True).sequences
            texts |= zip(some, processor.batch_decode(tokens, skip_special_tokens=True), strict=True)
        return [" ".join(texts[at].strip() for at in sorted(texts) if chunks[at][0] == file) for file in files]

    return transcribe


SYSTEMS = {"ours": ours, "our words": our_words, "peer": peer, "transformers": in_transformers}

if __name__ == "__main__":
    _, system, model, flags, *files = sys.argv
    transcribe = SYSTEMS[system](model, **json.loads(flags))
    started = time.perf_counter()
    texts, seconds = transcribe(files), time.perf_counter() - started
    kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    print(json.dumps(Run(texts, seconds, kilobytes / 1024)))
