"""Consensus search: each member drafts alone, and the combiner decides only where the drafts differ."""
