"""Beam search over tokens: the combiner sees every member's distribution at every step."""
