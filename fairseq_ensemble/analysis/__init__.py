"""Error rates and significance. Nothing here imports fairseq."""
