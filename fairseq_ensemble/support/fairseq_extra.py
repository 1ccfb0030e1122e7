"""Importing fairseq sets up the root logger, so a program that uses it prints every library's INFO lines."""

import importlib
import logging


def import_fairseq_quietly() -> None:
    """Import fairseq, and leave the root logger as it was."""
    # `logging.basicConfig` leaves a logger alone if it has a handler.
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        importlib.import_module("fairseq")
    finally:
        root.removeHandler(placeholder)
