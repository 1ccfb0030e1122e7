"""Members from fairseq checkpoints. These modules import fairseq, so they are imported only when one is opened."""
