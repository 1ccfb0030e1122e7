"""The stacked engine: Transformers of one shape, run as a single batched model."""
