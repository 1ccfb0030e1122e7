"""Find out which combiner and which members to use, and write a report."""

import argparse
from pathlib import Path

from .shared_flags import add_fitting_arguments, add_member_arguments, load_ensemble


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fitting_arguments(parser)
    parser.add_argument("--gen-subset", default="test", help="test sets, with commas between (default: test)")
    parser.add_argument("--output", required=True, type=Path, help="the report's folder; a stopped run resumes there")
    parser.add_argument("--combiners", metavar="A,B[K=V]", help="compare only these, with options in brackets")
    parser.add_argument("--selectors", metavar="A,B[K=V]", help="or none (default: all, unless --combiners is given)")
    parser.add_argument("--metric", help="wer, cer, bleu or chrf decides (default: wer, or bleu for translation)")
    parser.add_argument("--no-member-selection", action="store_true", help="skip leave-one-out and forward selection")
    add_member_arguments(parser)


def run(arguments: argparse.Namespace) -> None:
    from ..analysis.report import print_comparison

    ensemble = load_ensemble(arguments, distributed=True)
    comparison = ensemble.compare(
        arguments.fit_subset or ensemble.default_fit_subset,
        list(dict.fromkeys(arguments.gen_subset.split(","))),
        arguments.output,
        combiners=arguments.combiners,
        selectors=arguments.selectors,
        metric=arguments.metric,
        select_members=not arguments.no_member_selection,
        max_fit_tokens=arguments.max_fit_tokens,
    )
    if ensemble.runner.ranks.own == 0:
        print_comparison(comparison)
        print(f"\nReport: {arguments.output / 'report.html'}")
