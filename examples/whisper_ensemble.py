"""Three sizes of Whisper under every combiner: fitted on LibriSpeech dev-other, and tested on test-other.

    python examples/whisper_ensemble.py LibriSpeech runs/whisper

Run it again after a stop and it continues.
"""

import argparse
import subprocess
from pathlib import Path

import fairseq_ensemble
from fairseq_ensemble.data.folder import DataFolder
from fairseq_ensemble.data.manifest import format_manifest

from training_jobs import command, tool

MEMBERS = ":".join(f"openai/whisper-{size}.en" for size in ("tiny", "base", "small"))
WINDOW_FRAMES = 2998  # 30 s


def prepare_for_whisper(corpus: Path, folder: Path) -> Path:
    """test-other and every third utterance of dev-other, less the few that are longer than Whisper's window."""
    command("prepare", "librispeech", corpus, folder, "--subsets", "dev-other,test-other", "--vocab-type", "none")
    for subset, stride in (("dev-other", 3), ("test-other", 1)):
        utterances = DataFolder(folder).utterances(subset)[::stride]
        kept = [utterance for utterance in utterances if utterance.frames <= WINDOW_FRAMES]
        (folder / f"{subset}.tsv").write_text(format_manifest(kept))
        print(f"{subset}: {len(kept)} of {len(utterances)} utterances fit in 30 s")
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--path", default=MEMBERS)
    arguments = parser.parse_args()
    data = prepare_for_whisper(arguments.corpus, arguments.run / "data")
    shared = (data, "--path", arguments.path, "--gen-subset", "test-other", "--normalizer", "english", "--beam", "1")
    only_combiners = ("--no-member-selection", "--selectors", "none")
    command("compare", *shared, "--fit-subset", "dev-other", *only_combiners, "--output", arguments.run / "report")
    plugin = ("--user-dir", fairseq_ensemble.__path__[0], "--task", "ensemble_speech_to_text")
    generate = [tool("fairseq-generate"), *shared, *plugin, "--scoring", "wer", "--quiet"]
    subprocess.run([*generate, "--combiner", "geometric"], check=True)


if __name__ == "__main__":
    main()
