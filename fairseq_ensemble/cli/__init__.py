"""`fairseq-ensemble`. `main.py` parses, and each subcommand is a function that calls the library and prints.

The function's docstring is its help, and `options/subcommands.py` declares its arguments.
"""
