"""What a CTC follower adds to Whisper's search, beyond its own encoder, and how that grows with the audio.

python benchmarks/followers.py LibriSpeech/test-other
"""

import argparse
import statistics
from functools import partial
from pathlib import Path

import soundfile
import torch

from fairseq_ensemble import Ensemble, System
from fairseq_ensemble.engine.inputs import build_dataset
from fairseq_ensemble.search.following.ctc_scorer import CtcScorer
from fairseq_ensemble.search.following.scorers import Query
from fairseq_ensemble.search.pipeline import decode_batch

from measuring import best_seconds, print_row, seconds_of

CTC = "facebook/wav2vec2-base-960h"
WORDS = ("THE", "THERE", "A", "AND", "ANOTHER", "OF", "OVER", "WHICH", "WITH", "HIS", "HERSELF", "NOT")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("audio", type=Path, help="a folder of FLAC files")
    parser.add_argument("--leader", default="openai/whisper-base.en")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    files = [file for file in sorted(arguments.audio.rglob("*.flac")) if soundfile.info(file).duration < 30]
    flags = {"combiner": "geometric", "combiner_weights": [0.85, 0.15], "normalizer": "english"}
    ensemble = Ensemble.load([arguments.leader, CTC], **flags)
    engine = ensemble.engine
    alone, followed = map(engine.setup, (System(members=[0]), ensemble.system))
    print_row("Batch", "Alone, s", "With the follower", header=True)
    for size in (1, 8):
        # Each round has new utterances, because spellings are remembered. The very first only warms up.
        rounds = []
        for _ in range(arguments.rounds + (size == 1)):
            chosen, files = files[:: len(files) // max(size, 3)][: max(size, 3)], files[1:]
            groups = [chosen[start : start + size] for start in range(0, len(chosen), size)]
            batches = [batch for group in groups for batch in engine.batches(build_dataset(engine.corpus, group, None))]
            rounds.append(
                [
                    sum(seconds_of(partial(decode_batch, batch.encoded, rule)) for batch in batches)
                    for rule in (alone, followed)
                ]
            )
        rounds = rounds[-arguments.rounds :]
        ratio = statistics.median(second / first for first, second in rounds)
        print_row(size, f"{statistics.median(first for first, _ in rounds):.1f}", f"{ratio - 1:+.0%}")

    member = engine.members[1]
    print_row("Seconds of audio", "One word and 12 candidates, µs", header=True)
    for seconds in (10, 100, 1000):
        probs = torch.randn(1, 50 * seconds, len(member.token_set.symbols)).softmax(2)
        scorer = CtcScorer(probs, torch.tensor([50 * seconds]), member.token_set, member.word_break)

        def one_word(scorer: CtcScorer = scorer) -> None:
            state = scorer.extend(scorer.start(0), "WHEN")
            scorer.score([Query(state, word) for word in WORDS])

        print_row(seconds, f"{1e6 * best_seconds(one_word, 0.5):.0f}")


if __name__ == "__main__":
    main()
