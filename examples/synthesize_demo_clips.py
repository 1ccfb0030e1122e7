"""Make the demo's clips: random AN4-like prompts, spoken by Piper voices that no member has heard.

    pip install piper-tts huggingface_hub
    python examples/synthesize_demo_clips.py fairseq_ensemble/demo_data/clips

Piper adds its own noise, so each run gives slightly different audio for the same prompts.
"""

import random
import string
import sys
from pathlib import Path

import numpy as np
import soundfile
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig
from scipy.signal import resample_poly

VOICES = {
    "ljspeech": "en/en_US/ljspeech/corpus/en_US-ljspeech-corpus.onnx",
    "john": "en/en_US/john/corpus/en_US-john-corpus.onnx",
}
CLIPS = 48
DEV_CLIPS = 18
SAMPLE_RATE = 16_000
DIGITS = ["ZERO", "ONE", "TWO", "THREE", "FOUR", "FIVE", "SIX", "SEVEN", "EIGHT", "NINE"]
TENS = ["TWENTY", "THIRTY", "FORTY", "FIFTY", "SIXTY", "SEVENTY"]


def prompt(choose: random.Random, kind: int) -> list[str]:
    if kind == 0:
        return choose.choices(string.ascii_uppercase, k=choose.randint(4, 6))
    if kind == 1:
        return choose.choices(DIGITS, k=choose.randint(5, 7))
    command = [choose.choice(["RUBOUT", "ENTER", "ERASE"]), *choose.choices(string.ascii_uppercase, k=3)]
    return [*command, choose.choice(TENS), choose.choice(DIGITS[1:])]


def speak(voice: PiperVoice, words: list[str]) -> np.ndarray:
    # Commas give the pauses of someone spelling, and a lone A would be read as the article.
    text = ", ".join("eigh" if word == "A" else word if len(word) == 1 else word.lower() for word in words) + "."
    chunks = voice.synthesize(text, SynthesisConfig(length_scale=1.1))
    speech = resample_poly(np.concatenate([c.audio_float_array for c in chunks]), SAMPLE_RATE, voice.config.sample_rate)
    # A recording has silence around it, and is never digitally quiet.
    padded = np.pad(0.5 * speech, SAMPLE_RATE // 4)
    return padded + np.random.default_rng(0).normal(0, 1e-3, len(padded))


def main(folder: Path) -> None:
    voices = {}
    for name, model in VOICES.items():
        hf_hub_download("rhasspy/piper-voices", f"{model}.json")
        voices[name] = PiperVoice.load(hf_hub_download("rhasspy/piper-voices", model))
    folder.mkdir(parents=True, exist_ok=True)
    choose, rows = random.Random(0), []
    for index in range(CLIPS):
        speaker, words = list(voices)[index % len(voices)], prompt(choose, index % 3)
        name = f"{speaker}-{index:02d}"
        soundfile.write(folder / f"{name}.ogg", speak(voices[speaker], words), SAMPLE_RATE, compression_level=0.8)
        rows.append(f"{name}\t{name}.ogg\t{' '.join(words)}\t{speaker}")
    for subset, lines in (("dev", rows[:DEV_CLIPS]), ("test", rows[DEV_CLIPS:])):
        (folder / f"{subset}.tsv").write_text("\n".join(["id\taudio\ttgt_text\tspeaker", *lines]) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
