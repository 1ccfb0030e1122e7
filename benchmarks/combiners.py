"""What each combiner costs at 5 members and 10,000 tokens: fitting on 100,000 tokens, its file, and one step.

    python benchmarks/combiners.py [--real DATA A.pt:B.pt FIT_SUBSET TEST_SUBSET]

The members are simulated, with Zipf-distributed tokens. `--real` also counts how often sparse templates decide as
dense ones do on real members' profiles; it may be given several times.
"""

import argparse
import logging
import math
import tempfile
import time
from pathlib import Path

import torch

from fairseq_ensemble import FitData, build_combiner, save_combiner
from fairseq_ensemble.combiners import ProfileBatch, combiner_names
from fairseq_ensemble.combiners.fit_data import TOP_TOKENS

from measuring import best_seconds, in_new_process, peak_megabytes, print_row, resident_megabytes

MEMBERS, VOCABULARY, TOKENS, ROWS_PER_STEP = 5, 10_000, 100_000, 5
VARIANTS = [
    *(("decision_template", f"similarity={kind}") for kind in ("euclidean", "mahalanobis")),
    *(("stacking", f"model={kind}") for kind in ("network", "random_forest", "gradient_boosting")),
]


def simulate(rows: int, first_row: int = 0, corrupted: bool = False) -> ProfileBatch:
    """Profiles as a fitting pass stores them, with a tenth of the mass in the tail, as label smoothing leaves it."""
    torch.manual_seed(first_row)
    targets = (1 / torch.arange(1, VOCABULARY + 1)).multinomial(rows, replacement=True)
    rivals = (
        targets[:, None] + torch.randint(1, VOCABULARY // TOP_TOKENS, (rows, TOP_TOKENS - 1)).cumsum(1)
    ) % VOCABULARY
    logits = 1.5 * torch.randn(MEMBERS, rows, TOP_TOKENS)
    logits[:, :, 0] += 7 + 2 * torch.randn(rows)
    if corrupted:
        logits[torch.randint(MEMBERS, (rows,)), torch.arange(rows), 0] -= 7
    tail = torch.full((MEMBERS, rows), math.log(0.1 / (VOCABULARY - TOP_TOKENS)))
    utterances = torch.arange(first_row, first_row + rows) // 25
    tokens = torch.cat([targets[:, None], rivals], 1)
    return ProfileBatch(logits.log_softmax(2) + math.log(0.9), tokens, tail, targets, utterances, VOCABULARY)


def fitting_pass(corrupted: bool = False) -> ProfileBatch:
    return ProfileBatch.join([simulate(1000, start, corrupted) for start in range(0, TOKENS, 1000)])


def measure(name: str, options: str | None, path: Path) -> tuple[float, float]:
    """Fit and save. The peak includes the fitting data."""
    before, combiner = resident_megabytes(), build_combiner(name, options=options)
    data = FitData(fitting_pass(), run_corrupted=lambda: fitting_pass(corrupted=True))
    started = time.perf_counter()
    combiner.fit(data)
    save_combiner(combiner, path)
    return time.perf_counter() - started, peak_megabytes() - before


def print_costs() -> None:
    # As in a real search, the allocator has then seen large blocks, and reuses smaller ones.
    torch.ones(7_000_000).sum()
    profile = simulate(ROWS_PER_STEP).log_probs
    profile += 0.3 * torch.randn_like(profile)  # a real tail is not flat, and sorting notices
    average = best_seconds(lambda combiner=build_combiner(): combiner(profile), budget=0.5)  # noqa: B008
    print_row("Combiner", "Step, ms", "Against average", "Fit, s", "Fit peak, MB", "File, MB", header=True)
    for name, options in [*((name, None) for name in combiner_names()), *VARIANTS]:
        combiner, fitting = build_combiner(name, options=options), ["", "", ""]
        if combiner.can_fit():
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder) / "state"
                seconds, peak = in_new_process(measure, name, options, path)
                combiner, fitting = (
                    build_combiner(state=path),
                    [f"{seconds:.0f}", f"{peak:.0f}", f"{path.stat().st_size / 1e6:.2f}"],
                )
        step = best_seconds(lambda combiner=combiner: combiner(profile), budget=0.5)
        print_row(f"{name}[{options}]" if options else name, f"{1000 * step:.1f}", f"{step / average:.1f}x", *fitting)


def print_agreement(data: str, paths: str, fit_subset: str, test_subset: str) -> None:
    from fairseq_ensemble import Ensemble

    logging.disable(logging.INFO)
    ensemble = Ensemble.load(paths, data)
    fitting, testing = ensemble.fit_data(fit_subset), ensemble.fit_data(test_subset)
    similarities = [
        ("decision_template", {"similarity": kind}) for kind in ("swain_ballard", "euclidean", "mahalanobis")
    ]
    for name, options in [*similarities, ("dempster_shafer", {})]:
        choices = []
        for size in ({}, {"top_k": fitting.vocabulary_size}):
            combiner = build_combiner(name, options=options | size | {"sharpness": 1})
            combiner.fit(fitting)
            choices.append(torch.cat([combiner(batch.log_probs).argmax(1) for batch in testing]))
        share = (choices[0] == choices[1]).float().mean()
        print(f"{data}, {name} {options.get('similarity', '')}: {share:.2%} of {testing.tokens} decisions agree")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--real", nargs=4, action="append", default=[], metavar=("DATA", "PATH", "FIT", "TEST"))
    arguments = parser.parse_args()
    print_costs()
    for real in arguments.real:
        print_agreement(*real)
