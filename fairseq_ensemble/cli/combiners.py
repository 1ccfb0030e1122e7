"""List the combiners, their options, and which need fitting."""

import argparse


def run(arguments: argparse.Namespace) -> None:
    from ..combiners.base import combiner_names, find_combiner
    from ..support.registry import describe_options

    for name in combiner_names():
        cls = find_combiner(name)
        if cls.needs_fitting():
            traits = "needs fitting or weights" if cls.takes_weights else "needs fitting"
        else:
            traits = "fitting is optional" if cls.can_fit() else "no fitting"
            if cls.takes_weights:
                traits += ", takes weights"
        summary = (cls.__doc__ or "").strip().partition("\n")[0]
        print(f"{name} ({traits})\n    {summary}")
        if options := describe_options(cls):
            print(f"    options: {options}")
