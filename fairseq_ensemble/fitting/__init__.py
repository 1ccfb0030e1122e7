"""Fitting combiners and selectors, and tuning an ensemble's settings."""
