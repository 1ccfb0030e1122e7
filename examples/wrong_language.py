"""What a member in the wrong language costs: an English wav2vec2 follows Whisper on German speech, at an equal weight.

python examples/wrong_language.py common-voice/de runs/german
"""

import argparse
from pathlib import Path

from fairseq_ensemble import Ensemble, System, build_combiner
from fairseq_ensemble.data.manifest import format_manifest

from english import clips_of
from score_table import print_scores

WHISPER, CTC = "openai/whisper-small", "facebook/wav2vec2-base-960h"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("common_voice", type=Path, help="a folder with validated.tsv and clips/")
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("--language", default="de")
    arguments = parser.parse_args()
    arguments.run.mkdir(parents=True, exist_ok=True)
    (arguments.run / "test.tsv").write_text(format_manifest(clips_of(arguments.common_voice)))
    flags = {"language": arguments.language, "normalizer": "basic", "precision": "int8"}
    systems = {WHISPER: System(members=[0]), CTC: System(members=[1])}
    systems |= {name: System(build_combiner(name)) for name in ("geometric", "reliable")}
    decoded = Ensemble.load([WHISPER, CTC], arguments.run, **flags).decode("test", systems)
    print_scores(decoded.references, decoded.hypotheses, [WHISPER, CTC], normalize=decoded.normalize)


if __name__ == "__main__":
    main()
