"""`fairseq-ensemble`: one module for each subcommand, which parses, calls and prints.

A module's docstring is its help, and `run` does its work. `add_arguments` declares any flags that `options/` lacks.
"""
