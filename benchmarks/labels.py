"""The labels that `label` keeps, against as many that each member alone is surest of.

python benchmarks/labels.py LibriSpeech/test-other
"""

import argparse
from pathlib import Path

import numpy as np

from fairseq_ensemble import Ensemble
from fairseq_ensemble.analysis import count_errors
from fairseq_ensemble.analysis.normalizers import build_normalizer
from fairseq_ensemble.ensemble import Result

from english_sets import librispeech
from measuring import print_row
from systems import GRANITE, PARAKEET

THRESHOLDS = (0, 0.9, 0.95, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path, help="a subset of LibriSpeech, of which every second utterance is used")
    rows, normalize = librispeech(parser.parse_args().audio)[::2], build_normalizer("english")
    files, truth = [row.audio for row in rows], [normalize(row.text) for row in rows]

    def rate(results: list[Result], kept: np.ndarray) -> str:
        return (
            f"{100 * count_errors([truth[at] for at in kept], [normalize(results[at].text) for at in kept]).rate:.2f}"
        )

    together = [result for _, result in Ensemble.load("english").stream(files, words=False, agreement=True)]
    agreement = np.array(
        [min((segment.agreement or 0 for segment in result.segments), default=0) for result in together]
    )
    members = PARAKEET, GRANITE
    alone = [Ensemble.load(member, precision="int8", beam=1).transcribe(files, words=False) for member in members]
    print_row("--min-agreement", "Kept", "english", *(member.partition("@")[0] for member in members), header=True)
    for threshold in THRESHOLDS:
        kept = np.flatnonzero(agreement >= threshold)
        surest = [np.argsort([-result.score for result in results])[: len(kept)] for results in alone]
        print_row(threshold, f"{len(kept)} of {len(rows)}", rate(together, kept), *map(rate, alone, surest))


if __name__ == "__main__":
    main()
