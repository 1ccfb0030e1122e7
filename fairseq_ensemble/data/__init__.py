"""Manifests, corpus readers and datasets."""
