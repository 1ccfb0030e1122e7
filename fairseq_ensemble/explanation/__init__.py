"""Why an ensemble wrote what it did: its decisions as a table, as JSON and as a figure."""

from .explanation import Explanation

__all__ = ["Explanation"]
