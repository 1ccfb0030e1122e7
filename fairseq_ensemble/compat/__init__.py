"""Patches to fairseq that only our tasks need. The ones that any use needs are in `fairseq_ensemble_startup`."""
