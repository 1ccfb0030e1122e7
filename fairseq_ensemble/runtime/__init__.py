"""Inference for "stacked" members, whose weights share a first dimension so that one call runs them all."""
