"""How often `english` and its members write a number, a date or an address as a typist would, with no normaliser.

    pip install piper-tts
    python benchmarks/written_forms.py runs/written test

Three of Piper's voices take turns to say the sentences. A stopped run resumes.
"""

import argparse
import os
import re
import sys
import wave
from pathlib import Path

from huggingface_hub import hf_hub_download
from written_sentences import Form, Sentence, sentences

from fairseq_ensemble.support.text import words_only

from measuring import print_row
from systems import GRANITE, PARAKEET, texts_of

VOICES = ("en_US-ljspeech-medium", "en_US-john-medium", "en_GB-cori-high")
MEMBERS = {"Parakeet": PARAKEET, "Granite": GRANITE}


def synthesize(listed: list[Sentence], folder: Path) -> list[Path]:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    from piper import PiperVoice, SynthesisConfig

    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{index:03}.wav" for index in range(len(listed))]
    without_noise = SynthesisConfig(noise_scale=0.0, noise_w_scale=0.0)  # so that each run hears the same audio
    for turn, name in enumerate(VOICES):
        path = "/".join(["en", *name.split("-"), name])
        model, _ = (hf_hub_download("rhasspy/piper-voices", path + suffix) for suffix in (".onnx", ".onnx.json"))
        voice = PiperVoice.load(model)
        for sentence, file in list(zip(listed, files, strict=True))[turn :: len(VOICES)]:
            if not file.exists():
                with wave.open(str(partial := file.with_suffix(".part")), "wb") as output:
                    voice.synthesize_wav(sentence.spoken, output, without_noise)
                partial.rename(file)
    return files


def is_right(form: Form, text: str) -> bool:
    """Whether a text has the form, to the letter, and with nothing joined to either end."""
    return any(re.search(rf"(?<!\S){re.escape(written)}[.,]*(?!\S)", text) for written in form.written)


def is_in_words(form: Form, text: str) -> bool:
    """Whether a text has the form's spoken words, which is true to the speech but hard to read."""
    return f" {words_only(form.spoken)} " in f" {words_only(text)} "


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("part", choices=["dev", "test"])
    arguments = parser.parse_args()
    listed, folder = list(sentences(arguments.part)), arguments.run / arguments.part
    files = synthesize(listed, folder)
    texts = {
        name: texts_of("ours", model, files, folder / f"{name.lower()}.json", precision="auto", beam=1)
        for name, model in MEMBERS.items()
    }
    texts["english"] = texts_of("ours", "english", files, folder / "english.json")
    forms = [sentence.form for sentence in listed]
    right = {name: list(map(is_right, forms, written)) for name, written in texts.items()}
    for row, form in enumerate(forms):
        if not right["english"][row] and any(right[name][row] for name in MEMBERS):
            print(
                f"{files[row].name}: {form.written[0]}", *(f"  {name}: {texts[name][row]}" for name in texts), sep="\n"
            )

    print_row("Kind", "Sentences", *texts, "Either member", "english in words", "english wrong", header=True)
    is_behind = False
    for kind in (*dict.fromkeys(sentence.kind for sentence in listed), "All"):
        rows = [row for row, sentence in enumerate(listed) if kind in (sentence.kind, "All")]
        counts = {name: sum(right[name][row] for row in rows) for name in texts}
        either = sum(any(right[name][row] for name in MEMBERS) for row in rows)
        in_words = sum(is_in_words(forms[row], texts["english"][row]) for row in rows if not right["english"][row])
        print_row(kind, len(rows), *counts.values(), either, in_words, len(rows) - counts["english"] - in_words)
        is_behind |= counts["english"] < max(counts.values())
    garbled = sum(not ours and all(theirs) for *theirs, ours in zip(*right.values(), strict=True))
    print(f"\nRight in both members, and not in english: {garbled}")
    if is_behind or garbled:
        sys.exit("english did worse than a member.")


if __name__ == "__main__":
    main()
