"""Fit the built-in ensembles on dev data.

    python examples/english.py CORPORA runs/english

CORPORA holds accents, meetings, languages, librispeech/LibriSpeech and common-voice/en. It writes english.yaml and
multilingual.yaml, which are those in fairseq_ensemble/ensembles.
"""

import argparse
import sys
from pathlib import Path

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.audio_files import measure_frames
from fairseq_ensemble.data.manifest import Utterance, format_manifest

sys.path.append(str(Path(__file__).parents[1] / "benchmarks"))  # which say what is dev data and what is test data

from english_sets import Row, english_sets, language_sets
from systems import GRANITE, PARAKEET

TURBO = "openai/whisper-large-v3-turbo@41f01f3fe87f28c78e2fbf8b568835947dd65ed9"


def fit(name: str, rows: list[Row], run: Path, **start: object) -> None:
    data = run / name
    data.mkdir(parents=True, exist_ok=True)
    files = [str(Path(row.audio).resolve()) for row in rows]
    utterances = [Utterance(str(at), file, measure_frames(file), rows[at].text) for at, file in enumerate(files)]
    (data / "dev.tsv").write_text(format_manifest(utterances))
    tuning = Ensemble.load(data=data, precision="int8", **start).tune("dev", run / f"{name}.yaml", force=True)
    print(f"{name}: WER on {len(rows)} rows goes from {tuning.before:.2%} to {tuning.after:.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpora", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    arguments = parser.parse_args()
    english = english_sets(arguments.corpora, arguments.run, "dev")
    del english["Interviews"]  # their references have no times, so they cannot be cut into utterances
    languages = language_sets(arguments.corpora, "dev")
    for name, sets in (("english", english), ("multilingual", languages)):
        fit(name, [row for rows in sets.values() for row in rows], arguments.run, **START[name])


if __name__ == "__main__":
    main()
