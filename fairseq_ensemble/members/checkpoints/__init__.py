"""Members from fairseq checkpoints."""
