"""Plumbing that every layer may use: errors, files, the hub, progress and text."""
