"""Fit the built-in `english` or `english-best` ensemble on dev data.

    python examples/english.py CORPORA runs/english [--best]

CORPORA holds interviews, accents, meetings, librispeech/LibriSpeech and common-voice/en.
It writes english.yaml or english-best.yaml, which is the one in fairseq_ensemble/ensembles.
"""

import argparse
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import soundfile
from rapidfuzz.distance import Levenshtein

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.recording import open_recording
from fairseq_ensemble.recordings.channels import SoundChoice
from fairseq_ensemble.recordings.cutting import cut_into_chunks
from fairseq_ensemble.recordings.transcriber import FOR_PRETRAINED

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))  # which say what is dev data and what is test data

from english_sets import RATE, Row, english_normalizer, english_sets, manifest_of
from systems import GRANITE, GRANITE_VIEWS, PARAKEET, SMOLLM

WHISPER = "openai/whisper-small"
# Whisper is first, so that the output is in its tokens, which can write any script.
MEMBERS = [f"{WHISPER}@973afd24965f72e36ca33b3055d56a652f456b4d", PARAKEET, GRANITE]
START = {"on_demand": WHISPER, "doubt": 0.5, "expected_language": "en", "precision": "int8", "normalizer": "english"}
# The sweep counts all errors alike, so the interviews outweigh the rest. Set by set, dev data favours this start.
START |= {"combiner": "geometric", "combiner_weights": [1, 4, 8]}
# Granite's views share its weight. The language model and the bonus gain only together, so neither starts at 0.
BEST_START = START | {"combiner_weights": [3, 12, 8, 8, 8], "lm_path": SMOLLM, "lm_weight": 0.15, "word_bonus": 1.5}


def cut_into_utterances(ensemble: Ensemble, row: Row, folder: Path) -> list[Row]:
    """A long recording's chunks. Its reference has no times, so it is cut where it lines up with a first transcript."""
    clips = []
    with open_recording(row.audio, None, 0) as recording:
        for _, blocks in SoundChoice().read(recording, RATE):
            for chunk in cut_into_chunks(blocks, FOR_PRETRAINED):
                clips.append(str(folder / f"{Path(row.audio).stem}-{len(clips)}.wav"))
                soundfile.write(clips[-1], chunk.audio.samples.numpy(), chunk.audio.sample_rate, "FLOAT")
    normalize = english_normalizer()
    heard = [normalize(result.text).split() for result in ensemble.transcribe(clips, words=False, vad=False)]
    said = normalize(row.text).split()
    _, _, ends, _, true_ends = zip(*Levenshtein.opcodes(list(chain(*heard)), said), strict=True)
    cuts = np.interp(np.cumsum(list(map(len, heard)))[:-1], [0, *ends], [0, *true_ends]).round().astype(int)
    return [Row(clip, " ".join(words), row.speaker) for clip, words in zip(clips, np.split(said, cuts), strict=True)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--best", action="store_true", help="add two views of Granite, and a language model")
    arguments = parser.parse_args()
    sets, data = english_sets(arguments.corpora, arguments.run, "dev"), arguments.run / "data"
    data.mkdir(exist_ok=True)
    ensemble = Ensemble.load(MEMBERS, data, **START)
    sets["Interviews"] = [part for row in sets["Interviews"] for part in cut_into_utterances(ensemble, row, data)]
    rows = [row for rows in sets.values() for row in rows if row.text]
    (data / "dev.tsv").write_text(manifest_of(rows))
    if arguments.best:
        ensemble = Ensemble.load([*MEMBERS, *GRANITE_VIEWS], data, **BEST_START)
    tuning = ensemble.tune("dev", arguments.run / ("english-best.yaml" if arguments.best else "english.yaml"))
    print(f"WER on {len(rows)} utterances: {tuning.before:.2%} at the start, and {tuning.after:.2%} as fitted")


if __name__ == "__main__":
    main()
