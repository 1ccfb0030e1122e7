"""Members with different tokens, on LibriSpeech test-other. Whatever is chosen or fitted uses dev-other.

python examples/followers.py LibriSpeech runs/followers whisper --leader openai/whisper-small.en
python examples/followers.py LibriSpeech runs/followers selectors --leader openai/whisper-base.en
python examples/followers.py LibriSpeech runs/followers language-model
"""

import argparse
from pathlib import Path

from fairseq_ensemble import Ensemble, System
from fairseq_ensemble.fitting.collecting import collect_pools
from fairseq_ensemble.options import FitOptions
from fairseq_ensemble.selection import Pool, Selector, build_selector

from score_table import print_scores
from whisper_ensemble import prepare_for_whisper

CTC, LANGUAGE_MODEL = "facebook/wav2vec2-base-960h", "openai-community/gpt2"
FUSIONS = [(0.3, 1.0), (0.5, 1.5), (0.7, 3.0)]  # --lm-weight and --word-bonus


def load_pair(leader: str, data: Path, flags: dict) -> Ensemble:
    rule = {"combiner": "geometric", "combiner_weights": [0.85, 0.15]}
    return Ensemble.load([leader, CTC], data, **flags, **rule)


def whisper(leader: str, data: Path, flags: dict) -> None:
    ensemble = load_pair(leader, data, flags)
    systems = {leader: System(members=[0]), CTC: System(members=[1]), "geometric": ensemble.system}
    decoded = ensemble.decode("test-other", systems)
    print_scores(decoded.references, decoded.hypotheses, [leader, CTC], normalize=decoded.normalize)


def selectors(leader: str, data: Path, flags: dict) -> None:
    """A pool holds the search's best text and each member's own, so one pass scores them all."""
    ensemble = load_pair(leader, data, flags)
    pooling = System(ensemble.combiner, selector=Selector())
    chosen = {name: build_selector(name) for name in ("rescore", "mbr", "rover")}
    for subset in ("dev-other", "test-other"):
        pools, references = collect_pools(ensemble.engine, subset, pooling, FitOptions())
        if subset == "dev-other":
            chosen["rescore, fitted"] = fitted = build_selector("rescore")
            fitted.fit(pools, references)
            print(f"Fitted on {subset}: {fitted.state}")
        texts = {
            name: [pool.hypotheses[pool.own_best[member]].text for pool in pools]
            for member, name in enumerate([leader, CTC])
        }
        texts["geometric"] = [pool.hypotheses[0].text for pool in pools]
        texts |= {name: list(map(selector, pools)) for name, selector in chosen.items()}
        texts["oracle"] = list(map(closest, pools, references))
        print(subset)
        print_scores(references, texts, [leader, CTC], normalize=pools[0].normalize)


def closest(pool: Pool, reference: str) -> str:
    return pool.hypotheses[pool.losses(reference).argmin()].text


def language_model(_: str, data: Path, flags: dict) -> None:
    flags = flags | {"lenpen": 0, "max_tokens": 40_000}
    ensemble, rates = Ensemble.load(CTC, data, lm_path=LANGUAGE_MODEL, **flags), {}
    with ensemble.engine.memo.remembering():
        for weight, bonus in FUSIONS:
            rate = ensemble.decode("dev-other", lm_weight=weight, word_bonus=bonus).errors("ensemble").rate
            print(f"--lm-weight {weight} --word-bonus {bonus}: {rate:.2%} WER on dev-other", flush=True)
            rates[weight, bonus] = rate
        weight, bonus = min(rates, key=rates.get)
        fused = ensemble.decode("test-other", lm_weight=weight, word_bonus=bonus)
        alone = ensemble.decode("test-other", lm_weight=0)
    texts = {CTC: alone.hypotheses["ensemble"], f"with GPT-2 at {weight}, {bonus}": fused.hypotheses["ensemble"]}
    print_scores(fused.references, texts, [CTC], normalize=fused.normalize)


def main() -> None:
    experiments = {"whisper": whisper, "selectors": selectors, "language-model": language_model}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("run", type=Path, help="the folder to work in")
    parser.add_argument("experiment", choices=experiments)
    parser.add_argument("--leader", default="openai/whisper-base.en")
    parser.add_argument("--beam", type=int, default=5)
    parser.add_argument("--precision")
    arguments = parser.parse_args()
    data = prepare_for_whisper(arguments.corpus, arguments.run / "data")
    flags = {"normalizer": "english", "beam": arguments.beam, "precision": arguments.precision}
    experiments[arguments.experiment](arguments.leader, data, flags)


if __name__ == "__main__":
    main()
