"""`adapt`: from a user's recordings to an ensemble with an adapted member. Start reading at `run.py`."""
