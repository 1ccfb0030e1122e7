"""Fit the built-in `english` ensemble, on dev data and a damaged copy of it.

    python examples/english.py LibriSpeech common-voice/en runs/english

It writes runs/english/english.yaml, which is fairseq_ensemble/ensembles/english.yaml.
"""

import argparse
from pathlib import Path

from fairseq_ensemble import Ensemble
from fairseq_ensemble.data.audio_files import measure_frames
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.data.manifest import Utterance, format_manifest
from fairseq_ensemble.data.tables import read_table
from fairseq_ensemble.engine.ensemble_file import format_ensemble, read_ensemble_file
from fairseq_ensemble.files import OutputFile

from whisper_ensemble import prepare_for_whisper

MEMBERS = ["openai/whisper-small.en", "nvidia/parakeet-ctc-0.6b"]
START = {"combiner": "reliable", "combiner_weights": [0.6, 0.4], "precision": "int8", "normalizer": "english"}
# Added after the fit, so that it shares the combiner's weights and has none of its own.
SELECTOR = {"selector": "rescore", "selector_options": "reliability=true"}


def clips_of(common_voice: Path) -> list[Utterance]:
    rows = [row for _, row in read_table(common_voice / "validated.tsv", ["path"])]
    clips = {str((common_voice / "clips" / row["path"]).resolve()): row["sentence"] for row in rows}
    return [Utterance(Path(clip).stem, clip, measure_frames(clip), text) for clip, text in clips.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("librispeech", type=Path)
    parser.add_argument("common_voice", type=Path, help="a folder with validated.tsv and clips/")
    parser.add_argument("run", type=Path, help="the folder to work in")
    arguments = parser.parse_args()
    data = prepare_for_whisper(arguments.librispeech, arguments.run / "data")
    clips = clips_of(arguments.common_voice)
    rows = [*DataFolder(data).utterances("dev-other"), *clips[: len(clips) // 2]]  # the second half is test data
    (data / "dev.tsv").write_text(format_manifest(rows))
    output = arguments.run / "english.yaml"
    tuning = Ensemble.load(MEMBERS, data, **START).tune("dev", output, damage="all")
    OutputFile(output, "fit").write(format_ensemble(read_ensemble_file(output) | SELECTOR, output))
    print(f"WER on {len(rows)} rows and their damaged copies: {tuning.before:.2%} before, {tuning.after:.2%} after")


if __name__ == "__main__":
    main()
