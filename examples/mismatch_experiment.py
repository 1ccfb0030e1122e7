"""The experiment of Lucey, Sridharan and Chandran: the product rule under train/test mismatch, and its correction.

    python examples/mismatch_experiment.py mismatch.png

Two Gaussian classes are observed in R independent domains. Each domain's member was trained on the wrong means.
"""

import sys

import torch
from matplotlib.figure import Figure
from torch.distributions import MultivariateNormal

from fairseq_ensemble import build_combiner
from fairseq_ensemble.combiners.corrected_product import corrected_product, mismatch

COVARIANCES = torch.tensor([[[2.0, 0.0], [0.0, 1.0]], [[1.5, -0.5], [-0.5, 1.5]]])
TRAINING = MultivariateNormal(torch.tensor([[-2.5, 2.5], [2.5, -2.5]]), COVARIANCES)
TESTING = MultivariateNormal(torch.tensor([[-1.0, -1.0], [1.0, 1.0]]), COVARIANCES)
DOMAINS = (1, 2, 5, 10, 20)
SYSTEMS = ("One matched member", "One mismatched member", "Product", "Corrected product")


def error_rates(domains: int, samples: int = 10_000, trials: int = 10) -> list[float]:
    """In %, in the order of SYSTEMS."""
    torch.manual_seed(domains)
    truth, errors = torch.arange(2).repeat(samples), []
    for _ in range(trials):
        points = TESTING.sample((domains, samples)).reshape(domains, -1, 1, 2)
        mismatched, matched = (classes.log_prob(points).log_softmax(2) for classes in (TRAINING, TESTING))
        corrected = corrected_product(mismatched, q=mismatch(mismatched, matched))
        scores = torch.stack([matched[0], mismatched[0], build_combiner("product")(mismatched), corrected])
        errors.append((scores.argmax(2) != truth).float().mean(1))
    return (100 * torch.stack(errors).mean(0)).tolist()


def main(plot: str) -> None:
    table = {domains: error_rates(domains) for domains in DOMAINS}
    print(f"| R | {' | '.join(SYSTEMS)} |\n|---|---|---|---|---|")
    for domains, row in table.items():
        print(f"| {domains} | {' | '.join(f'{rate:.2f}' for rate in row)} |")
    axes = Figure((6.4, 3.6), layout="constrained").subplots()
    for name, style, rates in zip(
        SYSTEMS, ("k:", "k--", "C1o-", "C0o-"), zip(*table.values(), strict=True), strict=True
    ):
        axes.plot(DOMAINS, rates, style, label=name)
    axes.set(xlabel="Independent domains, R", ylabel="Error, %", xticks=DOMAINS, ylim=(0, 75))
    axes.legend(loc="center right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    axes.figure.savefig(plot, dpi=120)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "mismatch.png")
