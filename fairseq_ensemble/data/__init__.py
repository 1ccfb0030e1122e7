"""Reading users' files (audio, tables, manifests and checkpoints), preparing data folders, and datasets."""
