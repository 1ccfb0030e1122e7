"""Decode a subset into one scored file. Under torchrun, the ranks share the work."""

import argparse
from pathlib import Path

from ..support.files import json_lines
from .shared_flags import add_force_argument, load_ensemble, output_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", help="the data folder")
    parser.add_argument("--output", required=True, type=Path, help="JSON lines: id, reference and text")
    add_force_argument(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..analysis.metrics import metrics_for

    output = output_file(arguments)
    ensemble = load_ensemble(arguments, distributed=True)
    engine, subset = ensemble.engine, ensemble.engine.options.gen_subset
    decoded = ensemble.decode(subset)
    if engine.ranks.rank:
        return
    texts = decoded.hypotheses["ensemble"]
    rows = zip(decoded.ids, decoded.references, texts, strict=True)
    records: list[dict[str, object]] = [{"id": name, "reference": true, "text": text} for name, true, text in rows]
    for record, nbest in zip(records, decoded.nbest.get("ensemble", ()), strict=False):
        record["nbest"] = [hypothesis.as_record() for hypothesis in nbest]
    output.write(json_lines(records))
    known = metrics_for(engine.spec.bleu_tokenizer_for(decoded.references))
    metrics = [known[name] for name in engine.corpus.metric_names] if any(decoded.references) else []
    scored = [list(map(decoded.normalize, side)) for side in (decoded.references, texts)]
    scores = (f", {metric.label} {metric.score(metric.statistics(*scored)):.2f}" for metric in metrics)
    print(f"{subset}: {len(texts)} utterances{''.join(scores)}")
