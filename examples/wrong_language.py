"""What a member in the wrong language costs: an English wav2vec2 follows Whisper on German speech, at an equal weight.

python examples/wrong_language.py common-voice/de runs/german
"""

import argparse
from pathlib import Path

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.data.audio_files import measure_frames
from fairseq_ensemble.data.manifest import Utterance, format_manifest
from fairseq_ensemble.data.tables import read_table

from score_table import print_scores

WHISPER, CTC = "openai/whisper-small", "facebook/wav2vec2-base-960h"


def clips_of(common_voice: Path) -> list[Utterance]:
    rows = [row for _, row in read_table(common_voice / "validated.tsv", ["path"])]
    clips = {str((common_voice / "clips" / row["path"]).resolve()): row["sentence"] for row in rows}
    return [Utterance(Path(clip).stem, clip, measure_frames(clip), text) for clip, text in clips.items()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("common_voice", type=Path, help="a folder with validated.tsv and clips/")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--language", help="default: detected")
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    (arguments.run / "test.tsv").write_text(format_manifest(clips_of(arguments.common_voice)))
    flags = {"language": arguments.language, "normalizer": "basic", "precision": "int8", "search": "beam"}
    systems = {WHISPER: System(members=[0]), CTC: System(members=[1])}
    systems |= {name: System(build_combiner(name)) for name in ("geometric", "reliable")}
    systems["consensus"] = System(build_combiner("geometric"), search="consensus")
    decoded = Ensemble.load([WHISPER, CTC], arguments.run, **flags).decode("test", systems)
    print_scores(decoded.references, decoded.hypotheses, [WHISPER, CTC], normalize=decoded.normalize)


if __name__ == "__main__":
    main()
